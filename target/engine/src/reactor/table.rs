//! Entries with small, stable indexes.

use std::ops::{Index, IndexMut};

/// Like a slab, but a vacant entry holds a default, so that lookup needs no second branch.
#[derive(Default)]
pub struct Table<T> {
    entries: Vec<T>,
    free: Vec<u32>,
}

impl<T: Default> Table<T> {
    pub fn insert(&mut self, entry: T) -> u32 {
        let index = self.free.pop().unwrap_or_else(|| {
            self.entries.push(T::default());
            self.free.reserve(self.entries.len());
            self.entries.len() as u32 - 1
        });
        self[index] = entry;
        index
    }

    pub fn remove(&mut self, index: u32) -> T {
        self.free.push(index);
        std::mem::take(&mut self[index])
    }

    pub fn occupied(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    /// Vacant ones too.
    pub fn indexes(&self) -> std::ops::Range<u32> {
        0..self.entries.len() as u32
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.entries[index as usize]
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.entries[index as usize]
    }
}
