//! What has been promised to hosts, and the checks on data that follow from it.

use std::collections::BTreeMap;

use group::Roster;
use uuid::Uuid;

use super::cluster::{Disk, Stamp};

#[derive(Default)]
pub struct Oracle {
    /// By a disk's identity and an object's position.
    acknowledged: BTreeMap<(u64, usize), Stamp>,
    /// The latest tenure that has touched each.
    touched: BTreeMap<(u64, usize), u64>,
    notes: BTreeMap<Uuid, Stamp>,
    /// The latest tenure that has read each note, and what it found.
    notes_read: BTreeMap<Uuid, (u64, Stamp)>,
}

impl Oracle {
    pub fn touch(&mut self, disk: Disk, object: usize, tenure: u64) {
        let latest = self.touched.entry((disk.identity, object)).or_default();
        *latest = tenure.max(*latest);
    }

    pub fn land(&mut self, disk: Disk, object: usize, stamp: Stamp) {
        self.touch(disk, object, stamp.tenure);
        assert!(
            self.touched[&(disk.identity, object)] == stamp.tenure,
            "an old owner's write lands on {disk:?} after the new owner has touched it"
        );
    }

    pub fn acknowledge(&mut self, disk: Disk, object: usize, stamp: Stamp) {
        let latest = self.acknowledged.entry((disk.identity, object)).or_default();
        *latest = stamp.max(*latest);
    }

    /// The oldest that a read which begins now may return.
    pub fn promised(&self, disk: Disk, object: usize) -> Stamp {
        self.acknowledged.get(&(disk.identity, object)).copied().unwrap_or_default()
    }

    pub fn acknowledge_note(&mut self, uuid: Uuid, stamp: Stamp) {
        let (tenure, found) = self.notes_read.get(&uuid).copied().unwrap_or_default();
        assert!(
            tenure <= stamp.tenure || found >= stamp,
            "a reservation is acknowledged that the next owner has not read"
        );
        self.notes.insert(uuid, stamp.max(self.promised_note(uuid)));
    }

    pub fn promised_note(&self, uuid: Uuid) -> Stamp {
        self.notes.get(&uuid).copied().unwrap_or_default()
    }

    pub fn read_note(&mut self, uuid: Uuid, tenure: u64, found: Stamp, promised: Stamp) {
        assert!(found >= promised, "an acknowledged reservation is lost");
        let latest = self.notes_read.entry(uuid).or_default();
        *latest = (tenure, found).max(*latest);
    }
}

pub fn check_roster(roster: &Roster) {
    for (number, own) in &roster.members {
        for (_, other) in roster.members.range(..number) {
            assert!(own.slot != other.slot, "two members have the same controller IDs");
            assert!(own.name != other.name, "two members have one name");
        }
    }
    let mut uuids = roster.live().map(|(_, own)| {
        own.papers.subsystems.values().map(|own| own.namespaces[&1].uuid).collect::<Vec<_>>()
    });
    let first = uuids.next();
    assert!(uuids.all(|own| Some(own) == first), "a conflicting target has joined");
}
