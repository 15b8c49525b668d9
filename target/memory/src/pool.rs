//! A reactor's buffers: one mapping that both the NIC and the ring have registered.

use std::io;
use std::ops::{Deref, DerefMut};

use controller::limits::MAX_TRANSFER_BYTES;
use nvme::Command;

use crate::carving::Carving;
use crate::mapping::{Confined, Memory};
use crate::portion::{CLASSES, Class, Portion, SIZES};
use crate::span::Span;
use crate::spares::EXTENT_BYTES;

/// The least memory for a reactor: enough of each buffer size that a stalled disk leaves some.
pub const MIN_POOL_BYTES: u64 = 10 << 20;
/// The most, since a pool is one registered buffer.
pub const MAX_POOL_BYTES: u64 = 1 << 30;
/// For [`Spares`](crate::Spares). With the largest pool, offsets still fit in 32 bits.
const RESERVE_BYTES: usize = 2 << 30;
const SMALL_RESERVE_BYTES: usize = 256 << 20;
const COMMAND_BYTES: u32 = size_of::<Command>() as u32;
/// The small buffers of an extent that joins the pool. Their commands follow them.
pub const EXTENT_BUFFERS: u32 = EXTENT_BYTES / (SIZES[0] + COMMAND_BYTES);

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
    carvings: [Carving; CLASSES],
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
        let carvings = std::array::from_fn(|class| {
            Carving::new(Class::ALL[class], start_of(class, counts), counts[class])
        });
        Self { memory: Confined::new(memory), free, counts, carvings, zeroes, commands }
    }

    pub fn total(&self, class: Class) -> u32 {
        self.counts[class as usize]
    }

    /// Whole buffers.
    #[inline]
    pub fn free(&self, class: Class) -> u32 {
        self.free[class as usize].len() as u32
    }

    pub fn taken(&self) -> u64 {
        let taken = |class: usize| u64::from(self.counts[class]) - self.free[class].len() as u64;
        (0..CLASSES).map(taken).sum()
    }

    #[inline(always)]
    pub fn take(&mut self, portion: Portion) -> Option<u32> {
        let class = portion.class() as usize;
        match portion.is_whole() {
            true => self.free[class].pop(),
            false => self.carvings[class].take(portion.eighths(), &mut self.free[class]),
        }
    }

    #[inline(always)]
    pub fn give(&mut self, portion: Portion, offset: u32) {
        let class = portion.class() as usize;
        match portion.is_whole() {
            true => self.free[class].push(offset),
            false => self.carvings[class].give(offset, &mut self.free[class]),
        }
    }

    /// Makes small buffers, for good, of an extent from [`Spares`](crate::Spares).
    pub fn add_small(&mut self, extent: Span) {
        self.counts[0] += EXTENT_BUFFERS;
        self.free[0].reserve(self.counts[0] as usize);
        self.free[0].extend((0..EXTENT_BUFFERS).map(|index| extent.offset + index * SIZES[0]));
    }

    /// Bytes that nothing ever writes to.
    #[inline]
    pub fn zeroes(&self, length: u32) -> Span {
        Span { offset: self.zeroes, length: length.min(MAX_TRANSFER_BYTES) }
    }

    /// Where a capsule lands: the command apart, so that its data is aligned for O_DIRECT.
    #[inline]
    pub fn capsule(&self, small: u32) -> [Span; 2] {
        let command = if small < self.commands {
            self.commands + small / SIZES[0] * COMMAND_BYTES
        } else {
            let within = small % EXTENT_BYTES;
            small - within + EXTENT_BUFFERS * SIZES[0] + within / SIZES[0] * COMMAND_BYTES
        };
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
            assert_eq!(pool.memory().bytes() as u64, bytes.next_multiple_of(2 << 20));
            assert_eq!(pool.memory().pointer(Span::default()) as usize % (2 << 20), 0);
            assert!(pool.counts[0] >= 128 && pool.counts[1] >= 8 && pool.counts[2] >= 4);
        }
    }

    #[test]
    fn a_buffer_serves_as_many_commands_as_fit() {
        for (bytes, fit) in [(16 << 10, 8), (48 << 10, 2), (128 << 10, 1), (256 << 10, 4)] {
            let mut buffers = Buffers::new(Pool::with_counts([1, 1, 1]).unwrap());
            assert_eq!(std::iter::from_fn(|| buffers.take(Portion::holding(bytes))).count(), fit);
        }
    }

    #[test]
    fn portions_never_overlap_and_all_come_back() {
        let (mut rng, counts) = (fastrand::Rng::with_seed(1), [3, 4, 3]);
        let mut buffers = Buffers::new(Pool::with_counts(counts).unwrap());
        let mut out: Vec<(Portion, u32)> = Vec::new();
        for _ in 0..20_000 {
            let bytes = (rng.u32(1..=SIZES[2]) >> rng.u32(..9)).max(1);
            let portion = Portion::holding(bytes);
            assert!(portion.bytes() >= bytes);
            if let Some(offset) = buffers.take(portion) {
                let apart = |&(other, start): &(Portion, u32)| {
                    offset + portion.bytes() <= start || start + other.bytes() <= offset
                };
                assert!(out.iter().all(apart) && offset % 4096 == 0);
                assert!(offset + portion.bytes() <= buffers.zeroes(0).offset);
                out.push((portion, offset));
            }
            while !out.is_empty() && rng.u32(..9) < 4 {
                let (portion, offset) = out.swap_remove(rng.usize(..out.len()));
                buffers.give(portion, offset);
            }
        }
        out.into_iter().for_each(|(portion, offset)| buffers.give(portion, offset));
        assert_eq!(Class::ALL.map(|class| buffers.free(class)), counts);
    }

    #[test]
    fn an_added_extent_holds_its_own_commands() {
        let mut buffers = Buffers::new(Pool::with_counts([0, 1, 1]).unwrap());
        let extent = crate::Spares::new(buffers.memory()).take_extent(|_| true).unwrap();
        buffers.add_small(extent);
        let all: Vec<_> = std::iter::from_fn(|| buffers.take(Class::Small.whole())).collect();
        let mut spans: Vec<_> = all.iter().flat_map(|&own| buffers.capsule(own)).collect();
        spans.sort_by_key(|span| span.offset);
        assert_eq!((all.len(), spans[0].offset), (254, extent.offset));
        spans.push(extent.part(extent.length, 0));
        assert!(spans.windows(2).all(|two| two[0].offset + two[0].length <= two[1].offset));
    }
}
