//! How a change to a subsystem looks to its hosts. What is the same for many is worked out once.

use std::collections::{BTreeMap, BTreeSet};

use nvme::Nsid;

use crate::controller::namespaces::News;
use crate::limits::CHANGED_NAMESPACE_ENTRIES;
use crate::served::namespace::Facts;
use crate::served::subsystem::{Former, ServedSubsystem};
use crate::shape::alike;
use crate::sight::Viewpoint;
use crate::topology::{Port, PortId};

/// Something as it was before a change, and as it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Versions<T> {
    pub old: T,
    pub new: T,
}

pub struct Difference<'a> {
    namespaces: Namespaces<'a>,
    /// The namespaces that Identify shows otherwise, to a host that may use them all.
    reshaped: Vec<Nsid>,
    /// The namespaces whose ANA group or state through each port differs.
    rerouted: BTreeMap<PortId, Vec<Nsid>>,
    known: BTreeMap<(PortId, Versions<Viewpoint<'a>>), News>,
}

/// The namespaces on both sides of the change.
#[derive(Clone, Copy)]
struct Namespaces<'a> {
    former: &'a Former,
    subsystem: &'a ServedSubsystem,
}

impl<'a> Difference<'a> {
    pub fn new(former: &'a Former, subsystem: &'a ServedSubsystem) -> Self {
        let namespaces = Namespaces { former, subsystem };
        let reshaped = former.namespaces.keys().copied().filter(|&nsid| {
            let Versions { old, new } = namespaces.facts(nsid);
            !alike(old.and_then(|old| old.shape), new.and_then(|new| new.shape))
        });
        let reshaped = reshaped.collect();
        Self { namespaces, reshaped, rerouted: BTreeMap::new(), known: BTreeMap::new() }
    }

    pub fn news(&mut self, port: Versions<&Port>, viewpoint: Versions<Viewpoint<'a>>) -> &News {
        let Self { namespaces, reshaped, rerouted, known } = self;
        known.entry((port.new.id, viewpoint)).or_insert_with(|| {
            let rerouted = rerouted.entry(port.new.id).or_insert_with(|| namespaces.rerouted(port));
            let mut shown = viewpoint.new.rights.shown_among(rerouted);
            News {
                rerouted: shown.any(|nsid| namespaces.stays_visible(nsid, viewpoint)),
                reshaped: namespaces.reshaped(reshaped, viewpoint),
            }
        })
    }
}

impl<'a> Namespaces<'a> {
    fn facts(self, nsid: Nsid) -> Versions<Option<&'a Facts>> {
        let new = self.subsystem.facts(nsid);
        Versions { old: self.former.namespaces.get(&nsid).map_or(new, Option::as_ref), new }
    }

    fn all(self) -> impl Iterator<Item = Nsid> {
        self.subsystem.namespaces_after(None).map(|(nsid, _)| nsid)
    }

    fn rerouted(self, port: Versions<&Port>) -> Vec<Nsid> {
        let differs = |&nsid: &Nsid| {
            let Versions { old, new } = self.facts(nsid);
            old.zip(new).is_some_and(|(old, new)| old.route(port.old) != new.route(port.new))
        };
        match port.old.ana == port.new.ana {
            true => self.former.namespaces.keys().copied().filter(differs).collect(),
            false => self.all().filter(differs).collect(),
        }
    }

    fn stays_visible(self, nsid: Nsid, viewpoint: Versions<Viewpoint>) -> bool {
        let Versions { old, new } = self.facts(nsid);
        old.is_some_and(|old| viewpoint.old.shows(nsid, old))
            && new.is_some_and(|new| viewpoint.new.shows(nsid, new))
    }

    /// Stops once the Changed Namespace List has overflowed.
    fn reshaped(self, for_all: &[Nsid], viewpoint: Versions<Viewpoint>) -> Vec<Nsid> {
        let (old, new) = (viewpoint.old.rights, viewpoint.new.rights);
        let mut candidates: Box<dyn Iterator<Item = Nsid>> = Box::new(old.shown_among(for_all));
        if old != new {
            let lists = [old.shown(), new.shown(), Some(old.read_only()), Some(new.read_only())];
            let unlisted = (old.shown().is_some() != new.shown().is_some()).then(|| self.all());
            let listed = lists.into_iter().flatten().flatten().copied();
            candidates = Box::new(candidates.chain(listed).chain(unlisted.into_iter().flatten()));
        }
        let mut found = BTreeSet::new();
        while found.len() <= CHANGED_NAMESPACE_ENTRIES
            && let Some(nsid) = candidates.next()
        {
            let Versions { old, new } = self.facts(nsid);
            let old = old.and_then(|old| viewpoint.old.shape(nsid, old));
            if !alike(old, new.and_then(|new| viewpoint.new.shape(nsid, new))) {
                found.insert(nsid);
            }
        }
        found.into_iter().collect()
    }
}
