//! What each controller sees and may do, and the events that tell its host of a change.

use std::collections::BTreeSet;

use nvme::admin::AsyncEvent;
use nvme::fabrics::Cc;
use nvme::{Nsid, Status};

use crate::io::Access;
use crate::limits::LOST_ANA_GROUP;
use crate::state::{Controller, Seen, Served, Shape};
use crate::*;

impl Target {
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
            let alike = match [old, new].map(|seen| seen?.shape) {
                [Some(old), Some(new)] => old.identifies_like(&new),
                [old, new] => old == new,
            };
            if scanned && !alike {
                controller.changed_namespaces.insert(nsid);
                reshaped = true;
            }
            let route = |seen: Seen| (seen.ana, seen.ana_group);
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
    let geometry = served.geometries.get(&nsid).copied();
    let zoned = geometry.is_some_and(|geometry| geometry.zoned.is_some());
    if masked || zoned && controller.cc.css() != Cc::CSS_ALL {
        return None;
    }
    let read_only = namespace.read_only || host.is_some_and(|host| host.read_only.contains(&nsid));
    let Namespace { uuid, nguid, eui64, ana_group, shared, volume, .. } = *namespace;
    let (ana_group, ana) = match volume {
        Some(_) => (ana_group, port.ana.get(&ana_group).copied().unwrap_or_default()),
        None => (LOST_ANA_GROUP, AnaState::Inaccessible),
    };
    let access = if ana == AnaState::Inaccessible {
        Access::refused(Status::ANA_INACCESSIBLE)
    } else {
        let mut access = served.arbiters[&nsid].access(&controller.host_id);
        access.fused = !shared && !zoned;
        access.write_cache = controller.features.write_cache;
        if read_only {
            access.write = Status::NAMESPACE_WRITE_PROTECTED;
        }
        access
    };
    let shape = geometry.map(|geometry| Shape { geometry, uuid, nguid, eui64, read_only, shared });
    let attachment = Attachment { volume: volume.map(|volume| volume.id), access };
    Some(Seen { attachment, ana_group, ana, shape })
}
