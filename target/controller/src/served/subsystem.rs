//! A subsystem that is being served, and its namespaces.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use nvme::{Nqn, Nsid};

use crate::geometry::Geometry;
use crate::reservation::arbiter::Arbiter;
use crate::topology::{Host, Namespace, PortId, StoreId, Subsystem};

pub struct ServedSubsystem {
    serial: String,
    model: String,
    ports: Vec<PortId>,
    hosts: Option<BTreeMap<Nqn, Host>>,
    cntlids: RangeInclusive<u16>,
    namespaces: BTreeMap<Nsid, ServedNamespace>,
}

pub struct ServedNamespace {
    settings: Namespace,
    geometry: Option<Geometry>,
    arbiter: Arbiter,
}

impl ServedSubsystem {
    /// Inherits what still holds from `before`. The arbiters that it does not go to `orphans`.
    pub(super) fn new(
        subsystem: Subsystem,
        before: Option<Self>,
        last_geometries: &mut BTreeMap<[u8; 16], Geometry>,
        orphans: &mut Vec<Arbiter>,
    ) -> Self {
        let mut old = before.map(|before| before.namespaces).unwrap_or_default();
        let mut namespaces = BTreeMap::new();
        for settings in subsystem.namespaces {
            let same = old.get(&settings.id).filter(|old| old.settings.uuid == settings.uuid);
            let geometry = (settings.volume.map(|store| store.geometry))
                .or(same.and_then(|same| same.geometry))
                .or(last_geometries.remove(&settings.uuid));
            let keeps = same.is_some_and(|same| same.arbiter.belongs_to(&settings));
            let kept = keeps.then(|| old.remove(&settings.id)).flatten();
            let arbiter = kept.map_or_else(|| Arbiter::new(&settings), |kept| kept.arbiter);
            namespaces.insert(settings.id, ServedNamespace { settings, geometry, arbiter });
        }
        orphans.extend(old.into_values().map(|gone| gone.arbiter));
        let by_nqn = |hosts: Vec<Host>| hosts.into_iter().map(|host| (host.nqn.clone(), host));
        Self {
            serial: subsystem.serial,
            model: subsystem.model,
            ports: subsystem.ports,
            hosts: subsystem.hosts.map(|hosts| by_nqn(hosts).collect()),
            cntlids: subsystem.cntlids,
            namespaces,
        }
    }

    pub(super) fn into_arbiters(self) -> impl Iterator<Item = Arbiter> {
        self.namespaces.into_values().map(|namespace| namespace.arbiter)
    }

    pub(super) fn arbiter_mut(&mut self, nsid: Nsid) -> Option<&mut Arbiter> {
        self.namespaces.get_mut(&nsid).map(|namespace| &mut namespace.arbiter)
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

    pub fn host(&self, nqn: &Nqn) -> Option<&Host> {
        self.hosts.as_ref()?.get(nqn)
    }

    pub fn allows(&self, host: &Nqn) -> bool {
        self.hosts.is_none() || self.host(host).is_some()
    }

    pub fn needs_authentication(&self, host: &Nqn) -> bool {
        self.host(host).is_some_and(|host| host.dhchap_key.is_some())
    }

    pub fn shows(&self, host: &Nqn, nsid: Nsid) -> bool {
        let shown = self.host(host).and_then(|host| host.namespaces.as_ref());
        shown.is_none_or(|shown| shown.contains(&nsid))
    }

    pub fn lets_only_read(&self, host: &Nqn, nsid: Nsid) -> bool {
        self.host(host).is_some_and(|host| host.read_only.contains(&nsid))
    }

    pub fn namespace(&self, nsid: Nsid) -> Option<&ServedNamespace> {
        self.namespaces.get(&nsid)
    }

    pub fn namespaces(&self) -> impl ExactSizeIterator<Item = &ServedNamespace> {
        self.namespaces.values()
    }

    /// The arbiter of a namespace that a controller sees.
    pub fn arbiter(&self, nsid: Nsid) -> &Arbiter {
        &self.namespaces[&nsid].arbiter
    }
}

impl ServedNamespace {
    pub fn settings(&self) -> &Namespace {
        &self.settings
    }

    /// `None` while the store is lost.
    pub fn store(&self) -> Option<StoreId> {
        self.settings.volume.map(|store| store.id)
    }

    /// The one that it has, or had when its store was lost.
    pub fn geometry(&self) -> Option<Geometry> {
        self.geometry
    }
}
