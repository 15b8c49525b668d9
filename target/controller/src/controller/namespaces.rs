//! The namespaces as one controller sees them, and the changes that its host has yet to read.

use std::collections::{BTreeMap, BTreeSet};

use nvme::{Nsid, Status};

use crate::action::Attachment;
use crate::shape::Shape;
use crate::topology::{AnaState, StoreId};

/// A namespace as one controller last saw it.
#[derive(Clone, Copy, PartialEq)]
pub struct Seen {
    pub attachment: Attachment,
    pub ana_group: u32,
    pub ana: AnaState,
    /// `None` while the store is lost, if its geometry was never known.
    pub shape: Option<Shape>,
}

/// What the reactors and the host must be told after an update.
#[derive(Default)]
pub struct Difference {
    pub attachments: Vec<(Nsid, Option<Attachment>)>,
    pub reshaped: bool,
    pub rerouted: bool,
}

#[derive(Default)]
pub struct Namespaces {
    seen: BTreeMap<Nsid, Seen>,
    attached: BTreeSet<Nsid>,
    changed: BTreeSet<Nsid>,
    ana_changes: u64,
    ana_changes_read: u64,
}

impl Namespaces {
    /// A host that has not `scanned` yet needs no word of a new shape.
    pub fn update(
        &mut self,
        updates: Vec<(Nsid, Option<Seen>)>,
        scanned: bool,
        attach_all: bool,
    ) -> Difference {
        let mut difference = Difference::default();
        for (nsid, new) in updates {
            let old = match new {
                Some(seen) => self.seen.insert(nsid, seen),
                None => self.seen.remove(&nsid),
            };
            let tell = match new {
                Some(_) if self.attached.contains(&nsid) => old != new,
                Some(_) => attach_all && self.attached.insert(nsid),
                None => self.attached.remove(&nsid),
            };
            difference.attachments.extend(tell.then(|| (nsid, new.map(|seen| seen.attachment))));
            if old == new {
                continue;
            }
            let alike = match [old, new].map(|seen| seen?.shape) {
                [Some(old), Some(new)] => old.identifies_like(&new),
                [old, new] => old == new,
            };
            if scanned && !alike {
                self.changed.insert(nsid);
                difference.reshaped = true;
            }
            let route = |seen: Seen| (seen.ana, seen.ana_group);
            difference.rerouted |= old.zip(new).is_some_and(|(old, new)| route(old) != route(new));
        }
        self.ana_changes += u64::from(difference.rerouted);
        difference
    }

    pub fn attach(&mut self, nsid: Nsid) -> Option<Attachment> {
        let attachment = self.get(nsid)?.attachment;
        self.attached.insert(nsid);
        Some(attachment)
    }

    pub fn get(&self, nsid: Nsid) -> Option<&Seen> {
        self.seen.get(&nsid)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Nsid, &Seen)> {
        self.seen.iter().map(|(&nsid, seen)| (nsid, seen))
    }

    /// Those that Identify lists.
    pub fn active(&self) -> impl Iterator<Item = (Nsid, &Shape)> {
        self.iter().filter_map(|(nsid, seen)| Some((nsid, seen.shape.as_ref()?)))
    }

    pub fn shape(&self, nsid: Nsid) -> Option<&Shape> {
        self.get(nsid)?.shape.as_ref()
    }

    /// A namespace that takes commands through this controller now.
    pub fn accessible(&self, nsid: Nsid) -> Result<&Shape, Status> {
        let seen = self.get(nsid).ok_or(Status::INVALID_NAMESPACE)?;
        let shape = seen.shape.as_ref().filter(|_| seen.ana != AnaState::Inaccessible);
        shape.ok_or(Status::ANA_INACCESSIBLE)
    }

    /// `None` also while the namespace's store is lost.
    pub fn store(&self, nsid: Nsid) -> Option<StoreId> {
        self.get(nsid)?.attachment.volume
    }

    pub fn changed(&self) -> &BTreeSet<Nsid> {
        &self.changed
    }

    pub fn clear_changed(&mut self) {
        self.changed.clear();
    }

    pub fn ana_changes(&self) -> u64 {
        self.ana_changes
    }

    pub fn ana_log_was_read(&mut self) {
        self.ana_changes_read = self.ana_changes;
    }

    pub fn host_knows_ana_state(&self) -> bool {
        self.ana_changes_read == self.ana_changes
    }
}
