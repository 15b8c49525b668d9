//! A small host in userspace, which needs none of the kernel's NVMe modules and makes no disk appear.

mod controller;
mod link;
mod queue;
mod rdma;
mod tcp;

pub use self::controller::Controller;
pub use link::{Carriage, PATIENCE, SLOTS, stray};
pub use queue::Queue;
