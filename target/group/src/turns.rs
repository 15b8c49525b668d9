//! Locks on names, so that calls through different members follow each other.

use std::collections::{BTreeMap, BTreeSet};

use crate::roster::Roster;

/// The name that excludes every other, the member's own too.
pub const EVERYTHING: &str = "*";

/// Gives back the names that no call needs, and takes each call's all at once, so that no two wait
/// for each other.
pub fn update(roster: &mut Roster, me: u64, calls: &BTreeMap<u64, BTreeSet<String>>) {
    // A call that waits must not inherit some of its names from one that has ended.
    let kept: BTreeSet<_> = calls.values().filter(|own| has(roster, me, own)).flatten().collect();
    let turns = &mut roster.turns;
    turns.retain(|name, holder| *holder != me || kept.contains(name));
    for names in calls.values() {
        let is_free = match names.contains(EVERYTHING) {
            true => turns.is_empty(),
            false => {
                !turns.contains_key(EVERYTHING)
                    && names.iter().all(|name| turns.get(name).is_none_or(|holder| *holder == me))
            }
        };
        if is_free {
            turns.extend(names.iter().map(|name| (name.clone(), me)));
        }
    }
}

pub fn has(roster: &Roster, me: u64, names: &BTreeSet<String>) -> bool {
    names.iter().all(|name| roster.turns.get(name) == Some(&me))
}
