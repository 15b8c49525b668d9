//! Sets of values by key.

use std::collections::{BTreeMap, BTreeSet};

/// A key with no values takes no room.
pub struct Index<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Copy + Ord> Index<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.0.entry(key).or_default().insert(value);
    }

    /// False if the key did not have the value.
    pub fn remove(&mut self, key: &K, value: V) -> bool {
        let Some(values) = self.0.get_mut(key) else { return false };
        let removed = values.remove(&value);
        if values.is_empty() {
            self.0.remove(key);
        }
        removed
    }

    /// In order.
    pub fn get(&self, key: &K) -> impl Iterator<Item = V> + use<'_, K, V> {
        self.0.get(key).into_iter().flatten().copied()
    }

    pub fn count(&self, key: &K) -> usize {
        self.0.get(key).map_or(0, BTreeSet::len)
    }
}
