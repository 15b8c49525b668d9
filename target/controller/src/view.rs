//! What the operator may see of a [`Target`](crate::Target).

use std::net::SocketAddr;

use nvme::{Cntlid, Nqn, Nsid};

use crate::{ControllerId, PortId, Target, Time};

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
    pub namespaces: Vec<Nsid>,
    /// Whether the host has read the ANA log since its last change.
    pub knows_ana_state: bool,
}

impl Target {
    pub fn controllers(&self) -> Vec<ControllerView> {
        let views = self.controllers.iter().map(|(&id, controller)| ControllerView {
            id,
            cntlid: controller.cntlid,
            subsystem: controller.subsystem.clone(),
            host: controller.host.clone(),
            host_id: controller.host_id,
            port: controller.origin.port,
            peer: controller.origin.peer,
            io_queues: (controller.queues.len() - 1) as u16,
            authenticated: self.queues[&controller.admin_queue()].authenticated,
            connected_at: controller.connected_at,
            namespaces: controller.active().map(|(nsid, _)| nsid).collect(),
            knows_ana_state: controller.ana_changes_read == controller.ana_changes,
        });
        views.collect()
    }
}
