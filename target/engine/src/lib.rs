//! The data plane: a [`Reactor`] moves blocks between hosts and stores on one thread, and a
//! [`Control`] joins the reactors to the controller's state machines.
//!
//! Both are generic over a [`Platform`], so a simulation runs the code that ships.

mod compat;
mod control;
mod fabric;
mod limiter;
pub mod limits;
mod linux;
mod mailbox;
mod message;
mod path;
mod platform;
mod reactor;
mod ring;
mod shortage;
mod stats;
mod transport;

pub use compat::*;
pub use control::Control;
pub use control::output::{Output, Snapshot, Task};
pub use fabric::{COMMAND_RECEIVE, Chore, Fabric, FabricTraits};
pub use limiter::Rate;
pub use linux::Linux;
pub use linux::closer::Closer;
pub use linux::uring::{Uring, monotonic};
pub use linux::verbs::{Verbs, VerbsPort};
pub use mailbox::Mailbox;
pub use message::{DeviceId, Event, Inspection, JobId, RdmaQueue, ReactorHandle, Stall};
pub use platform::Platform;
pub use reactor::Reactor;
pub use ring::{Done, Place, Ring, Source, Tls};
pub use shortage::{MEMORY_SHORTAGE, Shortage, THREAD_SHORTAGE};
pub use stats::{Counters, LATENCY_BUCKETS, PoolUsage, Stage};
pub use verbs::{Remote, WorkCompletion};
