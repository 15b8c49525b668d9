//! What a volume's blocks may hold. Each holds one number, and later writes larger ones.

use std::collections::{BTreeMap, BTreeSet};

/// No volume has more.
pub const BLOCKS: usize = 48;

/// What is in a file, with zeroes after it.
pub type Image = [u64; BLOCKS];
pub type Values = Vec<BTreeSet<u64>>;

#[derive(Clone)]
pub struct Contents {
    pub now: Values,
    after_power_cut: Values,
}

/// Of volumes that are being copied: what the copy may hold.
#[derive(Default)]
pub struct Capture {
    possible: BTreeMap<String, Values>,
    /// By value: the volume, the block, and the last value that was sent before it was acknowledged.
    writes: BTreeMap<u64, (String, usize, Option<u64>)>,
}

fn exactly(image: &Image) -> Values {
    image.iter().map(|&value| [value].into()).collect()
}

fn allows(values: &Values, image: &Image) -> bool {
    values.iter().zip(image).all(|(own, value)| own.contains(value))
}

impl Contents {
    /// And durable.
    pub fn exactly(image: &Image) -> Self {
        Self { now: exactly(image), after_power_cut: exactly(image) }
    }

    pub fn allows(&self, image: &Image) -> bool {
        allows(&self.now, image)
    }

    /// No write that has yet to land may do so.
    pub fn pin(&mut self, name: &str, image: &Image) {
        assert!(self.allows(image), "{name} holds {image:?}, not {:?}", self.now);
        self.now = exactly(image);
    }

    pub fn write_sent(&mut self, block: usize, value: u64) {
        self.now[block].insert(value);
        self.after_power_cut[block].insert(value);
    }

    /// By a read, or by a write's success.
    pub fn seen(&mut self, name: &str, block: usize, value: u64, durable: bool) {
        let possible = std::mem::replace(&mut self.now[block], [value].into());
        assert!(possible.contains(&value), "block {block} of {name} has {value}, not {possible:?}");
        if durable {
            self.after_power_cut[block] = [value].into();
        }
    }

    /// `then` is what could be read when the Flush was sent, and `last` the last value before it.
    pub fn flushed(&mut self, then: &Values, last: u64) {
        for (own, then) in self.after_power_cut.iter_mut().zip(then) {
            own.retain(|value| *value > last || then.contains(value));
        }
    }

    pub fn cut_power(&mut self) {
        self.now = self.after_power_cut.clone();
    }
}

impl Capture {
    pub fn add(&mut self, name: &str, contents: &Contents) {
        self.possible.insert(name.into(), contents.now.clone());
    }

    pub fn write_sent(&mut self, name: &str, block: usize, value: u64) {
        if let Some(possible) = self.possible.get_mut(name) {
            possible[block].insert(value);
            self.writes.insert(value, (name.into(), block, None));
        }
    }

    pub fn write_acknowledged(&mut self, value: u64, last: u64) {
        self.writes.entry(value).and_modify(|own| own.2 = Some(last));
    }

    /// Checks that the copies are of one instant within the call. Returns whether a write that was
    /// sent during the call is in them.
    pub fn check(&self, images: &BTreeMap<String, Image>) -> bool {
        assert!(images.keys().eq(self.possible.keys()), "a copy has the wrong volumes");
        for (name, image) in images {
            let possible = &self.possible[name];
            assert!(allows(possible, image), "a copy of {name} holds {image:?}, not {possible:?}");
        }
        let held = self.writes.iter().filter(|(value, own)| images[&own.0][own.1] == **value);
        let Some(newest) = held.map(|(&value, _)| value).max() else { return false };
        for (&value, (name, block, last)) in &self.writes {
            assert!(
                last.is_none_or(|last| last >= newest) || images[name][*block] >= value,
                "a copy has write {newest} but not {value}, which had ended before that began"
            );
        }
        true
    }
}
