//! Safe, owning wrappers over rdma-sys: a [`Channel`] makes connections, and a [`Device`] makes
//! what carries their data.
//!
//! Each object keeps alive what it depends on, so they may be dropped in any order. Queue pairs
//! are made apart from connection IDs, so each can live on the thread that uses it.
#![allow(unsafe_code)]

mod call;
mod chain;
mod choices;
mod cm;
mod compat;
mod completion_group;
mod context;
mod device;
mod domain;
mod limits;
mod pair_memory;
mod provider;
mod queue_pair;
mod queues;
mod traits;

use std::io;
use std::os::fd::RawFd;
use std::ptr::NonNull;

pub use call::Call;
pub use chain::{Chain, Remote};
pub use choices::{Choice, Traits};
pub use cm::{Channel, CmEvent, CmEventKind, Id, IdKey, Peer};
pub use compat::*;
pub use completion_group::CompletionGroup;
pub use device::{Device, DeviceEvent, Region};
pub use limits::DeviceLimits;
pub use queue_pair::{Fittings, QueuePair, Receives};
pub use queues::{CompletionQueue, SharedReceiveQueue, WorkCompletion};
pub use traits::Trait;

/// For calls that return null and set `errno`.
fn made<T>(pointer: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(io::Error::last_os_error)
}

/// For calls that return an error number, or -1 and set `errno`.
#[inline]
fn check(code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(code)),
        _ => Err(io::Error::last_os_error()),
    }
}

fn set_nonblocking(fd: RawFd) -> io::Result<()> {
    // SAFETY: changes only a flag of a descriptor that the caller owns.
    check(unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK) })
}

/// A C structure with every field zero.
///
/// # Safety
/// All zeroes must be a valid `T`.
unsafe fn zeroed<T>() -> T {
    // SAFETY: the caller's promise.
    unsafe { std::mem::zeroed() }
}
