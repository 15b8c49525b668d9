//! What a [`Target`](crate::Target) serves: an immutable snapshot, replaced whole on a reload.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use nvme::{DhchapKey, Nqn, Nsid};

use crate::geometry::Geometry;

/// Everything that hosts can reach.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub ports: Vec<Port>,
    pub subsystems: Vec<Subsystem>,
    pub referrals: Vec<Referral>,
    pub limits: Limits,
}

/// A listener's port ID. It stays the same for as long as the listener exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PortId(pub u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Transport {
    Rdma,
    Tcp,
}

/// A listener.
#[derive(Clone, Debug)]
pub struct Port {
    pub id: PortId,
    pub transport: Transport,
    /// May be a wildcard.
    pub address: SocketAddr,
    /// The state of each ANA group through this port. A group that is not named is optimized.
    pub ana: BTreeMap<u32, AnaState>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AnaState {
    #[default]
    Optimized,
    NonOptimized,
    Inaccessible,
}

/// Another discovery service that hosts should ask too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Referral {
    pub transport: Transport,
    pub address: SocketAddr,
}

/// How much hosts may hold, alone and together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// I/O queues for each controller.
    pub max_queues_per_host: u16,
    pub max_controllers: u32,
    /// Controllers for each host NQN in one subsystem.
    pub max_controllers_per_host: u32,
    /// Queues that have not finished Connect and authentication. One more displaces another.
    pub max_pending_queues: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_queues_per_host: 16,
            max_controllers: 1024,
            max_controllers_per_host: 32,
            max_pending_queues: 1024,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Subsystem {
    pub nqn: Nqn,
    pub serial: String,
    pub model: String,
    pub ports: Vec<PortId>,
    /// `None` lets any host in.
    pub hosts: Option<Vec<Host>>,
    pub cntlids: RangeInclusive<u16>,
    pub namespaces: Vec<Namespace>,
}

/// A host on a subsystem's allow list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub nqn: Nqn,
    /// With a key, every queue must authenticate.
    pub dhchap_key: Option<DhchapKey>,
    /// The key with which the controller answers a host that asks for mutual authentication.
    pub dhchap_ctrl_key: Option<DhchapKey>,
    /// The only hash to accept, by its ID. `None` takes the key's own, or the strongest offered.
    pub dhchap_hash: Option<u8>,
    /// The only Diffie-Hellman group to accept, by its ID.
    pub dhchap_group: Option<u8>,
    /// The namespaces that it sees; `None` is all of them.
    pub namespaces: Option<Vec<Nsid>>,
    /// The namespaces that it may only read.
    pub read_only: Vec<Nsid>,
}

impl Host {
    /// A host without keys that may use every namespace.
    pub fn new(nqn: Nqn) -> Self {
        Self {
            nqn,
            dhchap_key: None,
            dhchap_ctrl_key: None,
            dhchap_hash: None,
            dhchap_group: None,
            namespaces: None,
            read_only: Vec::new(),
        }
    }
}

/// One opening of a store. The number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StoreId(pub u64);

#[derive(Clone, Debug)]
pub struct Namespace {
    pub id: Nsid,
    pub uuid: [u8; 16],
    /// These two are not reported if they are zero.
    pub nguid: [u8; 16],
    pub eui64: [u8; 8],
    pub ana_group: u32,
    pub read_only: bool,
    /// Another target serves the same blocks, so reservations and fused commands are off.
    pub shared: bool,
    /// `None` while the store is missing or has failed. The namespace is then inaccessible,
    /// and stays active if its last geometry is known.
    pub volume: Option<Store>,
    /// The last [`Action::StoreReservations`](crate::Action::StoreReservations) record. It is read
    /// only when the namespace first appears.
    pub stored_reservations: Option<Vec<u8>>,
}

/// An open store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Store {
    pub id: StoreId,
    pub geometry: Geometry,
}
