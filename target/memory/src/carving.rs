//! Cuts the buffers of one class into portions, front to back. A buffer is free again when its last
//! portion is, so at worst each portion costs a whole one.

use std::num::NonZeroU32;

use crate::portion::{Class, EIGHTHS};

pub(crate) struct Carving {
    start: u32,
    buffer_bytes: NonZeroU32,
    eighth_bytes: u32,
    /// For each buffer, its portions that are out.
    out: Vec<u8>,
    /// The place of the buffer that is being cut, where its rest starts, and the eighths of that.
    current: u32,
    next: u32,
    left: u32,
}

impl Carving {
    pub fn new(class: Class, start: u32, buffers: u32) -> Self {
        let buffer_bytes = NonZeroU32::new(class.bytes()).expect("a buffer has bytes");
        let (eighth_bytes, out) = (class.eighth_bytes(), vec![0; buffers as usize]);
        Self { start, buffer_bytes, eighth_bytes, out, current: 0, next: start, left: 0 }
    }

    #[inline(always)]
    fn place(&self, offset: u32) -> u32 {
        (offset - self.start) / self.buffer_bytes
    }

    #[inline(always)]
    pub fn take(&mut self, eighths: u32, free: &mut Vec<u32>) -> Option<u32> {
        if self.left < eighths {
            self.next = free.pop()?;
            (self.current, self.left) = (self.place(self.next), EIGHTHS);
        }
        let offset = self.next;
        self.next += eighths * self.eighth_bytes;
        self.left -= eighths;
        self.out[self.current as usize] += 1;
        Some(offset)
    }

    #[inline(always)]
    pub fn give(&mut self, offset: u32, free: &mut Vec<u32>) {
        let place = self.place(offset);
        let out = &mut self.out[place as usize];
        *out -= 1;
        if *out == 0 {
            self.left = if place == self.current { 0 } else { self.left };
            free.push(self.start + place * self.buffer_bytes.get());
        }
    }
}
