//! What goes into a [`Target`](crate::Target), and what it asks for in return.

use std::net::SocketAddr;
use std::time::Duration;

use nvme::{Cntlid, Nqn, Nsid, Qid, Status};

use crate::io::Access;
use crate::topology::{PortId, StoreId, Transport};

/// Time since an arbitrary start that never goes back.
pub type Time = Duration;

/// The Host Identifier, by which reservations know a host.
pub(crate) type HostId = [u8; 16];

/// One transport connection. The number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QueueId(pub u64);

/// One controller, in any subsystem. The number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ControllerId(pub u64);

/// A command that awaits its [`Action::Complete`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag {
    pub queue: QueueId,
    /// The transport's own handle.
    pub slot: u32,
}

/// Pairs an action with the call that reports its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// Where a connection came from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub port: PortId,
    pub transport: Transport,
    /// The address that the host reached; never a wildcard.
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// The queue ID and entries that the transport has already agreed to (RDMA), which Connect
    /// must match and may not exceed.
    pub agreed: Option<(Qid, u16)>,
}

/// Why a connection is turned away before its first command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the listener was removed")]
    NoSuchPort,
    #[error("too many queues are waiting to connect")]
    TooManyPendingQueues,
    #[error("the queue ID is above max_queues_per_host")]
    InvalidQid,
}

/// Something that the caller must do. Actions take effect in the order given.
#[derive(Debug)]
pub enum Action {
    /// Answers a command. If it succeeded, `data` and then zeroes fill its transfer to the host.
    Complete {
        tag: Tag,
        status: Status,
        result: u64,
        data: Vec<u8>,
    },
    /// Connect succeeded. Comes before its `Complete`.
    Connected {
        queue: QueueId,
        qid: Qid,
        entries: u16,
        sq_flow_control: bool,
    },
    /// A controller exists. Comes before every other action that names it.
    AddController {
        controller: ControllerId,
        host: Nqn,
        subsystem: Nqn,
    },
    /// Comes after the `Disconnect` or the closing of each of its queues.
    RemoveController {
        controller: ControllerId,
    },
    /// Sets the controller's access to these namespaces, and leaves the others as they are.
    /// `None` takes one away. A new controller has none.
    Attach {
        controller: ControllerId,
        changes: Vec<(Nsid, Option<Attachment>)>,
    },
    /// An I/O queue is connected and authenticated: its block commands may be served.
    Serve {
        queue: QueueId,
        controller: ControllerId,
    },
    /// The controller's queues must submit nothing after this time. `None` lifts the deadline.
    KeepAlive {
        controller: ControllerId,
        deadline: Option<Time>,
    },
    /// Ends a connection. The target has forgotten the queue and will not complete its commands.
    Disconnect {
        queue: QueueId,
    },
    /// Holds back new commands on the store, and waits for those at the disk.
    /// Answered by `barrier_reached`, and always followed by `LiftBarrier`.
    RaiseBarrier {
        ticket: Ticket,
        volume: StoreId,
    },
    LiftBarrier {
        ticket: Ticket,
    },
    /// Under a barrier, aborts the commands of these controllers that have not reached the store.
    AbortCommands {
        volume: StoreId,
        controllers: Vec<ControllerId>,
    },
    /// Durably replaces a namespace's record, or removes it. Answered by `stored`. A ticket may
    /// come again after its answer, to put the old record back.
    StoreReservations {
        ticket: Ticket,
        subsystem: Nqn,
        nsid: Nsid,
        record: Option<Vec<u8>>,
    },
    /// Makes completed writes durable, for a shutdown. Answered by `flushed`.
    Flush {
        ticket: Ticket,
        volumes: Vec<StoreId>,
    },
    /// Asks for counters and device health. Answered by `health`.
    QueryHealth {
        ticket: Ticket,
        volumes: Vec<StoreId>,
    },
    /// Something that the operator should be able to see.
    Report(Event),
}

/// A namespace as one controller reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// `None` while the store has failed; `access` then refuses everything.
    pub volume: Option<StoreId>,
    pub access: Access,
}

/// The answer to [`Action::QueryHealth`], summed over its stores.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub read_commands: u64,
    pub write_commands: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub media_errors: u64,
    /// The SMART log page of each passthrough device that gave one.
    pub device_logs: Vec<[u8; 512]>,
}

impl Health {
    pub fn add(&mut self, other: Self) {
        self.read_commands += other.read_commands;
        self.write_commands += other.write_commands;
        self.read_bytes += other.read_bytes;
        self.written_bytes += other.written_bytes;
        self.media_errors += other.media_errors;
        self.device_logs.extend(other.device_logs);
    }
}

/// A connection, a disconnection, a refusal or a change of reservation.
#[derive(Clone, Debug)]
pub struct Event {
    pub kind: EventKind,
    pub peer: SocketAddr,
    pub host: Option<Nqn>,
    pub subsystem: Option<Nqn>,
    pub cntlid: Option<Cntlid>,
    /// The cause, and the cure where there is one.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    Connected,
    /// The host shut the controller down, or was done with discovery.
    Left,
    /// The controller or one of its queues ended in any other way.
    Disconnected,
    Refused,
    Reservation,
}
