//! Finds an index by a number that a command or a completion carries.

use rustc_hash::FxHashMap;

/// A map with a cache of `RECENT` places before it, since hashing costs as much as decoding a
/// command. Numbers come in runs, so those that are busy together seldom share a place.
pub struct Lookup<I, const RECENT: usize> {
    all: FxHashMap<u32, I>,
    recent: [(u32, I); RECENT],
}

impl<I: Copy + Default, const RECENT: usize> Default for Lookup<I, RECENT> {
    fn default() -> Self {
        Self { all: FxHashMap::default(), recent: std::array::from_fn(Self::vacant) }
    }
}

impl<I: Copy + Default, const RECENT: usize> Lookup<I, RECENT> {
    /// Has a number that belongs in another place.
    fn vacant(place: usize) -> (u32, I) {
        (place as u32 + 1, I::default())
    }

    pub fn insert(&mut self, number: u32, index: I) {
        self.all.insert(number, index);
        self.recent[number as usize % RECENT] = (number, index);
    }

    pub fn remove(&mut self, number: u32) {
        self.all.remove(&number);
        self.recent[number as usize % RECENT] = Self::vacant(number as usize % RECENT);
    }

    pub fn indexes(&self) -> impl Iterator<Item = I> {
        self.all.values().copied()
    }

    #[inline(always)]
    pub fn find(&mut self, number: u32) -> Option<I> {
        let recent = &mut self.recent[number as usize % RECENT];
        if recent.0 != number {
            *recent = (number, *self.all.get(&number)?);
        }
        Some(recent.1)
    }
}
