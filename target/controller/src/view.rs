//! What the operator may see of a [`Target`](crate::Target).

use std::net::SocketAddr;

use nvme::{Cntlid, Nqn, Nsid};

use crate::action::{ControllerId, Time};
use crate::connections::Connections;
use crate::topology::PortId;

/// A connected controller.
#[derive(Clone, Debug)]
pub struct ControllerView {
    pub id: ControllerId,
    pub cntlid: Cntlid,
    pub subsystem: Nqn,
    pub host: Nqn,
    pub host_id: [u8; 16],
    pub port: PortId,
    pub peer: SocketAddr,
    pub io_queues: u16,
    pub authenticated: bool,
    pub connected_at: Time,
    /// The active namespaces that it has attached, in order. With
    /// [`attach_on_demand`](crate::Target::attach_on_demand) its host may see more:
    /// [`shows`](crate::Target::shows) tells.
    pub namespaces: Vec<Nsid>,
    /// Whether the host has read the ANA log since its last change.
    pub knows_ana_state: bool,
}

pub(crate) fn controllers(connections: &Connections) -> Vec<ControllerView> {
    let views = connections.controllers().iter().map(|controller| ControllerView {
        id: controller.id(),
        cntlid: controller.cntlid(),
        subsystem: controller.subsystem().clone(),
        host: controller.host().clone(),
        host_id: controller.host_id(),
        port: controller.origin().port,
        peer: controller.origin().peer,
        io_queues: connections.io_queues(controller.id()).count() as u16,
        authenticated: connections.admin_queue(controller.id()).exchange().has_authenticated(),
        connected_at: controller.connected_at(),
        namespaces: controller
            .namespaces()
            .attached()
            .iter()
            .filter_map(|(&nsid, seen)| seen.shape.map(|_| nsid))
            .collect(),
        knows_ana_state: controller.namespaces().host_knows_ana_state(),
    });
    views.collect()
}
