//! What the operator may see of a [`Target`](crate::Target).

use std::net::SocketAddr;

use nvme::{Cntlid, Nqn, Nsid};

use crate::{ControllerId, PortId, Time};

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
