//! Changes of topology, and what each controller may do as a result.

use std::collections::{BTreeMap, BTreeSet};

use nvme::admin::AsyncEvent;
use nvme::fabrics::Cc;
use nvme::{Cntlid, Nqn, Nsid, Status};

use crate::io::Access;
use crate::reservation::Arbiter;
use crate::state::{Controller, Seen, Served, Shape};
use crate::*;

impl Target {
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
            self.subsystems.insert(nqn, serve(subsystem, before, &mut orphans));
        }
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

    /// Brings a controller's view of one namespace, or of all, up to date.
    pub(crate) fn refresh(&mut self, id: ControllerId, only: Option<Nsid>) {
        let controller = &self.controllers[&id];
        // Until then it has no view and no I/O queue; from then on its view must never be stale.
        if !self.queues[&controller.admin_queue()].established {
            return;
        }
        let served = &self.subsystems[&controller.subsystem];
        let port = &self.ports[&controller.origin.port];
        let nsids: BTreeSet<Nsid> = match only {
            Some(nsid) => [nsid].into(),
            None => served.namespaces.keys().chain(controller.namespaces.keys()).copied().collect(),
        };
        let updates: Vec<_> = nsids
            .into_iter()
            .map(|nsid| (nsid, see(controller, served, port, nsid)))
            .filter(|(nsid, new)| new.as_ref() != controller.namespaces.get(nsid))
            .collect();
        self.record(id, updates);
    }

    fn record(&mut self, id: ControllerId, updates: Vec<(Nsid, Option<Seen>)>) {
        let controller = self.controller(id);
        // A host that has no I/O queue or event request yet is still going to scan.
        let scanned = controller.queues.len() > 1 || !controller.notices.requests.is_empty();
        let (mut reshaped, mut rerouted, mut changes) = (false, false, Vec::new());
        for (nsid, new) in updates {
            let old = match new {
                Some(seen) => controller.namespaces.insert(nsid, seen),
                None => controller.namespaces.remove(&nsid),
            };
            if scanned && old.and_then(|seen| seen.shape) != new.and_then(|seen| seen.shape) {
                controller.changed_namespaces.insert(nsid);
                reshaped = true;
            }
            let route = |seen: Seen| (seen.ana, seen.shape.map(|shape| shape.ana_group));
            rerouted |= old.zip(new).is_some_and(|(old, new)| route(old) != route(new));
            changes.push((nsid, new.map(|seen| seen.attachment)));
        }
        controller.ana_changes += u64::from(rerouted);
        if !changes.is_empty() {
            self.actions.push_back(Action::Attach { controller: id, changes });
        }
        if reshaped {
            self.notify(id, AsyncEvent::NAMESPACE_CHANGED);
        }
        if rerouted {
            self.notify(id, AsyncEvent::ANA_CHANGED);
        }
    }
}

/// What a controller sees of a namespace: nothing if it is absent or masked.
fn see(controller: &Controller, served: &Served, port: &Port, nsid: Nsid) -> Option<Seen> {
    let namespace = served.namespaces.get(&nsid)?;
    let host = served.host(&controller.host);
    let masked = host.and_then(|h| h.namespaces.as_ref()).is_some_and(|all| !all.contains(&nsid));
    let zoned = namespace.volume.is_some_and(|volume| volume.geometry.zoned.is_some());
    if masked || zoned && controller.cc.css() != Cc::CSS_ALL {
        return None;
    }
    let read_only = namespace.read_only || host.is_some_and(|host| host.read_only.contains(&nsid));
    let ana = port.ana.get(&namespace.ana_group).copied().unwrap_or_default();
    let access = if ana == AnaState::Inaccessible {
        Access::refused(Status::ANA_INACCESSIBLE)
    } else if namespace.volume.is_none() {
        Access::refused(Status::NAMESPACE_NOT_READY)
    } else {
        let mut access = served.arbiters[&nsid].access(&controller.host_id);
        access.fused = !namespace.shared && !zoned;
        access.write_cache = controller.features.write_cache;
        if read_only {
            access.write = Status::NAMESPACE_WRITE_PROTECTED;
        }
        access
    };
    let Namespace { uuid, nguid, eui64, ana_group, shared, volume, .. } = *namespace;
    let shape =
        volume.map(|volume| Shape { volume, uuid, nguid, eui64, ana_group, read_only, shared });
    Some(Seen { attachment: Attachment { volume: volume.map(|v| v.id), access }, ana, shape })
}

fn serve(subsystem: Subsystem, before: Option<Served>, orphans: &mut Vec<Arbiter>) -> Served {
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
