//! What the control plane and the reactors say to each other.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use backend::{Changes, Job, Store};
use controller::io::Extent;
use controller::{Attachment, ControllerId, Geometry, QueueId, StoreId, Tag};
use nvme::{Command, Nsid, Qid, Status};

use crate::fabric::Fabric;
use crate::limiter::Limiter;
use crate::mailbox::Mailbox;
use crate::platform::Platform;
use crate::ring::{Ring, Tls};
use crate::stats::{Counters, PoolUsage};

/// One opening of an RDMA device. The number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId(pub u64);

/// The request that waits for a [`Job`], or for a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId {
    pub(crate) reactor: usize,
    pub(crate) request: u32,
}

/// A request that waits for [`Store::inspect`] to be called, and then
/// [`Control::job_done`](crate::Control::job_done).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Inspection {
    pub job: JobId,
    pub volume: StoreId,
    /// With which it failed, if it did.
    pub errno: Option<i32>,
}

/// How long a store has had commands and ended none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Stall {
    /// Longer than a healthy disk takes. Its commands still wait.
    Noticed,
    /// Past the deadline. Its commands get a path error, until it ends one.
    Overdue,
}

/// A queue pair that is ready, with what was agreed for it.
pub struct RdmaQueue<P: Platform> {
    pub device: DeviceId,
    pub qp: <P::Fabric as Fabric>::Qp,
    pub entries: u16,
    pub send_entries: u32,
    /// The most receives of its own; zero on a shared receive queue.
    pub receives: u32,
    pub max_reads: u8,
}

/// How the pair of a closed queue is moved to the error state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failing {
    OnReactor,
    ByChore,
}

/// The way to one reactor.
pub struct ReactorHandle<P: Platform> {
    pub(crate) mailbox: Arc<Mailbox<Message<P>>>,
    /// Its sockets that wait for their hosts to close.
    pub(crate) lingering: Arc<AtomicUsize>,
}

impl<P: Platform> ReactorHandle<P> {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self { mailbox: Mailbox::new()?, lingering: Arc::default() })
    }
}

impl<P: Platform> Clone for ReactorHandle<P> {
    fn clone(&self) -> Self {
        Self { mailbox: self.mailbox.clone(), lingering: self.lingering.clone() }
    }
}

pub(crate) enum Message<P: Platform> {
    Order(Order),
    AddDevice(DeviceId, P::Fabric),
    /// Its queues have all been released.
    RemoveDevice(DeviceId),
    /// Answered by `Opened` or `Lost`.
    OpenRdma(QueueId, RdmaQueue<P>, Failing),
    OpenTcp(QueueId, <P::Ring as Ring>::Socket, Option<Box<dyn Tls>>),
    /// The answer to `FailPair`.
    PairFailed(QueueId, <P::Fabric as Fabric>::Qp),
    /// No more receives will complete for this closed queue. Answered by `Drained`.
    Drain(QueueId),
    /// Its queue pair is destroyed, so the device holds none of its buffers.
    Release(QueueId),
    /// Answered by `Counted`: with each flow's counters, or with the sums of these stores.
    Count(u64, Option<Arc<[StoreId]>>),
    /// In nanoseconds.
    StallDeadline(u64),
    Stop,
}

/// A message that does not depend on the transport.
#[derive(Clone)]
pub(crate) enum Order {
    Complete {
        tag: Tag,
        status: Status,
        result: u64,
        data: Vec<u8>,
    },
    Connected {
        queue: QueueId,
        qid: Qid,
        entries: u16,
        sq_flow_control: bool,
    },
    Serve(QueueId, ControllerId),
    /// The answer to `WantFlow`, after any `Attach`.
    Resume(QueueId),
    /// Answered by `Closed`.
    Close(QueueId),
    /// With its keep-alive deadline, in nanoseconds.
    AddController(ControllerId, Arc<AtomicU64>),
    RemoveController(ControllerId),
    Attach(ControllerId, Arc<[(Nsid, Option<Attachment>)]>),
    LimitController(ControllerId, Option<Arc<Limiter>>),
    /// Adds a store, or changes its size or limit.
    SetStore(Arc<Store>, Geometry, Option<Arc<Limiter>>),
    /// Answered by `Retired` once its commands have ended.
    RemoveStore(StoreId),
    /// The second takes the place of the first, whose barrier is reached. Answered by `Retired`.
    ReplaceStore(StoreId, Arc<Store>),
    /// Writes that start from now on are marked there.
    Track(StoreId, Option<Arc<Changes>>),
    /// Answered by `Reached`.
    Raise {
        barrier: u64,
        store: StoreId,
        extent: Extent,
    },
    Lift(StoreId),
    /// The answer to `WantBarrier`: whether it was reached in time.
    Grant(u32, bool),
    Abort(StoreId, Arc<[ControllerId]>),
    /// Writes that waited for those of a dead queue may go on.
    Recheck(Arc<[StoreId]>),
    /// Its stall is overdue.
    GiveUp(StoreId),
    JobDone(u32, Result<(), i32>),
}

/// A flow's counters; without a controller, those of a store's flows that have gone.
pub(crate) type Count = (Option<ControllerId>, StoreId, Counters);

/// From a reactor to the control plane.
pub struct Event<P: Platform>(pub(crate) Report<P>);

pub(crate) enum Report<P: Platform> {
    Command {
        tag: Tag,
        command: Command,
        length: u32,
        data: Vec<u8>,
    },
    Failed(QueueId, Command, Status),
    Opened(QueueId),
    Lost(QueueId, Cow<'static, str>),
    Closed(QueueId),
    FailPair(QueueId, <P::Fabric as Fabric>::Qp),
    Drained(QueueId, Option<<P::Fabric as Fabric>::Qp>),
    DeviceRemoved(P::Fabric),
    Retired(Arc<Store>),
    Reached(u64, StoreId),
    /// For a fused Compare and Write. If granted, `DoneWithBarrier` follows.
    WantBarrier(JobId, StoreId, Extent),
    DoneWithBarrier(StoreId),
    FencesDown(StoreId),
    /// A queue has paused at a command for this namespace.
    WantFlow(QueueId, u32),
    /// From this reactor. `None` ends one.
    Stall(usize, StoreId, Option<Stall>),
    /// If the request has a job that has not begun, it need not.
    CancelJob(JobId),
    Job(JobId, Arc<Store>, Job),
    Inspect(Inspection),
    Counted(u64, Vec<Count>, PoolUsage),
}
