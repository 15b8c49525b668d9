//! A subsystem that is being served, and its namespaces.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeInclusive};

use nvme::Nsid;

use super::hosts::Hosts;
use super::namespace::{Facts, ServedNamespace};
use crate::geometry::Geometry;
use crate::protection::Protection;
use crate::reservation::arbiter::Arbiter;
use crate::topology::{PortId, StoreId, Subsystem};

pub struct ServedSubsystem {
    serial: String,
    model: String,
    ports: Vec<PortId>,
    hosts: Hosts,
    cntlids: RangeInclusive<u16>,
    namespaces: BTreeMap<Nsid, ServedNamespace>,
    /// The active namespaces of each ANA group, in order.
    groups: BTreeMap<u32, Vec<Nsid>>,
    zoned: Vec<Nsid>,
    all_shared: bool,
}

/// What a subsystem was before a change, as far as that differs.
pub struct Former {
    /// `None` for one that did not exist.
    pub namespaces: BTreeMap<Nsid, Option<Facts>>,
    pub namespace_count: usize,
    /// `None` if the change left them alone.
    pub hosts: Option<Hosts>,
}

/// What a new topology's namespaces inherit from, and leave to, the rest of what is served.
pub(super) struct Succession<'a> {
    pub last_geometries: &'a mut BTreeMap<[u8; 16], Geometry>,
    pub roaming: &'a mut BTreeSet<[u8; 16]>,
    pub stalled: &'a BTreeSet<StoreId>,
    pub protections: &'a BTreeMap<StoreId, Protection>,
    /// The arbiters of the namespaces that are gone.
    pub orphans: &'a mut Vec<Arbiter>,
}

impl ServedSubsystem {
    /// Inherits what still holds from `before`.
    pub(super) fn new(
        subsystem: Subsystem,
        before: Option<Self>,
        succession: &mut Succession,
    ) -> (Self, Former) {
        let (mut old, hosts) = match before {
            Some(before) => (before.namespaces, Some(before.hosts)),
            None => Default::default(),
        };
        let mut former = Former { namespaces: BTreeMap::new(), namespace_count: old.len(), hosts };
        let mut namespaces = BTreeMap::new();
        for settings in subsystem.namespaces {
            let (old_facts, old_arbiter) =
                old.remove(&settings.id).map(|old| (old.facts, old.arbiter)).unzip();
            let same = old_facts.filter(|old| old.uuid == settings.uuid);
            let roams = succession.roaming.remove(&settings.uuid);
            let last = succession.last_geometries.remove(&settings.uuid);
            // It may have grown at the target that serves it.
            let geometry = (settings.volume.map(|store| store.geometry))
                .or(last.filter(|_| roams))
                .or(same.and_then(|same| Some(same.shape?.geometry)))
                .or(last);
            let stalled = settings.volume.is_some_and(|own| succession.stalled.contains(&own.id));
            let protection = match settings.volume {
                Some(store) => succession.protections.get(&store.id).copied(),
                None => same.and_then(|same| same.shape?.protection),
            };
            let facts = Facts::new(&settings, (geometry, protection), stalled);
            let comes_back =
                roams && facts.store.is_some() && same.is_some_and(|old| old.store.is_none());
            let (mut arbiter, is_new) = match old_arbiter {
                Some(kept) if kept.belongs_to(&settings) && !comes_back => (kept, false),
                other => {
                    succession.orphans.extend(other.filter(Arbiter::is_used));
                    (Arbiter::new(&settings), true)
                }
            };
            arbiter.set_roams(roams);
            if old_facts != Some(facts) || is_new && arbiter.is_used() {
                former.namespaces.insert(settings.id, old_facts);
            }
            namespaces.insert(settings.id, ServedNamespace { facts, arbiter });
        }
        former.namespaces.extend(old.iter().map(|(&nsid, gone)| (nsid, Some(gone.facts))));
        succession.orphans.extend(old.into_values().map(|gone| gone.arbiter));
        let served = Self {
            serial: subsystem.serial,
            model: subsystem.model,
            ports: subsystem.ports,
            hosts: Hosts::new(subsystem.hosts),
            cntlids: subsystem.cntlids,
            groups: groups(&namespaces),
            zoned: namespaces
                .iter()
                .filter(|(_, own)| own.facts.is_zoned())
                .map(|(&nsid, _)| nsid)
                .collect(),
            all_shared: !namespaces.is_empty() && namespaces.values().all(|own| own.facts.shared),
            namespaces,
        };
        (served, former)
    }

    pub(super) fn into_arbiters(self) -> impl Iterator<Item = Arbiter> {
        self.namespaces.into_values().map(|namespace| namespace.arbiter)
    }

    pub(super) fn arbiter_mut(&mut self, nsid: Nsid) -> Option<&mut Arbiter> {
        self.namespaces.get_mut(&nsid).map(|namespace| &mut namespace.arbiter)
    }

    pub(super) fn doubt_record(&mut self, uuid: [u8; 16]) {
        for namespace in self.namespaces.values_mut().filter(|own| own.facts.uuid == uuid) {
            namespace.arbiter.set_record_in_doubt(true);
        }
    }

    /// Returns the facts from before.
    pub(super) fn set_stalled(&mut self, nsid: Nsid, stalled: bool) -> Option<Facts> {
        let facts = &mut self.namespaces.get_mut(&nsid)?.facts;
        let old = *facts;
        facts.stalled = stalled;
        let left = self.groups.entry(old.ana_group()).or_default();
        if let Ok(index) = left.binary_search(&nsid) {
            left.remove(index);
            let joined = self.groups.entry(facts.ana_group()).or_default();
            joined.insert(joined.partition_point(|&own| own < nsid), nsid);
        }
        Some(old)
    }

    pub fn serial(&self) -> &str {
        &self.serial
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    pub fn ports(&self) -> &[PortId] {
        &self.ports
    }

    pub fn cntlids(&self) -> RangeInclusive<u16> {
        self.cntlids.clone()
    }

    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    pub fn namespace_count(&self) -> usize {
        self.namespaces.len()
    }

    pub fn facts(&self, nsid: Nsid) -> Option<&Facts> {
        self.namespaces.get(&nsid).map(|namespace| &namespace.facts)
    }

    /// In order. `None` starts at the first.
    pub fn namespaces_after(&self, after: Option<Nsid>) -> impl Iterator<Item = (Nsid, &Facts)> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.namespaces.range(range).map(|(&nsid, namespace)| (nsid, &namespace.facts))
    }

    /// The active namespaces of each ANA group, in order. A group may have none.
    pub fn groups(&self) -> &BTreeMap<u32, Vec<Nsid>> {
        &self.groups
    }

    /// In order.
    pub fn zoned(&self) -> &[Nsid] {
        &self.zoned
    }

    /// Whether it has namespaces, and other targets serve every one of them too.
    pub fn is_all_shared(&self) -> bool {
        self.all_shared
    }

    /// The arbiter of a namespace that a controller sees.
    pub fn arbiter(&self, nsid: Nsid) -> &Arbiter {
        &self.namespaces[&nsid].arbiter
    }
}

fn groups(namespaces: &BTreeMap<Nsid, ServedNamespace>) -> BTreeMap<u32, Vec<Nsid>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (&nsid, namespace) in namespaces.iter().filter(|(_, own)| own.facts.shape.is_some()) {
        groups.entry(namespace.facts.ana_group()).or_default().push(nsid);
    }
    groups
}
