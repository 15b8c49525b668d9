//! A reactor's buffers: one mapping that both the NIC and the ring have registered.
#![allow(unsafe_code)]

use std::io;

use controller::limits::{IN_CAPSULE_BYTES, MAX_TRANSFER_BYTES};
use nvme::Command;
use verbs::{Memory, Span};
use zerocopy::{FromZeros, IntoBytes};

use crate::limits::{MAX_POOL_BYTES, MIN_POOL_BYTES};

/// Room after a command's data for blocks that are read only to be looked at.
pub const SCRATCH_BYTES: u32 = 64 << 10;
pub const CLASSES: usize = 3;
const SIZES: [u32; CLASSES] = [IN_CAPSULE_BYTES, 128 << 10, MAX_TRANSFER_BYTES + SCRATCH_BYTES];
const COMMAND_BYTES: u32 = size_of::<Command>() as u32;

/// A buffer size. Sizes are fixed, so the pool never fragments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Small,
    Medium,
    Large,
}

impl Class {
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
/// A buffer is named by its offset.
pub struct Pool {
    memory: Memory,
    /// Stacks, so that the buffers in use stay in the caches.
    free: [Vec<u32>; CLASSES],
    counts: [u32; CLASSES],
    zeroes: u32,
    commands: u32,
}

impl Pool {
    /// Takes no more than `bytes`, once that is brought within the limits.
    pub fn new(bytes: u64) -> io::Result<Self> {
        let bytes = bytes.clamp(MIN_POOL_BYTES, MAX_POOL_BYTES) as u32;
        let large = (bytes / 5 * 2 / SIZES[2]).max(4);
        let medium = bytes / 5 / SIZES[1];
        let rest = bytes - MAX_TRANSFER_BYTES - large * SIZES[2] - medium * SIZES[1];
        Self::lay_out([rest / (SIZES[0] + COMMAND_BYTES), medium, large], Memory::with_huge_pages)
    }

    /// With this many buffers of each size, smallest first, on ordinary pages.
    pub fn with_counts(counts: [u32; CLASSES]) -> io::Result<Self> {
        Self::lay_out(counts, Memory::new)
    }

    fn lay_out(counts: [u32; CLASSES], map: fn(usize) -> io::Result<Memory>) -> io::Result<Self> {
        let mut end = 0;
        let free = std::array::from_fn(|class| {
            let start = end;
            end += counts[class] * SIZES[class];
            (0..counts[class]).rev().map(|index| start + index * SIZES[class]).collect()
        });
        let commands = end + MAX_TRANSFER_BYTES;
        let memory = map((commands + counts[0] * COMMAND_BYTES) as usize)?;
        Ok(Self { memory, free, counts, zeroes: end, commands })
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    #[inline]
    pub(crate) fn free(&self, class: Class) -> u32 {
        self.free[class as usize].len() as u32
    }

    pub fn small_buffers(&self) -> u32 {
        self.counts[0]
    }

    pub(crate) fn taken(&self) -> u64 {
        (0..CLASSES).map(|c| u64::from(self.counts[c]) - self.free[c].len() as u64).sum()
    }

    #[inline]
    pub(crate) fn take(&mut self, class: Class) -> Option<u32> {
        self.free[class as usize].pop()
    }

    #[inline]
    pub(crate) fn give(&mut self, class: Class, buffer: u32) {
        self.free[class as usize].push(buffer);
    }

    /// Bytes that nothing ever writes to.
    #[inline]
    pub(crate) fn zeroes(&self, length: u32) -> Span {
        Span { offset: self.zeroes, length: length.min(MAX_TRANSFER_BYTES) }
    }

    /// Where a capsule lands: the command apart, so that its data is aligned for O_DIRECT.
    #[inline]
    pub(crate) fn capsule(&self, small: u32) -> [Span; 2] {
        let command = self.commands + small / SIZES[0] * COMMAND_BYTES;
        [Span { offset: command, length: COMMAND_BYTES }, Span { offset: small, length: SIZES[0] }]
    }

    #[inline]
    pub(crate) fn command(&self, small: u32) -> Command {
        let mut command = Command::new_zeroed();
        self.memory.read(self.capsule(small)[0].offset, command.as_mut_bytes());
        command
    }

    /// The span must be in a buffer that neither the NIC nor the ring holds.
    #[inline]
    pub(crate) fn bytes(&self, span: Span) -> &[u8] {
        // SAFETY: in bounds, and a buffer has one owner at a time: now it is the caller.
        unsafe { std::slice::from_raw_parts(self.memory.pointer(span), span.length as usize) }
    }

    /// As for `bytes`.
    #[inline]
    pub(crate) fn bytes_mut(&mut self, span: Span) -> &mut [u8] {
        // SAFETY: as in `bytes`; the borrow of the pool keeps other references away.
        unsafe { std::slice::from_raw_parts_mut(self.memory.pointer(span), span.length as usize) }
    }
}

/// A TCP connection's own memory, with the same rule: no slice while the ring holds the span.
pub struct Staging(Memory);

impl Staging {
    pub fn new(bytes: u32) -> io::Result<Self> {
        Memory::new(bytes as usize).map(Self)
    }

    pub fn memory(&self) -> &Memory {
        &self.0
    }

    #[inline]
    pub fn bytes(&self, span: Span) -> &[u8] {
        // SAFETY: in bounds, and the connection has no operation in flight on the span.
        unsafe { std::slice::from_raw_parts(self.0.pointer(span), span.length as usize) }
    }

    #[inline]
    pub fn bytes_mut(&mut self, span: Span) -> &mut [u8] {
        // SAFETY: as in `bytes`; the borrow keeps other references away.
        unsafe { std::slice::from_raw_parts_mut(self.0.pointer(span), span.length as usize) }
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
