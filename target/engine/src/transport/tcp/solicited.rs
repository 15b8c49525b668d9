//! The commands of one queue whose data we have asked for, by transfer tag.

use crate::limits::TCP_STALL_NS;
use crate::path::index::RequestIndex;

const MAX_SOLICITED: usize = 32;

#[derive(Clone, Copy)]
pub struct Transfer {
    pub request: RequestIndex,
    pub received_bytes: u32,
}

pub struct Solicited {
    transfers: [Option<Transfer>; MAX_SOLICITED],
    count: usize,
    /// By which the next must be whole.
    deadline_ns: u64,
}

impl Default for Solicited {
    fn default() -> Self {
        Self { transfers: [None; MAX_SOLICITED], count: 0, deadline_ns: u64::MAX }
    }
}

impl Solicited {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn is_full(&self) -> bool {
        self.count == MAX_SOLICITED
    }

    pub fn deadline_ns(&self) -> u64 {
        self.deadline_ns
    }

    /// Returns its tag.
    pub fn add(&mut self, request: RequestIndex, now_ns: u64) -> u16 {
        let tag = self.transfers.iter().position(Option::is_none).expect("it is not full");
        self.transfers[tag] = Some(Transfer { request, received_bytes: 0 });
        self.count += 1;
        self.deadline_ns = self.deadline_ns.min(now_ns + TCP_STALL_NS);
        tag as u16
    }

    pub fn get(&mut self, tag: u16) -> Option<&mut Transfer> {
        self.transfers.get_mut(usize::from(tag))?.as_mut()
    }

    pub fn remove(&mut self, tag: u16, now_ns: u64) {
        self.transfers[usize::from(tag)] = None;
        self.count -= 1;
        self.deadline_ns = if self.is_empty() { u64::MAX } else { now_ns + TCP_STALL_NS };
    }

    pub fn requests(&self) -> impl Iterator<Item = RequestIndex> {
        self.transfers.iter().flatten().map(|transfer| transfer.request)
    }
}
