//! A queue between threads, with a descriptor to sleep on.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use crossbeam_queue::SegQueue;
use rustix::event::{EventfdFlags, eventfd};

/// It has no bound of its own: each message stands for a request slot, a queue or a reload.
pub struct Mailbox<T> {
    queue: SegQueue<T>,
    bell: OwnedFd,
}

impl<T> Mailbox<T> {
    pub fn new() -> io::Result<Arc<Self>> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Arc::new(Self { queue: SegQueue::new(), bell }))
    }

    /// The reader may sleep on until `ring`.
    pub(crate) fn push(&self, message: T) {
        self.queue.push(message);
    }

    /// Wakes a reader that watches the descriptor for edges; the count is never read.
    pub(crate) fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        if self.queue.is_empty() { None } else { self.queue.pop() }
    }

    pub(crate) fn backlog(&self) -> usize {
        self.queue.len()
    }
}

impl<T> AsRawFd for Mailbox<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.bell.as_raw_fd()
    }
}
