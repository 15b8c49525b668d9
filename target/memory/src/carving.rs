//! Cuts the buffers of one class into portions, front to back. A buffer is free again when its last
//! portion is, so at worst each portion costs a whole one.

use crate::portion::{Class, EIGHTHS, Portion};

pub(crate) struct Carving {
    start: u32,
    /// For each buffer, its portions that are out.
    out: Vec<u8>,
    /// The buffer that is being cut, and the eighths that are left of it.
    current: u32,
    left: u32,
}

impl Carving {
    pub fn new(start: u32, buffers: u32) -> Self {
        Self { start, out: vec![0; buffers as usize], current: start, left: 0 }
    }

    fn place(&self, class: Class, offset: u32) -> u32 {
        (offset - self.start) / class.bytes()
    }

    #[inline(never)]
    pub fn take(&mut self, portion: Portion, free: &mut Vec<u32>) -> Option<u32> {
        if self.left < portion.eighths() {
            (self.current, self.left) = (free.pop()?, EIGHTHS);
        }
        let offset = self.current + (EIGHTHS - self.left) * portion.class().eighth_bytes();
        let place = self.place(portion.class(), offset);
        self.left -= portion.eighths();
        self.out[place as usize] += 1;
        Some(offset)
    }

    #[inline(never)]
    pub fn give(&mut self, class: Class, offset: u32, free: &mut Vec<u32>) {
        let place = self.place(class, offset);
        self.out[place as usize] -= 1;
        if self.out[place as usize] == 0 {
            let buffer = self.start + place * class.bytes();
            self.left = if buffer == self.current { 0 } else { self.left };
            free.push(buffer);
        }
    }
}
