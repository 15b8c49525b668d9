//! A command is answered, and its slot is freed.

use controller::QueueId;

use nvme::{Completion, Status};

use super::request::{NONE, Role, State};
use super::state::Core;
use crate::limits::MAX_FAILURE_BACKLOG;
use crate::message::Report;
use crate::{Platform, Stage};

impl<P: Platform> Core<P> {
    /// Hands a request that no list, disk or transport has to its queue's transport.
    #[inline(never)]
    pub(super) fn respond(&mut self, r: u32, status: Status) {
        self.respond_inline(r, status);
    }

    #[inline(always)]
    pub(super) fn respond_inline(&mut self, r: u32, status: Status) {
        let request = &mut self.requests[r];
        (request.state, request.status) = (State::Responding, status);
        let (q, mut partner) = (request.queue, NONE);
        if status != Status::SUCCESS || request.owns_barrier {
            partner = self.wind_up(r, status);
        } else if P::COUNTING {
            self.nexuses[request.nexus].succeeded(request.io.kind, request.data.length);
        }
        self.take_back_unless_sending(r);
        if self.queues[q].closed {
            self.retire(r);
        } else {
            self.queues[q].responses.push(&mut self.requests, r);
            self.mark_dirty(q);
        }
        if partner != NONE {
            self.fail_second_half(partner);
        }
    }

    #[cold]
    fn fail_second_half(&mut self, r: u32) {
        self.requests[r].partner = NONE;
        self.respond(r, Status::ABORTED_FAILED_FUSED);
    }

    /// Gives up what a failed or fused request holds, and returns a partner that must fail too.
    #[cold]
    fn wind_up(&mut self, r: u32, status: Status) -> u32 {
        if std::mem::take(&mut self.requests[r].owns_barrier) {
            self.report(Report::DoneWithBarrier(self.disks[self.disk_of(r)].backing.id));
        }
        let request = &mut self.requests[r];
        let nexus = &mut self.nexuses[request.nexus];
        if status.is_success() {
            nexus.succeeded(request.io.kind, request.data.length);
            return NONE;
        }
        let queue = &mut self.queues[request.queue];
        nexus.counters.errors += u64::from(!queue.closed);
        request.sends_data = false;
        queue.spill_free.extend(request.spilled.take());
        let (partner, id, command) = (request.partner, QueueId(queue.id), request.command);
        if request.role == Role::Reply {
            self.replies.remove(&r);
        } else if !queue.closed && self.events.backlog() < MAX_FAILURE_BACKLOG {
            self.report(Report::Failed(id, command, status));
        }
        partner
    }

    /// The answer to a request, which the transport must now send.
    #[inline(always)]
    pub fn completion(&mut self, r: u32) -> Completion {
        let request = &self.requests[r];
        let queue = &mut self.queues[request.queue];
        queue.outstanding -= 1;
        let head = queue.head | queue.head_mask;
        Completion::new(request.result, head, queue.qid, request.command.cid, request.status)
    }

    /// Records the time of a request, if it is being timed.
    #[cold]
    pub fn stop_clock(&mut self, r: u32) {
        self.requests.lap(r, Stage::Fabric, self.now_ns);
        if std::mem::take(&mut self.requests[r].sampled) {
            let n = self.requests[r].nexus;
            self.nexuses[n].counters.sample(self.requests.timing(r).stage_ns);
        }
    }

    /// The transport no longer needs a request or its buffer.
    #[inline(never)]
    pub fn retire(&mut self, r: u32) {
        self.retire_inline(r);
    }

    #[inline(always)]
    pub fn retire_inline(&mut self, r: u32) {
        if P::COUNTING && self.requests[r].sampled {
            return self.retire_timed(r);
        }
        self.free(r);
    }

    #[cold]
    #[inline(never)]
    fn retire_timed(&mut self, r: u32) {
        self.stop_clock(r);
        self.free(r);
    }

    #[inline(always)]
    fn free(&mut self, r: u32) {
        self.take_back(r);
        let request = &self.requests[r];
        let (q, n) = (request.queue, request.nexus);
        self.requests.give(r);
        let (nexus, queue) = (&mut self.nexuses[n], &mut self.queues[q]);
        nexus.requests -= 1;
        queue.requests -= 1;
        if nexus.detached | queue.released {
            self.collect_nexus(n);
            self.collect_queue(q);
        }
    }
}
