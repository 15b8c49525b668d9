//! The entries of a pair's send queue, and its allowance of RDMA READs.

use nvme::{Command, SglKind};
use verbs::{Remote, WorkCompletion};
use zerocopy::transmute;

use crate::fabric::Fabric;
use crate::limits::MAX_UNSIGNALLED;
use crate::path::index::{Position, QueueIndex};
use crate::path::queue::Queue;
use crate::path::request::Request;

/// In a work ID, with the queue and its count of work; a receive's ID is its buffer.
const SEND_QUEUE: u64 = 1 << 63;

/// The queue whose work has ended; `None` for a receive.
#[inline(always)]
pub fn sender(completion: &WorkCompletion) -> Option<QueueIndex> {
    let id = completion.id();
    (id & SEND_QUEUE != 0).then(|| QueueIndex::new(((id & !SEND_QUEUE) >> 32) as u32))
}

/// How much work its queue had posted, with this.
#[inline(always)]
pub fn count_of(completion: &WorkCompletion) -> u32 {
    completion.id() as u32
}

pub struct Sends {
    pub queue: QueueIndex,
    /// The high half of its work's IDs.
    id: u64,
    entries: u32,
    /// Counts of work, which wrap.
    posted: u32,
    signalled: u32,
    max_unsignalled: u32,
    completed: u32,
    pub reads_allowed: u32,
}

impl Sends {
    pub fn new(queue: QueueIndex, entries: u32, reads_allowed: u32) -> Self {
        let id = SEND_QUEUE | u64::from(queue.number()) << 32;
        let max_unsignalled = MAX_UNSIGNALLED.min(entries / 2);
        Self {
            queue,
            id,
            entries,
            posted: 0,
            signalled: 0,
            max_unsignalled,
            completed: 0,
            reads_allowed,
        }
    }

    #[inline(always)]
    pub fn posted(&self) -> u32 {
        self.posted
    }

    #[inline(always)]
    pub fn room(&self) -> u32 {
        self.entries - self.posted.wrapping_sub(self.completed)
    }

    /// The count at which no answer, of up to two entries, has room, or a signal is due.
    #[inline(always)]
    pub fn end_of_run(&self) -> u32 {
        let to_signal = self.max_unsignalled - self.posted.wrapping_sub(self.signalled);
        self.posted.wrapping_add(to_signal.min(self.room().saturating_sub(1)))
    }

    #[inline(always)]
    pub fn is_before(&self, end: u32) -> bool {
        (self.posted.wrapping_sub(end) as i32) < 0
    }

    /// Returns the ID of the last.
    #[inline(always)]
    pub fn take(&mut self, count: u32) -> u64 {
        self.posted = self.posted.wrapping_add(count);
        self.id | u64::from(self.posted)
    }

    /// Unsignalled work keeps its entries until later work completes.
    #[inline(always)]
    pub fn is_filling(&self) -> bool {
        self.posted.wrapping_sub(self.signalled) >= self.max_unsignalled
    }

    #[inline(always)]
    pub fn signal(&mut self, fabric: &mut impl Fabric) {
        fabric.signal();
        self.signalled = self.posted;
    }

    /// All work up to this count has succeeded.
    #[inline(always)]
    pub fn complete(&mut self, count: u32) {
        self.completed = count;
    }

    /// Whether the work up to this count has.
    #[inline(always)]
    pub fn has_completed(&self, end: u32) -> bool {
        self.completed.wrapping_sub(end) as i32 >= 0
    }
}

/// Gathers a request's answer, as the work with this ID.
#[inline(always)]
pub fn answer(
    fabric: &mut impl Fabric,
    (queue, request): (&mut Queue, &Request),
    id: u64,
    invalidates: bool,
) {
    let (completion, sgl) = (queue.complete(request), &request.work.command.sgl);
    let invalidate = sgl.kind == SglKind::KEYED_INVALIDATE && invalidates;
    fabric.send(id, transmute!(completion), invalidate.then(|| sgl.key()));
}

/// The host's buffer, from `skip` bytes in.
#[inline(always)]
pub fn remote(command: &Command, skip: u32) -> Remote {
    Remote { address: command.sgl.address.get().wrapping_add(skip.into()), key: command.sgl.key() }
}
