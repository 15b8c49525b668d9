//! For how long each member's beat has stood still.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::order::Beat;
use crate::timing::{BLIND, SILENCE};

#[derive(Default)]
pub struct Silences {
    heard: BTreeMap<u64, Heard>,
    last_look_began: Duration,
}

struct Heard {
    beat: Beat,
    /// The end of the first look that found it, and so after that beat began.
    since: Duration,
    has_moved: bool,
}

impl Silences {
    pub fn take_in(&mut self, beats: BTreeMap<u64, Beat>, began: Duration, ended: Duration) {
        let was_blind = ended - std::mem::replace(&mut self.last_look_began, began) > BLIND;
        let heard = beats.into_iter().map(|(number, beat)| {
            let before = self.heard.get(&number);
            let same = before.filter(|own| own.beat == beat && !was_blind);
            let has_moved = before.is_some_and(|own| own.has_moved || own.beat != beat);
            (number, Heard { beat, since: same.map_or(ended, |own| own.since), has_moved })
        });
        self.heard = heard.collect();
    }

    /// What has been seen so far is held against nobody.
    pub fn forgive(&mut self, now: Duration) {
        self.heard.values_mut().for_each(|own| own.since = now);
    }

    pub fn beat(&self, number: u64) -> Option<Beat> {
        Some(self.heard.get(&number)?.beat)
    }

    /// Its last beat, if that is too long ago.
    pub fn overdue(&self, number: u64) -> Option<Beat> {
        let heard = self.heard.get(&number)?;
        (heard.since + SILENCE <= self.last_look_began).then_some(heard.beat)
    }

    /// Whether it has been seen to beat.
    pub fn is_alive(&self, number: u64) -> bool {
        self.heard.get(&number).is_some_and(|own| own.has_moved)
    }
}
