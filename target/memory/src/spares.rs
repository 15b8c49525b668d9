//! Buffers that stand in for those that stalled disks and hosts keep. They lie in a pool's reserve,
//! which is taken an extent at a time, and never given back.

use crate::mapping::{HUGE_PAGE_BYTES, Memory};
use crate::portion::{CLASSES, Class};
use crate::span::Span;

pub const EXTENT_BYTES: u32 = HUGE_PAGE_BYTES as u32;

pub struct Spares {
    free: [Vec<u32>; CLASSES],
    counts: [u32; CLASSES],
    extents: Vec<Span>,
    /// What is left of the reserve.
    next: u32,
    end: u32,
}

impl Spares {
    pub fn new(pool: &Memory) -> Self {
        let (next, end) = (Self::start(pool), pool.reach() as u32);
        Self { free: Default::default(), counts: [0; CLASSES], extents: Vec::new(), next, end }
    }

    /// The offset of the first extent.
    pub fn start(pool: &Memory) -> u32 {
        (pool.bytes() as u32).next_multiple_of(EXTENT_BYTES)
    }

    pub fn total(&self, class: Class) -> u32 {
        self.counts[class as usize]
    }

    pub fn free(&self, class: Class) -> u32 {
        self.free[class as usize].len() as u32
    }

    pub fn take(&mut self, class: Class) -> Option<u32> {
        self.free[class as usize].pop()
    }

    pub fn give(&mut self, class: Class, buffer: u32) {
        self.free[class as usize].push(buffer);
    }

    pub fn extents(&self) -> &[Span] {
        &self.extents
    }

    /// The next extent, if there is one and `register` accepts it.
    pub fn take_extent(&mut self, register: impl FnOnce(Span) -> bool) -> Option<Span> {
        let extent = Span { offset: self.next, length: EXTENT_BYTES };
        if self.next + EXTENT_BYTES > self.end || !register(extent) {
            return None;
        }
        self.next += EXTENT_BYTES;
        self.extents.push(extent);
        Some(extent)
    }

    /// Makes spares of another extent. Returns whether there was one.
    pub fn grow(&mut self, class: Class, register: impl FnOnce(Span) -> bool) -> bool {
        let Some(extent) = self.take_extent(register) else { return false };
        let count = EXTENT_BYTES / class.bytes();
        self.counts[class as usize] += count;
        let free = &mut self.free[class as usize];
        free.reserve(self.counts[class as usize] as usize);
        free.extend((0..count).rev().map(|index| extent.offset + index * class.bytes()));
        true
    }
}
