//! Changes to what is served, and what becomes of the hosts that they affect.

use std::collections::{BTreeMap, BTreeSet};

use nvme::{Nqn, Nsid};

use crate::connections::Connections;
use crate::controller::Controller;
use crate::difference::{Difference, Versions};
use crate::discovery;
use crate::outbox::Outbox;
use crate::refresh::{refresh, refresh_all};
use crate::reservation::sequence::abandon;
use crate::served::Served;
use crate::served::subsystem::Former;
use crate::sight::Viewpoint;
use crate::tls;
use crate::topology::{Port, PortId, StoreId, Subsystem, Topology};

pub fn apply(
    served: &mut Served,
    connections: &mut Connections,
    topology: Topology,
    outbox: &mut Outbox,
) {
    let replaced = served.replace(topology);
    for arbiter in replaced.orphans {
        abandon(arbiter, served, connections, outbox);
    }
    let cut_off = connections.controllers().iter().filter_map(|controller| {
        let former = replaced.subsystems.get(controller.subsystem());
        Some((controller.id(), why_cut_off(served, former, connections, controller)?))
    });
    for (id, reason) in cut_off.collect::<Vec<_>>() {
        connections.remove_controller(id, reason, outbox);
    }
    let keyed: Vec<_> = served.encryption.keys.keys().cloned().collect();
    for nqn in connections.generated_keys.subsystems().iter().chain(&keyed) {
        tls::forget_keys(served, connections, nqn);
    }
    connections.retain_subsystems(|nqn| served.subsystems().contains_key(nqn));
    for (nqn, former) in &replaced.subsystems {
        tell_controllers(served, connections, (nqn, former), &replaced.ports, outbox);
    }
    let pending = connections.queues().pending();
    let stranded = pending.filter(|(_, queue)| served.port(queue.origin().port).is_none());
    for id in stranded.map(|(id, _)| id).collect::<Vec<_>>() {
        connections.close(id, "its listener was removed", outbox);
    }
    discovery::tell(&replaced.directory, served, connections, outbox);
}

/// As [`apply`], for one subsystem.
pub fn amend(
    served: &mut Served,
    connections: &mut Connections,
    (nqn, subsystem): (&Nqn, Option<Subsystem>),
    outbox: &mut Outbox,
) {
    let listed = discovery::shown(served, connections, nqn);
    let (former, orphans) = served.amend(nqn, subsystem);
    for arbiter in orphans {
        abandon(arbiter, served, connections, outbox);
    }
    let cut_off = connections.controllers().of_subsystem(nqn).filter_map(|controller| {
        Some((controller.id(), why_cut_off(served, former.as_ref(), connections, controller)?))
    });
    for (id, reason) in cut_off.collect::<Vec<_>>() {
        connections.remove_controller(id, reason, outbox);
    }
    tls::forget_keys(served, connections, nqn);
    match &former {
        Some(own) => tell_controllers(served, connections, (nqn, own), &BTreeMap::new(), outbox),
        None => connections.forget_subsystem(nqn),
    }
    discovery::tell_of((nqn, listed), served, connections, outbox);
}

pub fn set_waiting_ports(
    served: &mut Served,
    connections: &mut Connections,
    ports: BTreeSet<PortId>,
    outbox: &mut Outbox,
) {
    if ports != *served.waiting_ports() {
        let old = served.set_waiting_ports(ports);
        discovery::tell(&old, served, connections, outbox);
    }
}

pub fn set_stalled(
    served: &mut Served,
    connections: &mut Connections,
    stores: BTreeMap<StoreId, bool>,
    outbox: &mut Outbox,
) {
    for (nqn, former) in &served.set_stalled(stores) {
        tell_controllers(served, connections, (nqn, former), &BTreeMap::new(), outbox);
    }
}

pub fn attach_on_demand(
    served: &mut Served,
    connections: &mut Connections,
    above: usize,
    outbox: &mut Outbox,
) {
    served.attach_on_demand(above);
    for id in connections.controllers().iter().map(Controller::id).collect::<Vec<_>>() {
        refresh_all(served, connections, id, outbox);
    }
}

/// Tells the reactors, and then the host, how each controller of one subsystem is affected.
fn tell_controllers(
    served: &Served,
    connections: &mut Connections,
    (nqn, former): (&Nqn, &Former),
    old_ports: &BTreeMap<PortId, Port>,
    outbox: &mut Outbox,
) {
    let subsystem = served.subsystem(nqn);
    let old_hosts = former.hosts.as_ref().unwrap_or(subsystem.hosts());
    let attaches_all = served.attaches_all(subsystem.namespace_count());
    let has_shrunk_to_eager = attaches_all && !served.attaches_all(former.namespace_count);
    let changed: Vec<Nsid> = former.namespaces.keys().copied().collect();
    let mut difference = Difference::new(former, subsystem);
    let established =
        connections.controllers().of_subsystem(nqn).filter(|own| own.is_established());
    for id in established.map(Controller::id).collect::<Vec<_>>() {
        let controller = connections.controller(id);
        let Some(new) = served.port(controller.origin().port) else { continue };
        let port = Versions { old: old_ports.get(&new.id).unwrap_or(new), new };
        let [old, new] = [old_hosts, subsystem.hosts()].map(|own| Viewpoint::new(own, controller));
        let attached = controller.namespaces().attached();
        let few_attached = !attaches_all && attached.len() < changed.len();
        if has_shrunk_to_eager || few_attached || old != new || port.old.ana != port.new.ana {
            refresh_all(served, connections, id, outbox);
        } else {
            refresh(served, connections, id, new.rights.shown_among(&changed), outbox);
        }
        connections.tell(id, difference.news(port, Versions { old, new }), outbox);
    }
}

fn why_cut_off(
    served: &Served,
    former: Option<&Former>,
    connections: &Connections,
    controller: &Controller,
) -> Option<&'static str> {
    let Some(subsystem) = served.subsystems().get(controller.subsystem()) else {
        return Some("its subsystem was removed");
    };
    let (port, host) = (controller.origin().port, controller.host());
    let old_hosts = former.and_then(|former| former.hosts.as_ref());
    let has_gained_key = subsystem.hosts().needs_authentication(host)
        && !old_hosts.is_some_and(|hosts| hosts.needs_authentication(host));
    let mut queues =
        connections.controllers().queues(controller.id()).map(|id| connections.queue(id));
    if served.port(port).is_none() || !subsystem.ports().contains(&port) {
        Some("its listener was removed")
    } else if !subsystem.hosts().allows(host) {
        Some("the host was removed from the subsystem")
    } else if has_gained_key
        && queues.any(|queue| queue.is_established() && queue.dhchap_key().is_none())
    {
        Some("the host must now authenticate")
    } else if tls::must_go(served, connections, controller) {
        Some("the host must now use TLS")
    } else {
        None
    }
}
