//! Changes of topology, and what becomes of the hosts that they affect.

use std::collections::BTreeSet;

use crate::connections::Connections;
use crate::controller::Controller;
use crate::discovery::Watchers;
use crate::outbox::Outbox;
use crate::refresh::refresh;
use crate::reservation::sequence::abandon;
use crate::served::Served;
use crate::topology::{PortId, Topology};

pub fn apply(
    served: &mut Served,
    connections: &mut Connections,
    topology: Topology,
    outbox: &mut Outbox,
) {
    let watchers = Watchers::before_change(served, connections);
    for arbiter in served.replace(topology) {
        abandon(arbiter, connections, outbox);
    }
    for id in connections.controllers().iter().map(Controller::id).collect::<Vec<_>>() {
        match why_cut_off(served, connections, connections.controller(id)) {
            Some(reason) => connections.remove_controller(id, reason, outbox),
            None => refresh(served, connections, id, None, outbox),
        }
    }
    connections.retain_subsystems(|nqn| served.subsystems().contains_key(nqn));
    let pending = connections.queues().pending();
    let stranded = pending.filter(|(_, queue)| served.port(queue.origin().port).is_none());
    for id in stranded.map(|(id, _)| id).collect::<Vec<_>>() {
        connections.close(id, "its listener was removed", outbox);
    }
    watchers.tell(served, connections, outbox);
}

pub fn set_waiting_ports(
    served: &mut Served,
    connections: &mut Connections,
    ports: BTreeSet<PortId>,
    outbox: &mut Outbox,
) {
    if ports != *served.waiting_ports() {
        let watchers = Watchers::before_change(served, connections);
        served.set_waiting_ports(ports);
        watchers.tell(served, connections, outbox);
    }
}

fn why_cut_off(
    served: &Served,
    connections: &Connections,
    controller: &Controller,
) -> Option<&'static str> {
    let Some(subsystem) = served.subsystems().get(controller.subsystem()) else {
        return Some("its subsystem was removed");
    };
    let (port, host) = (controller.origin().port, controller.host());
    let mut queues =
        connections.controllers().queues(controller.id()).map(|id| connections.queue(id));
    if served.port(port).is_none() || !subsystem.ports().contains(&port) {
        Some("its listener was removed")
    } else if !subsystem.allows(host) {
        Some("the host was removed from the subsystem")
    } else if subsystem.needs_authentication(host)
        && queues.any(|queue| queue.is_established() && !queue.exchange().has_authenticated())
    {
        Some("the host must now authenticate")
    } else {
        None
    }
}
