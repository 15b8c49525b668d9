//! The data plane: a [`Reactor`] moves blocks between hosts and disks on one thread, and a
//! [`Control`] joins the reactors to the controller's state machines.
//!
//! Both are generic over a [`Platform`], so a simulation runs the code that ships.

mod backing;
mod control;
mod fabric;
mod failure;
mod limiter;
pub mod limits;
mod mailbox;
mod message;
mod pool;
mod reactor;
mod ring;
mod stats;
pub mod storage;
mod transport;

pub use backing::{Backing, Job, Medium, Passthrough};
pub use control::{Control, Output, RdmaQueue, Snapshot, Task};
pub use fabric::{Fabric, FabricTraits, Verbs, VerbsPort};
pub use limiter::Rate;
pub use mailbox::Mailbox;
pub use message::{DeviceId, Event, Inspection, JobId, ReactorHandle};
pub use pool::Pool;
pub use reactor::Reactor;
pub use ring::{Clear, Done, Op, Place, Ring, Source, Uring, monotonic};
pub use stats::{Counters, LATENCY_BUCKETS, PoolUsage, Stage};
pub use verbs::{Memory, Remote, Span, WorkCompletion};

/// What a reactor runs on.
pub trait Platform: 'static {
    type Fabric: Fabric;
    type Ring: Ring;
    /// Off only to measure what counting costs.
    const COUNTING: bool = true;
}

/// libibverbs and io_uring.
pub struct Linux;

impl Platform for Linux {
    type Fabric = Verbs;
    type Ring = Uring;
}
