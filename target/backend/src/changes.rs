//! The parts of a store that hosts have written while it is being copied.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use controller::io::Extent;

/// No smaller than a block or a page, so that a granule can be read directly and shared.
const LEAST_GRANULE_BYTES: u64 = 4096;
/// Bounds the map at 2 MiB, which is read in well under a millisecond.
const MAX_GRANULES: u64 = 1 << 24;

/// Reactors mark a write before they start it, so one that is marked has landed by the next
/// barrier. The barrier also orders the memory.
pub struct Changes {
    words: Box<[AtomicU64]>,
    shift: u32,
    bytes: u64,
}

/// What [`Changes::take`] found. It gives the extents in order.
pub struct Changed {
    /// With their places; none is zero.
    words: std::iter::Peekable<std::vec::IntoIter<(u64, u64)>>,
    shift: u32,
    bytes: u64,
}

impl Changes {
    pub fn new(bytes: u64) -> Self {
        let granule = bytes.div_ceil(MAX_GRANULES).next_power_of_two().max(LEAST_GRANULE_BYTES);
        let words = (0..bytes.div_ceil(granule).div_ceil(64)).map(|_| AtomicU64::new(0));
        Self { words: words.collect(), shift: granule.ilog2(), bytes }
    }

    /// What lies past the end is ignored.
    pub fn mark(&self, extent: Extent) {
        let end = extent.offset.saturating_add(extent.bytes).min(self.bytes);
        if extent.offset >= end {
            return;
        }
        let (first, last) = (extent.offset >> self.shift, (end - 1) >> self.shift);
        for place in first / 64..=last / 64 {
            let low = first.saturating_sub(place * 64);
            let high = (last - place * 64).min(63);
            let (word, mask) =
                (&self.words[place as usize], u64::MAX << low & u64::MAX >> (63 - high));
            if word.load(Relaxed) & mask != mask {
                word.fetch_or(mask, Relaxed);
            }
        }
    }

    /// Only under a barrier.
    pub fn take(&self) -> Changed {
        let marked = (0..).zip(&self.words).filter(|(_, word)| word.load(Relaxed) != 0);
        let words: Vec<_> = marked.map(|(place, word)| (place, word.swap(0, Relaxed))).collect();
        Changed { words: words.into_iter().peekable(), shift: self.shift, bytes: self.bytes }
    }
}

impl Changed {
    /// How many extents are left, and their bytes.
    pub fn size(&self) -> (u64, u64) {
        self.words.clone().fold((0, 0), |(extents, bytes), (_, word)| {
            let (starts, granules) = ((word & !(word << 1)).count_ones(), word.count_ones());
            (extents + u64::from(starts), bytes + (u64::from(granules) << self.shift))
        })
    }
}

impl Iterator for Changed {
    type Item = Extent;

    fn next(&mut self) -> Option<Extent> {
        let (place, word) = self.words.peek_mut()?;
        let low = word.trailing_zeros();
        let count = (*word >> low).trailing_ones();
        let offset = (*place * 64 + u64::from(low)) << self.shift;
        *word &= u64::MAX.checked_shl(low + count).unwrap_or(0);
        self.words.next_if(|&(_, word)| word == 0);
        Some(Extent { offset, bytes: (u64::from(count) << self.shift).min(self.bytes - offset) })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn just_the_granules_that_were_touched_come_back_once() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let bytes = 4096 * rng.u64(1..400);
            let (changes, mut touched) = (Changes::new(bytes), BTreeSet::new());
            for _ in 0..rng.u32(..12) {
                let (offset, most) = (512 * rng.u64(..3500), 1 << rng.u32(..11));
                let extent = Extent { offset, bytes: 512 * rng.u64(..most) };
                changes.mark(extent);
                touched.extend((offset..extent.end().min(bytes)).step_by(512).map(|at| at / 4096));
            }
            let changed = changes.take();
            let (size, extents) = (changed.size(), Vec::from_iter(changed));
            let granules = extents.iter().flat_map(|own| own.offset / 4096..own.end() / 4096);
            assert_eq!(Vec::from_iter(granules), Vec::from_iter(touched.iter().copied()));
            assert_eq!(size, (extents.len() as u64, 4096 * touched.len() as u64));
            assert_eq!(changes.take().size(), (0, 0));
        }
    }

    #[test]
    fn the_last_granule_of_a_large_store_ends_with_the_store() {
        let bytes = (1 << 40) + 4096;
        let changes = Changes::new(bytes);
        changes.mark(Extent { offset: 1 << 40, bytes: u64::MAX });
        assert_eq!(Vec::from_iter(changes.take()), [Extent { offset: 1 << 40, bytes: 4096 }]);
    }
}
