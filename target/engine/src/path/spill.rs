//! Where a queue's in-capsule data waits for a buffer, so that its receive can be posted again.

use std::io;

use memory::{Confined, Memory, Span};

pub struct Spill {
    memory: Confined,
    place_bytes: u32,
    free: Vec<u16>,
}

impl Spill {
    pub fn new(entries: u16, place_bytes: u32) -> io::Result<Self> {
        let memory = Memory::new(usize::from(entries) * place_bytes as usize)?;
        Ok(Self { memory: Confined::new(memory), place_bytes, free: (0..entries).rev().collect() })
    }

    /// Returns its place.
    pub fn put(&mut self, bytes: &[u8]) -> u16 {
        let place = self.free.pop().expect("there is a place for each entry");
        self.memory.write(u32::from(place) * self.place_bytes, bytes);
        place
    }

    pub fn take(&mut self, place: u16, into: &mut [u8]) {
        let span = Span { offset: u32::from(place) * self.place_bytes, length: into.len() as u32 };
        into.copy_from_slice(&self.memory.bytes(span));
        self.discard(place);
    }

    pub fn discard(&mut self, place: u16) {
        self.free.push(place);
    }
}
