//! What the control plane and the reactors say to each other.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use controller::io::Extent;
use controller::{Attachment, ControllerId, Geometry, QueueId, Tag, VolumeId};
use nvme::{Command, Nsid, Qid, Status};

use crate::limiter::Limiter;
use crate::{Backing, Counters, Fabric, Job, Mailbox, Platform, PoolUsage, RdmaQueue, Ring};

/// One opening of an RDMA device. The number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId(pub u64);

/// The request that waits for a [`Job`], or for a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobId {
    pub(crate) reactor: usize,
    pub(crate) request: u32,
}

/// A request that waits for [`storage::inspect`](crate::storage::inspect) to be called, and then
/// [`Control::job_done`](crate::Control::job_done).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Inspection {
    pub job: JobId,
    pub volume: VolumeId,
    /// With which it failed, if it did.
    pub errno: Option<i32>,
}

/// The way to one reactor.
pub struct ReactorHandle<P: Platform>(pub(crate) Arc<Mailbox<Message<P>>>);

impl<P: Platform> ReactorHandle<P> {
    pub fn new() -> std::io::Result<Self> {
        Mailbox::new().map(Self)
    }
}

impl<P: Platform> Clone for ReactorHandle<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub(crate) enum Message<P: Platform> {
    Order(Order),
    AddDevice(DeviceId, P::Fabric),
    /// Its queues have all been released.
    RemoveDevice(DeviceId),
    /// Answered by `Opened` or `Lost`.
    OpenRdma(QueueId, RdmaQueue<P>),
    OpenTcp(QueueId, <P::Ring as Ring>::Socket),
    /// No more receives will complete for this closed queue. Answered by `Drained`.
    Drain(QueueId),
    /// Its queue pair is destroyed, so the device holds none of its buffers.
    Release(QueueId),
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
    /// Answered by `Closed`.
    Close(QueueId),
    /// With its keep-alive deadline, in nanoseconds.
    AddController(ControllerId, Arc<AtomicU64>),
    RemoveController(ControllerId),
    Attach(ControllerId, Arc<[(Nsid, Option<Attachment>)]>),
    LimitController(ControllerId, Option<Arc<Limiter>>),
    /// Adds a volume, or changes its size or limit.
    SetVolume(Arc<Backing>, Geometry, Option<Arc<Limiter>>),
    /// Answered by `Retired` once its commands have ended.
    RemoveVolume(VolumeId),
    /// Answered by `Reached`.
    Raise {
        barrier: u64,
        volume: VolumeId,
        extent: Extent,
    },
    Lift(VolumeId),
    /// The answer to `WantBarrier`: whether it was reached in time.
    Grant(u32, bool),
    Abort(VolumeId, Arc<[ControllerId]>),
    /// Writes that waited for those of a dead queue may go on.
    Recheck,
    JobDone(u32, Result<(), i32>),
    /// Answered by `Counted`.
    Count(u64),
}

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
    Drained(QueueId, Option<<P::Fabric as Fabric>::Qp>),
    DeviceRemoved(P::Fabric),
    Retired(Arc<Backing>),
    Reached(u64, VolumeId),
    /// For a fused Compare and Write. If granted, `DoneWithBarrier` follows.
    WantBarrier(JobId, VolumeId, Extent),
    DoneWithBarrier(VolumeId),
    FencesDown,
    Job(JobId, Arc<Backing>, Job),
    Inspect(Inspection),
    Counted(u64, Vec<(Option<ControllerId>, VolumeId, Counters)>, PoolUsage),
}
