//! The controller IDs that one subsystem has given out.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use nvme::Cntlid;

#[derive(Default)]
pub struct Cntlids {
    /// The first and the last of each run of taken IDs. No two runs touch.
    runs: BTreeMap<u16, u16>,
    last_taken: u16,
}

impl Cntlids {
    /// Takes IDs in turn: a host refuses an ID that one of its stale controllers still has.
    pub fn take(&mut self, range: RangeInclusive<u16>) -> Option<Cntlid> {
        let first_free = |from: u16| {
            let free = self.run_of(from).map_or(from, |(_, last)| last + 1);
            Cntlid::new(free).filter(|_| range.contains(&free))
        };
        let start = *range.start();
        let cntlid = first_free(start.max(self.last_taken + 1)).or_else(|| first_free(start))?;
        let id = cntlid.get();
        let before = id.checked_sub(1).and_then(|before| self.run_of(before));
        let last = self.runs.remove(&(id + 1)).unwrap_or(id);
        self.runs.insert(before.map_or(id, |(first, _)| first), last);
        self.last_taken = id;
        Some(cntlid)
    }

    pub fn give_back(&mut self, cntlid: Cntlid) {
        let id = cntlid.get();
        let Some((first, last)) = self.run_of(id) else { return };
        self.runs.remove(&first);
        self.runs.extend((first < id).then(|| (first, id - 1)));
        self.runs.extend((id < last).then_some((id + 1, last)));
    }

    fn run_of(&self, id: u16) -> Option<(u16, u16)> {
        let (&first, &last) = self.runs.range(..=id).next_back()?;
        (id <= last).then_some((first, last))
    }
}
