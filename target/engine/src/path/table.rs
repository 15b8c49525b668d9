//! Entries with small, stable indexes.

use std::ops::{Index, IndexMut};

use super::index::Position;

/// Like a slab, but a vacant entry holds a default, so that lookup needs no second branch.
#[derive(Default)]
pub struct Table<I, T> {
    entries: Vec<T>,
    free: Vec<I>,
}

impl<I: Position, T: Default> Table<I, T> {
    pub fn insert(&mut self, entry: T) -> I {
        let index = self.free.pop().unwrap_or_else(|| {
            self.entries.push(T::default());
            self.free.reserve(self.entries.len());
            I::new(self.entries.len() as u32 - 1)
        });
        self[index] = entry;
        index
    }

    pub fn remove(&mut self, index: I) -> T {
        self.free.push(index);
        std::mem::take(&mut self[index])
    }

    pub fn occupied(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    /// Vacant ones too.
    pub fn indexes(&self) -> impl ExactSizeIterator<Item = I> + use<I, T> {
        (0..self.entries.len() as u32).map(I::new)
    }
}

impl<I: Position, T> Index<I> for Table<I, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: I) -> &T {
        &self.entries[index.number() as usize]
    }
}

impl<I: Position, T> IndexMut<I> for Table<I, T> {
    #[inline(always)]
    fn index_mut(&mut self, index: I) -> &mut T {
        &mut self.entries[index.number() as usize]
    }
}
