//! Deadlines, of which the next is found without a search.

use std::collections::{BTreeMap, BTreeSet};

use crate::action::Time;

/// At most one deadline for each key.
pub struct Timers<K> {
    by_key: BTreeMap<K, Time>,
    by_time: BTreeSet<(Time, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Copy + Ord> Timers<K> {
    pub fn set(&mut self, key: K, deadline: Option<Time>) {
        let old = match deadline {
            Some(deadline) => self.by_key.insert(key, deadline),
            None => self.by_key.remove(&key),
        };
        if let Some(old) = old {
            self.by_time.remove(&(old, key));
        }
        self.by_time.extend(deadline.map(|deadline| (deadline, key)));
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.by_key.keys().copied()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.by_time.first().map(|&(deadline, _)| deadline)
    }

    pub fn take_due(&mut self, now: Time) -> Option<K> {
        let &(_, key) = self.by_time.first().filter(|&&(deadline, _)| deadline <= now)?;
        self.set(key, None);
        Some(key)
    }
}
