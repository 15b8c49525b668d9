//! Queues open and close.

use std::borrow::Cow;
use std::io;

use controller::QueueId;
use controller::limits::IN_CAPSULE_BYTES;
use nvme::Status;
use verbs::Memory;

use super::request::{Phase, State};
use super::state::{Core, NOBODY, Queue};
use crate::Platform;
use crate::message::Report;

impl<P: Platform> Core<P> {
    /// Takes all that a queue of up to `entries` can need, with `unsent` answers on their way.
    pub fn open_queue(&mut self, id: QueueId, entries: u16, unsent: u32) -> io::Result<u32> {
        let spill = Some(Memory::new(usize::from(entries) * IN_CAPSULE_BYTES as usize)?);
        let (reserved, nexus) = (u32::from(entries) + unsent, self.add_nexus(NOBODY, NOBODY));
        self.requests.reserve(reserved);
        let spill_free = (0..entries).rev().collect();
        let queue =
            Queue { id: id.0, entries, reserved, nexus, spill, spill_free, ..Queue::default() };
        let q = self.queues.insert(queue);
        self.dirty.reserve(self.queues.indexes().len());
        self.queue_ids.insert(id, q);
        Ok(q)
    }

    pub fn find_queue(&self, id: QueueId) -> Option<u32> {
        self.queue_ids.get(&id).copied()
    }

    /// Closes a queue for a reason that the control plane does not know yet.
    #[cold]
    pub fn lose(&mut self, q: u32, reason: impl Into<Cow<'static, str>>) {
        if !self.queues[q].closed {
            self.close(q);
            self.report(Report::Lost(QueueId(self.queues[q].id), reason.into()));
        }
    }

    /// From now on the queue submits nothing, and other writes wait for those that it has.
    pub(super) fn close(&mut self, q: u32) {
        if std::mem::replace(&mut self.queues[q].closed, true) {
            return;
        }
        self.mark_dirty(q);
        let gone = Status::ABORTED_SQ_DELETION;
        for r in self.requests.indexes() {
            let request = &mut self.requests[r];
            match request.state {
                _ if request.queue != q => {}
                State::Forwarded => {
                    self.forwarded -= 1;
                    self.respond(r, gone);
                }
                State::AtDisk => {
                    request.status = gone;
                    let flushing = matches!(
                        request.phase,
                        Phase::Flush | Phase::RecordFailure | Phase::Inspect
                    );
                    if request.io.kind.writes() && !flushing {
                        request.orphan = true;
                        self.disks[self.disk_of(r)].backing.fence();
                    }
                }
                _ => {}
            }
        }
        self.fail_early(gone, |core, r| core.requests[r].queue == q);
        if let Some(r) = self.queues[q].first_half.take() {
            self.respond(r, gone);
        }
        while let Some(r) = self.queues[q].fetches.pop(&self.requests) {
            self.fetched(r);
        }
        while let Some(r) = self.queues[q].responses.pop(&self.requests) {
            self.retire(r);
        }
    }

    /// Gives back a request of a closed queue that its transport had.
    pub fn abandon(&mut self, r: u32) {
        if self.requests[r].state == State::Fetching { self.fetched(r) } else { self.retire(r) }
    }

    /// The transport has given back all that it had of a closed queue.
    pub fn release_queue(&mut self, q: u32) {
        self.queue_ids.remove(&QueueId(self.queues[q].id));
        self.queues[q].released = true;
        self.collect_queue(q);
    }

    pub(super) fn collect_queue(&mut self, q: u32) {
        if self.queues[q].released && self.queues[q].requests == 0 {
            let queue = self.queues.remove(q);
            self.dirty.retain(|&other| other != q);
            self.requests.unreserve(queue.reserved);
            debug_assert!(self.forwarded <= self.requests.in_use());
            self.detach(queue.nexus, Status::INVALID_NAMESPACE);
        }
    }
}
