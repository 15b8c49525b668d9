//! What the control plane's logic asks of its caller.

use std::collections::BTreeMap;
use std::sync::Arc;

use backend::{Job, Store};
use controller::{ControllerId, Event, Health, QueueId, StoreId, Ticket};
use nvme::{Nqn, Nsid};

use crate::message::JobId;
use crate::stats::{Counters, PoolUsage};

/// What the caller must do or know.
pub enum Output {
    /// The reactor is ready for this RDMA connection.
    Accept(QueueId),
    /// Tell the host of this RDMA connection that it has ended.
    HangUp(QueueId),
    /// Nothing of this queue is left.
    Gone(QueueId),
    Task(Task),
    Report(Event),
    Counted(u64, Snapshot),
    /// The change with this number is in force. False if a disk still had commands from before.
    Settled(u64, bool),
    /// No reactor uses the store any more. Dropping it may block.
    Retired(Arc<Store>),
}

/// Work that may block, and the call that reports its end.
pub enum Task {
    /// `Control::job_done`.
    Job(JobId, Arc<Store>, Job),
    /// `Target::stored`.
    Store { ticket: Ticket, subsystem: Nqn, nsid: Nsid, record: Option<Vec<u8>> },
    /// `Target::flushed`.
    Flush(Ticket, Vec<Arc<Store>>),
    /// `Target::health`, with the logs of these devices added to it.
    Health(Ticket, Health, Vec<(Arc<Store>, Health)>),
}

/// What the reactors have counted.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Since each store was opened, whoever used it. Those with no commands are left out.
    pub volumes: BTreeMap<StoreId, Counters>,
    pub controllers: BTreeMap<(ControllerId, StoreId), Counters>,
    pub reactors: Vec<PoolUsage>,
}
