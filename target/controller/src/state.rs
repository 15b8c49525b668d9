//! What a [`Target`](crate::Target) remembers of queues, controllers and subsystems.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use nvme::fabrics::{Cc, Csts};
use nvme::log::{ErrorEntry, ReservationNotification};
use nvme::{Cntlid, Nqn, Nsid, Qid, Status};

use crate::admin::Features;
use crate::auth::Exchange;
use crate::events::Notices;
use crate::reservation::Arbiter;
use crate::*;

pub struct Queue {
    pub origin: Origin,
    /// Set until the queue is established, and again once its authentication has failed.
    pub deadline: Option<Time>,
    /// It connected, and authenticated if it was asked to. A later failure does not undo this:
    /// reactors serve an I/O queue until it closes.
    pub established: bool,
    pub authenticated: bool,
    pub owner: Option<(ControllerId, Qid)>,
    pub exchange: Exchange,
}

impl Queue {
    pub fn new(origin: Origin, deadline: Time) -> Self {
        let (deadline, exchange) = (Some(deadline), Exchange::Idle);
        Self { origin, deadline, established: false, authenticated: false, owner: None, exchange }
    }

    /// Whether it takes commands other than Connect and authentication.
    pub fn is_ready(&self) -> bool {
        self.deadline.is_none()
    }
}

pub type HostId = [u8; 16];

pub struct Controller {
    pub cntlid: Cntlid,
    pub subsystem: Nqn,
    pub host: Nqn,
    pub host_id: HostId,
    pub origin: Origin,
    pub connected_at: Time,
    pub queues: BTreeMap<Qid, QueueId>,
    pub cc: Cc,
    pub csts: Csts,
    /// The flush under way is an earlier shutdown's, and misses the writes since.
    pub flush_again: bool,
    pub kato_ms: u32,
    pub expires: Option<Time>,
    pub features: Features,
    pub notices: Notices,
    pub namespaces: BTreeMap<Nsid, Seen>,
    pub changed_namespaces: BTreeSet<Nsid>,
    pub ana_changes: u64,
    pub ana_changes_read: u64,
    pub errors: VecDeque<ErrorEntry>,
    pub error_count: u64,
    pub notifications: VecDeque<ReservationNotification>,
    pub notification_count: u64,
}

impl Controller {
    pub fn new(cntlid: Cntlid, names: (Nqn, Nqn), host_id: HostId, origin: Origin) -> Self {
        Self {
            cntlid,
            subsystem: names.0,
            host: names.1,
            host_id,
            origin,
            connected_at: Time::ZERO,
            queues: BTreeMap::new(),
            cc: Cc::new(),
            csts: Csts::new(),
            flush_again: false,
            kato_ms: 0,
            expires: None,
            features: Features::default(),
            notices: Notices::default(),
            namespaces: BTreeMap::new(),
            changed_namespaces: BTreeSet::new(),
            ana_changes: 0,
            ana_changes_read: 0,
            errors: VecDeque::new(),
            error_count: 0,
            notifications: VecDeque::new(),
            notification_count: 0,
        }
    }

    pub fn is_discovery(&self) -> bool {
        self.subsystem.is_discovery()
    }

    pub fn admin_queue(&self) -> QueueId {
        self.queues[&Qid::ADMIN]
    }

    /// The namespaces that Identify lists.
    pub fn active(&self) -> impl Iterator<Item = (Nsid, &Shape)> {
        self.namespaces.iter().filter_map(|(&nsid, seen)| Some((nsid, seen.shape.as_ref()?)))
    }

    pub fn shape(&self, nsid: Nsid) -> Option<&Shape> {
        self.namespaces.get(&nsid)?.shape.as_ref()
    }

    /// A namespace that takes commands through this controller now.
    pub fn accessible(&self, nsid: Nsid) -> Result<&Shape, Status> {
        let seen = self.namespaces.get(&nsid).ok_or(Status::INVALID_NAMESPACE)?;
        let shape = seen.shape.as_ref().filter(|_| seen.ana != AnaState::Inaccessible);
        shape.ok_or(Status::ANA_INACCESSIBLE)
    }

    /// `None` also while the namespace's store is lost.
    pub fn volume(&self, nsid: Nsid) -> Option<StoreId> {
        self.namespaces.get(&nsid)?.attachment.volume
    }

    pub fn event(&self, kind: EventKind, reason: impl Into<String>) -> Action {
        Action::Report(Event {
            kind,
            peer: self.origin.peer,
            host: Some(self.host.clone()).filter(|host| !host.is_unnamed()),
            subsystem: Some(self.subsystem.clone()),
            cntlid: Some(self.cntlid),
            reason: reason.into(),
        })
    }
}

/// A namespace as one controller last saw it.
#[derive(Clone, Copy, PartialEq)]
pub struct Seen {
    pub attachment: Attachment,
    pub ana_group: u32,
    pub ana: AnaState,
    /// `None` while the store is lost, if its geometry was never known.
    pub shape: Option<Shape>,
}

/// What Identify tells one host of a namespace, whatever its path and its use.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub geometry: Geometry,
    pub uuid: [u8; 16],
    pub nguid: [u8; 16],
    pub eui64: [u8; 8],
    pub read_only: bool,
    pub shared: bool,
}

/// A subsystem that is being served.
pub struct Served {
    pub serial: String,
    pub model: String,
    pub ports: Vec<PortId>,
    pub hosts: Option<BTreeMap<Nqn, Host>>,
    pub cntlids: RangeInclusive<u16>,
    pub namespaces: BTreeMap<Nsid, Namespace>,
    /// The geometry that each namespace has, or had when its store was lost.
    pub geometries: BTreeMap<Nsid, Geometry>,
    pub arbiters: BTreeMap<Nsid, Arbiter>,
    pub controllers: BTreeMap<Cntlid, ControllerId>,
    pub last_cntlid: u16,
}

impl Served {
    pub fn host(&self, nqn: &Nqn) -> Option<&Host> {
        self.hosts.as_ref()?.get(nqn)
    }

    pub fn allows(&self, nqn: &Nqn) -> bool {
        self.hosts.is_none() || self.host(nqn).is_some()
    }

    pub fn needs_authentication(&self, nqn: &Nqn) -> bool {
        self.host(nqn).is_some_and(|host| host.dhchap_key.is_some())
    }

    /// The geometry of this namespace, unless its ID belonged to another.
    pub fn geometry_of(&self, namespace: &Namespace) -> Option<Geometry> {
        self.namespaces.get(&namespace.id).filter(|own| own.uuid == namespace.uuid)?;
        self.geometries.get(&namespace.id).copied()
    }

    /// Takes IDs in turn: a host refuses an ID that one of its stale controllers still has.
    pub fn take_cntlid(&mut self) -> Option<Cntlid> {
        let later = self.cntlids.clone().filter(|&id| id > self.last_cntlid);
        let cntlid = later
            .chain(self.cntlids.clone())
            .filter_map(Cntlid::new)
            .find(|id| !self.controllers.contains_key(id))?;
        self.last_cntlid = cntlid.get();
        Some(cntlid)
    }
}
