//! Changes of topology.

use std::collections::{BTreeMap, BTreeSet};

use nvme::{Cntlid, Nqn, Nsid};

use crate::reservation::Arbiter;
use crate::state::{Controller, Served};
use crate::*;

impl Target {
    /// Gives the geometry that a namespace had before this process started. The next topology that
    /// names the UUID takes it, and so keeps the namespace active if its store is already lost.
    pub fn set_last_geometry(&mut self, uuid: [u8; 16], geometry: Geometry) {
        self.last_geometries.insert(uuid, geometry);
    }

    /// Says how much of a volume is allocated, for Identify. It holds until a topology comes that
    /// does not name the volume.
    pub fn set_allocated(&mut self, volume: StoreId, bytes: u64) {
        self.allocated_bytes.insert(volume, bytes);
    }

    /// Serves `topology` from now on, and tells or cuts off the hosts that it affects.
    pub fn apply(&mut self, topology: Topology, now: Time) {
        self.now = now;
        self.change_discovery(|target| target.replace(topology));
    }

    fn replace(&mut self, topology: Topology) {
        let discovery = discovery_subsystem(&topology.ports);
        self.ports = topology.ports.into_iter().map(|port| (port.id, port)).collect();
        self.referrals = topology.referrals;
        self.limits = topology.limits;
        let mut old = std::mem::take(&mut self.subsystems);
        let mut orphans = Vec::new();
        for subsystem in topology.subsystems.into_iter().chain([discovery]) {
            let (nqn, before) = (subsystem.nqn.clone(), old.remove(&subsystem.nqn));
            let geometries = self.geometries(&subsystem, before.as_ref());
            self.subsystems.insert(nqn, serve(subsystem, geometries, before, &mut orphans));
        }
        let namespaces = self.subsystems.values().flat_map(|served| served.namespaces.values());
        let volumes: BTreeSet<_> = namespaces.filter_map(|ns| Some(ns.volume?.id)).collect();
        self.allocated_bytes.retain(|volume, _| volumes.contains(volume));
        orphans.extend(old.into_values().flat_map(|served| served.arbiters.into_values()));
        orphans.into_iter().for_each(|arbiter| self.abandon(arbiter));

        for id in self.controllers.keys().copied().collect::<Vec<_>>() {
            match self.why_cut_off(&self.controllers[&id]) {
                Some(reason) => self.remove_controller(id, reason),
                None => self.refresh(id, None),
            }
        }
        for id in self.pending.clone() {
            if self.queues.get(&id).is_some_and(|q| !self.ports.contains_key(&q.origin.port)) {
                self.close(id, "its listener was removed");
            }
        }
    }

    fn geometries(&mut self, new: &Subsystem, old: Option<&Served>) -> BTreeMap<Nsid, Geometry> {
        let known = new.namespaces.iter().filter_map(|namespace| {
            let given = self.last_geometries.remove(&namespace.uuid);
            let present = namespace.volume.map(|volume| volume.geometry);
            Some((namespace.id, present.or_else(|| old?.geometry_of(namespace)).or(given)?))
        });
        known.collect()
    }

    fn why_cut_off(&self, controller: &Controller) -> Option<&'static str> {
        let Some(served) = self.subsystems.get(&controller.subsystem) else {
            return Some("its subsystem was removed");
        };
        let port = controller.origin.port;
        let unproven = |id| self.queues[id].established && !self.queues[id].authenticated;
        if !self.ports.contains_key(&port) || !served.ports.contains(&port) {
            Some("its listener was removed")
        } else if !served.allows(&controller.host) {
            Some("the host was removed from the subsystem")
        } else if served.needs_authentication(&controller.host)
            && controller.queues.values().any(unproven)
        {
            Some("the host must now authenticate")
        } else {
            None
        }
    }
}

fn serve(
    subsystem: Subsystem,
    geometries: BTreeMap<Nsid, Geometry>,
    before: Option<Served>,
    orphans: &mut Vec<Arbiter>,
) -> Served {
    let (mut old, controllers, last_cntlid) =
        before.map(|old| (old.arbiters, old.controllers, old.last_cntlid)).unwrap_or_default();
    let mut arbiters = BTreeMap::new();
    for namespace in &subsystem.namespaces {
        let kept = old.get(&namespace.id).is_some_and(|arbiter| arbiter.belongs_to(namespace));
        let arbiter = kept.then(|| old.remove(&namespace.id)).flatten();
        arbiters.insert(namespace.id, arbiter.unwrap_or_else(|| Arbiter::new(namespace)));
    }
    orphans.extend(old.into_values());
    let by_nqn = |hosts: Vec<Host>| hosts.into_iter().map(|h| (h.nqn.clone(), h)).collect();
    Served {
        serial: subsystem.serial,
        model: subsystem.model,
        ports: subsystem.ports,
        hosts: subsystem.hosts.map(by_nqn),
        cntlids: subsystem.cntlids,
        namespaces: subsystem.namespaces.into_iter().map(|ns| (ns.id, ns)).collect(),
        geometries,
        arbiters,
        controllers,
        last_cntlid,
    }
}

fn discovery_subsystem(ports: &[Port]) -> Subsystem {
    Subsystem {
        nqn: Nqn::DISCOVERY.parse().expect("the well-known NQN is valid"),
        serial: "DISCOVERY".into(),
        model: "nvmeofd".into(),
        ports: ports.iter().map(|port| port.id).collect(),
        hosts: None,
        cntlids: 1..=Cntlid::MAX,
        namespaces: Vec::new(),
    }
}
