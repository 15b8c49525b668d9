//! What each namespace may be, and be served from. It knows what the operator did and what the
//! engine is told, and nothing of the catalog.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use controller::StoreId;
use uuid::Uuid;

use super::computer::Computer;
use super::folder::STATE;
use super::names::Inode;
use super::recall::{Death, Recall};

/// A namespace as the engine is told of it.
#[derive(Debug)]
pub struct Published {
    pub nsid: u32,
    pub uuid: Uuid,
    pub path: PathBuf,
    /// With its blocks.
    pub store: Option<(StoreId, u64)>,
    pub has_reservations: bool,
}

#[derive(Clone)]
struct Source {
    inode: Inode,
    path: PathBuf,
    blocks: u64,
    process: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Presence {
    Present,
    /// A reload has taken it out, and has yet to end. With the first inode that is surely not its.
    Leaving(Inode),
    Removed(Inode),
    /// It was never there, or its removal may not be on record.
    #[default]
    Unknown,
}

#[derive(Default)]
pub struct Expected {
    pub serving: Option<StoreId>,
    pub confirming: bool,
    /// Something has happened for which it may ask for `confirm`.
    pub excused: bool,
    pub registered: bool,
    pub uuid: Uuid,
    presence: Presence,
    source: Option<Source>,
    /// An accident was noticed.
    loss: Option<Recall>,
}

#[derive(Default)]
pub struct NamespaceOracle {
    pub namespaces: BTreeMap<u32, Expected>,
}

impl NamespaceOracle {
    pub fn get(&mut self, nsid: u32) -> &mut Expected {
        self.namespaces.entry(nsid).or_default()
    }

    pub fn publish(&mut self, computer: &mut Computer, all: &[Published]) {
        for (nsid, expected) in &mut self.namespaces {
            if expected.presence == Presence::Present && all.iter().all(|own| own.nsid != *nsid) {
                let first_other = expected.serving.take().map_or(computer.disks.files.len(), |_| 0);
                expected.presence = Presence::Leaving(first_other);
            }
        }
        for published in all {
            trace!("  {published:?}");
            let expected = self.get(published.nsid);
            if expected.presence != Presence::Present {
                expected.arrive(computer, published);
            }
            assert!(expected.uuid == published.uuid, "a namespace changed its UUID");
            expected.take_store(computer, published);
        }
    }

    /// A reload has ended. `recorded` is false if it may have left the folder half done.
    pub fn end_change(&mut self, recorded: bool) {
        for expected in self.namespaces.values_mut() {
            expected.presence = match expected.presence {
                Presence::Present => Presence::Present,
                Presence::Leaving(first) | Presence::Removed(first) if recorded => {
                    Presence::Removed(first)
                }
                _ => Presence::Unknown,
            };
        }
    }

    /// The process has died in a reload, which would have left these namespaces.
    pub fn abandon_change<'a>(&mut self, staying: impl Iterator<Item = &'a u32>) {
        let staying: Vec<_> = staying.collect();
        self.end_change(false);
        for (_, expected) in self.namespaces.iter_mut().filter(|own| !staying.contains(&own.0)) {
            expected.presence = Presence::Unknown;
        }
    }

    /// One that is added while its store cannot be reached is taken for the one that had its ID.
    pub fn excuse_absent(&mut self) {
        for expected in self.namespaces.values_mut() {
            expected.excused |= expected.presence != Presence::Present;
        }
    }

    /// As [`excuse_absent`](Self::excuse_absent), for one whose store did not answer a start. A
    /// reload has no such excuse, since it can refuse.
    pub fn excuse_silent(&mut self, nsid: u32) {
        let expected = self.get(nsid);
        expected.excused |= expected.presence != Presence::Present;
    }

    pub fn is_removed(&mut self, nsid: u32) -> bool {
        matches!(self.get(nsid).presence, Presence::Removed(_))
    }

    pub fn settle(&mut self, now: Duration) {
        let losses = self.namespaces.values_mut().filter_map(|expected| expected.loss.as_mut());
        losses.for_each(|loss| loss.settle(now));
    }

    pub fn died(&mut self, death: Death, now: Duration) {
        for expected in self.namespaces.values_mut() {
            expected.loss = expected.loss.and_then(|loss| loss.after(death, now));
            if std::mem::take(&mut expected.confirming) {
                expected.accept_anything();
            }
            expected.serving = None;
        }
    }
}

impl Expected {
    pub fn accept_anything(&mut self) {
        (self.source, self.loss) = (None, None);
    }

    fn arrive(&mut self, computer: &mut Computer, published: &Published) {
        let inode = published.store.map(|(id, _)| computer.disks.handles[&id].inode);
        match (self.presence, self.source.as_ref().zip(inode)) {
            (Presence::Removed(0), Some((old, inode))) if old.inode == inode => {
                computer.count("a namespace returns");
                self.presence = Presence::Present;
                return;
            }
            (Presence::Removed(first_other), Some((_, inode))) if inode >= first_other => {
                assert!(published.uuid != self.uuid, "a new namespace has the UUID of the old");
                assert!(!published.has_reservations, "a new namespace has the old reservations");
                let old = self.uuid.to_string();
                let mut files = computer.folder.names.present.keys();
                let left =
                    files.any(|file| is_kept_file(file) && file.to_string_lossy().contains(&old));
                assert!(!left, "a new namespace left the files of the old one behind");
                computer.count(match self.registered {
                    true => "a new namespace follows one with reservations",
                    false => "a new namespace takes an old ID",
                });
            }
            _ => {}
        }
        let Self { confirming, excused, .. } = *self;
        let (uuid, presence) = (published.uuid, Presence::Present);
        *self = Self { uuid, presence, confirming, excused, ..Self::default() };
    }

    fn take_store(&mut self, computer: &mut Computer, published: &Published) {
        let before = std::mem::replace(&mut self.serving, published.store.map(|(id, _)| id));
        let old = before.and_then(|id| computer.disks.handles.get(&id));
        if self.serving != before && !self.confirming && old.is_some_and(|old| old.damage_reported)
        {
            self.loss = Some(Recall::soon(computer.now));
        }
        let Some((id, blocks)) = published.store else {
            if self.loss.is_some_and(|loss| loss.outlived) {
                computer.count("a loss outlasts a restart");
            }
            return;
        };
        let (inode, path) = (computer.disks.handles[&id].inode, published.path.clone());
        let source = Source { inode, path, blocks, process: computer.process };
        if !self.confirming {
            let found = computer.disks.handles[&id].blocks_found as u64;
            self.check_source(&source, if self.serving == before { blocks } else { found });
        }
        self.source = Some(source);
        if self.serving != before {
            let record = Path::new(STATE).join(format!("namespaces/{}.json", self.uuid));
            let recorded = computer.folder.survives_power_cut(&record);
            assert!(
                recorded,
                "a namespace is served, but its record would not survive a power cut"
            );
        }
    }

    fn check_source(&self, new: &Source, whole_blocks: u64) {
        if let Some(loss) = self.loss {
            let when = if loss.outlived { " after a restart" } else { "" };
            panic!("a lost namespace is served without `confirm`{when}");
        }
        let Some(old) = &self.source else { return };
        let restored = old.process != new.process && old.path == new.path;
        assert!(old.inode == new.inode || restored, "another store is served without `confirm`");
        assert!(old.blocks <= whole_blocks, "a store that lost blocks is served without `confirm`");
    }
}

/// A draft that a crash left is of no account.
fn is_kept_file(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ending == "json")
}
