//! What the operator may see of a [`Target`](crate::Target).

use std::net::SocketAddr;

use nvme::{Cntlid, Fingerprint, Nqn, Nsid};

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

/// By a controller's admin queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeysUsed {
    pub dhchap: Option<Fingerprint>,
    pub is_encrypted: bool,
    /// `None` also if an authentication has made the key.
    pub tls: Option<Fingerprint>,
}

pub(crate) fn keys_used(connections: &Connections, id: ControllerId) -> KeysUsed {
    let queue = connections.controllers().get(id).map(|_| connections.admin_queue(id));
    queue.map_or_else(KeysUsed::default, |queue| KeysUsed {
        dhchap: queue.dhchap_key(),
        is_encrypted: queue.channel().is_some(),
        tls: queue.channel().filter(|own| !own.is_generated).map(|own| own.key),
    })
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
        authenticated: connections.admin_queue(controller.id()).dhchap_key().is_some(),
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
