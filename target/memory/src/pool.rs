//! A reactor's buffers: one mapping that both the NIC and the ring have registered.

use std::io;
use std::ops::{Deref, DerefMut};

use controller::limits::{IN_CAPSULE_BYTES, MAX_TRANSFER_BYTES};
use nvme::Command;

use crate::mapping::{Confined, Memory};
use crate::span::Span;

/// The least memory for a reactor: enough of each buffer size that a stalled disk leaves some.
pub const MIN_POOL_BYTES: u64 = 10 << 20;
/// The most, since a pool is one registered buffer.
pub const MAX_POOL_BYTES: u64 = 1 << 30;
/// Room after a command's data for blocks that are read only to be looked at.
pub const SCRATCH_BYTES: u32 = 64 << 10;
/// For [`Spares`](crate::Spares). With the largest pool, offsets still fit in 32 bits.
const RESERVE_BYTES: usize = 2 << 30;
const SMALL_RESERVE_BYTES: usize = 256 << 20;
pub const CLASSES: usize = 3;
const SIZES: [u32; CLASSES] = [IN_CAPSULE_BYTES, 128 << 10, MAX_TRANSFER_BYTES + SCRATCH_BYTES];
const COMMAND_BYTES: u32 = size_of::<Command>() as u32;

/// A buffer size. Sizes are fixed, so the pool never fragments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    Small,
    Medium,
    Large,
}

impl Class {
    pub const ALL: [Self; CLASSES] = [Self::Small, Self::Medium, Self::Large];

    #[inline]
    pub fn holding(bytes: u32) -> Self {
        if bytes <= SIZES[0] {
            Self::Small
        } else if bytes <= SIZES[1] {
            Self::Medium
        } else {
            Self::Large
        }
    }

    #[inline]
    pub fn bytes(self) -> u32 {
        SIZES[self as usize]
    }
}

/// Small buffers come first, then the other classes, the zeroes, and a command for each small one.
pub struct Pool {
    memory: Memory,
    counts: [u32; CLASSES],
}

/// Where the buffers of a class start; for the class after the last, the zeroes.
fn start_of(class: usize, counts: [u32; CLASSES]) -> u32 {
    (0..class).map(|class| counts[class] * SIZES[class]).sum()
}

impl Pool {
    /// Takes no more than `bytes`, once that is brought within the limits.
    pub fn new(bytes: u64) -> io::Result<Self> {
        let bytes = bytes.clamp(MIN_POOL_BYTES, MAX_POOL_BYTES) as u32;
        let large = (bytes / 5 * 2 / SIZES[2]).max(4);
        let medium = bytes / 5 / SIZES[1];
        let rest = bytes - MAX_TRANSFER_BYTES - large * SIZES[2] - medium * SIZES[1];
        Self::map([rest / (SIZES[0] + COMMAND_BYTES), medium, large], |bytes| {
            // A limit on address space leaves a pool without spares.
            Memory::with_reserve(bytes, RESERVE_BYTES, true)
                .or_else(|_| Memory::with_huge_pages(bytes))
        })
    }

    /// With this many buffers of each size, smallest first, on ordinary pages.
    pub fn with_counts(counts: [u32; CLASSES]) -> io::Result<Self> {
        Self::map(counts, |bytes| Memory::with_reserve(bytes, SMALL_RESERVE_BYTES, false))
    }

    fn map(counts: [u32; CLASSES], map: fn(usize) -> io::Result<Memory>) -> io::Result<Self> {
        let bytes = start_of(CLASSES, counts) + MAX_TRANSFER_BYTES + counts[0] * COMMAND_BYTES;
        Ok(Self { memory: map(bytes as usize)?, counts })
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn small_buffers(&self) -> u32 {
        self.counts[0]
    }
}

/// A pool in use, by one thread. A buffer is named by its offset.
pub struct Buffers {
    memory: Confined,
    /// Stacks, so that the buffers in use stay in the caches.
    free: [Vec<u32>; CLASSES],
    counts: [u32; CLASSES],
    zeroes: u32,
    commands: u32,
}

impl Buffers {
    pub fn new(Pool { memory, counts }: Pool) -> Self {
        let free = std::array::from_fn(|class| {
            let start = start_of(class, counts);
            (0..counts[class]).rev().map(|index| start + index * SIZES[class]).collect()
        });
        let zeroes = start_of(CLASSES, counts);
        let commands = zeroes + MAX_TRANSFER_BYTES;
        Self { memory: Confined::new(memory), free, counts, zeroes, commands }
    }

    pub fn total(&self, class: Class) -> u32 {
        self.counts[class as usize]
    }

    #[inline]
    pub fn free(&self, class: Class) -> u32 {
        self.free[class as usize].len() as u32
    }

    pub fn taken(&self) -> u64 {
        let taken = |class: usize| u64::from(self.counts[class]) - self.free[class].len() as u64;
        (0..CLASSES).map(taken).sum()
    }

    #[inline]
    pub fn take(&mut self, class: Class) -> Option<u32> {
        self.free[class as usize].pop()
    }

    #[inline]
    pub fn give(&mut self, class: Class, buffer: u32) {
        self.free[class as usize].push(buffer);
    }

    /// Bytes that nothing ever writes to.
    #[inline]
    pub fn zeroes(&self, length: u32) -> Span {
        Span { offset: self.zeroes, length: length.min(MAX_TRANSFER_BYTES) }
    }

    /// Where a capsule lands: the command apart, so that its data is aligned for O_DIRECT.
    #[inline]
    pub fn capsule(&self, small: u32) -> [Span; 2] {
        let command = self.commands + small / SIZES[0] * COMMAND_BYTES;
        [Span { offset: command, length: COMMAND_BYTES }, Span { offset: small, length: SIZES[0] }]
    }

    #[inline]
    pub fn command(&self, small: u32) -> Command {
        self.memory.read(self.capsule(small)[0].offset)
    }
}

impl Deref for Buffers {
    type Target = Confined;

    #[inline]
    fn deref(&self) -> &Confined {
        &self.memory
    }
}

impl DerefMut for Buffers {
    #[inline]
    fn deref_mut(&mut self) -> &mut Confined {
        &mut self.memory
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_stays_within_its_bound_and_has_every_size() {
        for bytes in [MIN_POOL_BYTES, 11 << 20, 64 << 20, MAX_POOL_BYTES] {
            let pool = Pool::new(bytes).unwrap();
            assert!(pool.memory().bytes() as u64 <= bytes.next_multiple_of(2 << 20));
            assert!(pool.counts[0] >= 128 && pool.counts[1] >= 8 && pool.counts[2] >= 4);
        }
    }
}
