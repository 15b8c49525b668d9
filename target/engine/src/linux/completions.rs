//! A reactor's completion queues on one device, polled as if they were one.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use verbs::{CompletionQueue, WorkCompletion};

use crate::limits::LONG_POLL;

pub struct Completions {
    first: Arc<CompletionQueue>,
    /// Empty while the first is the only one, so that the usual case takes one test.
    several: Vec<Arc<CompletionQueue>>,
    /// They take turns to be polled first, so that a busy one starves no other.
    turn: usize,
}

impl Completions {
    pub fn new(first: Arc<CompletionQueue>) -> Self {
        Self { first, several: Vec::new(), turn: 0 }
    }

    /// `queue` has the descriptor of the first.
    pub fn include(&mut self, queue: &Arc<CompletionQueue>) {
        if self.several.iter().chain([&self.first]).any(|known| Arc::ptr_eq(known, queue)) {
            return;
        }
        if self.several.is_empty() {
            self.several.push(self.first.clone());
        }
        // The others may be armed already, and the reactor about to sleep.
        let _ = queue.arm();
        self.several.push(queue.clone());
    }

    /// As for [`Fabric::depth`](crate::Fabric::depth).
    pub fn depth(&self) -> u64 {
        let largest = self.several.iter().fold(self.first.entries(), |a, b| a.max(b.entries()));
        (u64::from(largest) + LONG_POLL as u64) * self.several.len().max(1) as u64
    }

    #[inline]
    pub fn poll(&mut self, into: &mut Vec<WorkCompletion>) {
        if self.several.is_empty() { self.first.poll(into) } else { self.poll_several(into) }
    }

    #[inline(never)]
    fn poll_several(&mut self, into: &mut Vec<WorkCompletion>) {
        into.clear();
        self.turn = (self.turn + 1) % self.several.len();
        let (later, sooner) = self.several.split_at(self.turn);
        sooner.iter().chain(later).for_each(|queue| queue.poll_more(into));
    }

    /// It fails only on a device that has gone, which the control plane learns by an event.
    pub fn arm(&self) {
        let _ = self.first.arm();
        self.several.iter().skip(1).for_each(|queue| drop(queue.arm()));
    }

    pub fn acknowledge(&self) {
        while self.first.acknowledge() && !self.several.is_empty() {}
    }

    pub fn descriptor(&self) -> RawFd {
        self.first.as_raw_fd()
    }
}
