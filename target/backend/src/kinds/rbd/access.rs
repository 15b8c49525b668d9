//! An open image, as the threads of reactors reach it.

use std::io;
use std::sync::{Arc, RwLock};

use ceph::{Image, Pool, Transfer};
use memory::Memory;

use super::lease::Lease;
use super::session::Session;
use crate::library::{Ending, Library};
use crate::operation::Op;

pub struct Held {
    pub image: Image,
    pub pool: Arc<Pool>,
    pub session: Arc<Session>,
}

/// Once it is closed it holds nothing of Ceph, so a reactor may have the last reference.
pub struct Access {
    held: RwLock<Option<Held>>,
    pub lease: Arc<Lease>,
    pub writable: bool,
}

impl Access {
    pub fn new(held: Held, writable: bool) -> Self {
        Self { lease: held.session.lease.clone(), held: Some(held).into(), writable }
    }

    /// `None` if it is closed.
    pub fn with<T>(&self, work: impl FnOnce(&Held) -> T) -> Option<T> {
        self.held.read().expect("a panic ends the process").as_ref().map(work)
    }

    /// Waits for what is under way, and releases the lock.
    pub fn close(&self) {
        let held = self.held.write().expect("a panic ends the process").take();
        drop(held);
    }
}

impl Library for Access {
    fn start(&self, op: Op, memory: &Memory, ending: Ending) {
        let (transfer, offset, written) = match op {
            Op::Read { to, offset } => (Transfer::Read(to), offset, None),
            _ if !self.writable => return ending(-libc::EROFS),
            Op::Write { from, offset, .. } => (Transfer::Write(from), offset, Some(from.length)),
            Op::Clear(_, extent) => (Transfer::Zero(extent.bytes as u32), extent.offset, Some(0)),
            Op::Sync | Op::Nvme(..) => unreachable!("its channel asks for neither"),
        };
        let held = self.held.read().expect("a panic ends the process");
        let Some(held) = held.as_ref().filter(|_| self.lease.is_valid()) else {
            return ending(-libc::ENOTCONN);
        };
        let lease = self.lease.clone();
        transfer.start(&held.image, offset, memory, move |result: io::Result<u64>| {
            result.as_ref().err().inspect(|error| lease.note_error(error));
            ending(match result {
                _ if !lease.is_valid() => -libc::ENOTCONN,
                Ok(read) => written.unwrap_or(read as u32) as i32,
                Err(error) => -error.raw_os_error().unwrap_or(libc::EIO),
            });
        });
    }
}
