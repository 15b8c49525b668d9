//! The namespaces that one controller has attached, and the changes that its host has yet to read.

use std::collections::BTreeMap;

use nvme::Nsid;

use crate::action::Attachment;
use crate::limits::CHANGED_NAMESPACE_ENTRIES;
use crate::shape::Shape;
use crate::topology::{AnaState, StoreId};

/// A namespace as one controller sees it.
#[derive(Clone, Copy, PartialEq)]
pub struct Seen {
    pub attachment: Attachment,
    pub ana_group: u32,
    pub ana: AnaState,
    /// `None` while the store is lost, if its geometry was never known.
    pub shape: Option<Shape>,
}

/// What a host must be told after a change.
pub struct News {
    /// In order. More than the Changed Namespace List holds stand for all.
    pub reshaped: Vec<Nsid>,
    pub rerouted: bool,
}

#[derive(Default)]
pub struct Namespaces {
    /// As reactors were last told.
    attached: BTreeMap<Nsid, Seen>,
    /// In order.
    changed: Vec<Nsid>,
    too_many_changed: bool,
    ana_changes: u64,
    ana_changes_read: u64,
}

impl Namespaces {
    pub fn attached(&self) -> &BTreeMap<Nsid, Seen> {
        &self.attached
    }

    /// The store of each attached namespace that has one.
    pub fn stores(&self) -> impl Iterator<Item = (StoreId, &Shape)> {
        self.attached.values().filter_map(|seen| seen.attachment.volume.zip(seen.shape.as_ref()))
    }

    pub(super) fn set_attached(&mut self, nsid: Nsid, seen: Option<Seen>) {
        match seen {
            Some(seen) => self.attached.insert(nsid, seen),
            None => self.attached.remove(&nsid),
        };
    }

    /// `None` if there are too many to list.
    pub fn changed(&self) -> Option<&[Nsid]> {
        (!self.too_many_changed).then_some(&self.changed)
    }

    pub(super) fn add_changed(&mut self, nsids: &[Nsid]) {
        self.too_many_changed |= nsids.len() > CHANGED_NAMESPACE_ENTRIES;
        if !self.too_many_changed {
            self.changed.extend(nsids);
            self.changed.sort();
            self.changed.dedup();
            self.too_many_changed = self.changed.len() > CHANGED_NAMESPACE_ENTRIES;
        }
    }

    pub(super) fn clear_changed(&mut self) {
        (self.changed, self.too_many_changed) = (Vec::new(), false);
    }

    pub fn ana_changes(&self) -> u64 {
        self.ana_changes
    }

    pub(super) fn add_ana_change(&mut self) {
        self.ana_changes += 1;
    }

    pub(super) fn ana_log_was_read(&mut self) {
        self.ana_changes_read = self.ana_changes;
    }

    pub fn host_knows_ana_state(&self) -> bool {
        self.ana_changes_read == self.ana_changes
    }
}
