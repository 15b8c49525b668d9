//! The last checks before a disk: rights, barriers, and the writes of dead queues.

use std::sync::atomic::Ordering::Relaxed;

use controller::io::Extent;
use controller::{ControllerId, QueueId, Tag, VolumeId};
use nvme::Status;

use super::request::{List, NONE, Role, State};
use super::state::{Barrier, Core};
use crate::message::Report;
use crate::{Platform, Stage};

impl<P: Platform> Core<P> {
    /// The request has its buffer and its data.
    #[inline(always)]
    pub(super) fn start(&mut self, r: u32) {
        match self.requests[r].role {
            Role::Block => self.gate_inline(r),
            _ => self.start_rare(r),
        }
    }

    #[cold]
    fn start_rare(&mut self, r: u32) {
        let request = &self.requests[r];
        match request.role {
            Role::FusedFirst => self.start_fused(r, request.partner),
            Role::FusedSecond => self.start_fused(request.partner, r),
            _ if !request.status.is_success() => self.respond(r, request.status),
            Role::Forward => self.forward(r),
            _ => {
                let (data, buffer) = (self.replies.remove(&r).unwrap_or_default(), request.data);
                let buffer = self.pool.bytes_mut(buffer);
                let (filled, rest) = buffer.split_at_mut(data.len().min(buffer.len()));
                filled.copy_from_slice(&data[..filled.len()]);
                rest.fill(0);
                self.respond(r, Status::SUCCESS);
            }
        }
    }

    fn forward(&mut self, r: u32) {
        let request = &mut self.requests[r];
        request.state = State::Forwarded;
        self.forwarded += 1;
        let data =
            if request.has_buffer { self.pool.bytes(request.data).into() } else { Vec::new() };
        let tag = Tag { queue: QueueId(self.queues[request.queue].id), slot: r };
        let (command, length) = (request.command, request.data.length);
        self.take_back(r);
        self.report(Report::Command { tag, command, length, data });
    }

    fn start_fused(&mut self, first: u32, second: u32) {
        let (a, b) = (&self.requests[first], &self.requests[second]);
        if a.needs_data || b.needs_data {
            return;
        }
        if let Some(status) = [a.status, b.status].into_iter().find(|status| !status.is_success()) {
            return self.respond(first, status);
        }
        let (volume, extent) = (self.disks[self.disk_of(first)].backing.id, a.io.extent);
        self.report(Report::WantBarrier(self.job_id(first), volume, extent));
    }

    pub(super) fn barrier_granted(&mut self, r: u32, in_time: bool) {
        self.requests[r].owns_barrier = in_time;
        if in_time { self.gate(r) } else { self.respond(r, Status::NAMESPACE_NOT_READY) }
    }

    #[inline(never)]
    pub(super) fn gate(&mut self, r: u32) {
        self.gate_inline(r);
    }

    #[inline(always)]
    pub(super) fn gate_inline(&mut self, r: u32) {
        let request = &mut self.requests[r];
        let nexus = &self.nexuses[request.nexus];
        let (d, kind) = (nexus.disk, request.io.kind);
        let disk = &mut self.disks[d];
        // Rights may have changed while it waited.
        let status = nexus.access.check(kind).err().unwrap_or(request.status);
        if status != Status::SUCCESS {
            let own = request.status;
            return self.respond(r, if own.is_success() { status } else { own });
        }
        let covered = |barrier: &Barrier| {
            !request.owns_barrier && barrier.extent.overlaps(&request.io.extent)
        };
        let mut hold = disk.barrier.as_ref().is_some_and(covered);
        if kind.writes() || request.partner != NONE {
            if self.now_ns > self.hosts[nexus.host].deadline_ns.load(Relaxed) {
                let q = request.queue;
                self.lose(q, "no Keep Alive came in time");
                return self.respond(r, Status::ABORTED_SQ_DELETION);
            }
            if disk.backing.is_fenced() {
                if disk.backing.is_broken() {
                    // The host hears of it only once the loss is recorded.
                    request.state = State::AtDisk;
                    request.class.inspect(|&class| disk.inside[class as usize] += 1);
                    return self.inspect(r, d, None, Status::ANA_INACCESSIBLE);
                }
                hold = true;
            }
        }
        if hold {
            return disk.gated.push(&mut self.requests, r);
        }
        request.state = State::AtDisk;
        request.class.inspect(|&class| disk.inside[class as usize] += 1);
        self.requests.lap(r, Stage::Waiting, self.now_ns);
        self.step_inline(r, d);
    }

    /// The disk is done with a request, for good.
    #[inline(never)]
    pub(super) fn leave_disk(&mut self, r: u32, d: u32, status: Status) {
        self.leave_disk_inline(r, d, status);
    }

    #[inline(always)]
    pub(super) fn leave_disk_inline(&mut self, r: u32, d: u32, status: Status) {
        self.requests.lap(r, Stage::Disk, self.now_ns);
        let request = &self.requests[r];
        request.class.inspect(|&class| self.disks[d].inside[class as usize] -= 1);
        if request.awaited | request.orphan | (request.partner != NONE) {
            return self.leave_disk_rare(r, d, status);
        }
        self.respond_inline(r, status);
    }

    #[cold]
    fn leave_disk_rare(&mut self, r: u32, d: u32, status: Status) {
        self.stop_awaiting(r, d);
        if std::mem::take(&mut self.requests[r].orphan) && self.disks[d].backing.unfence() {
            self.report(Report::FencesDown);
        }
        let second = self.requests[r].partner;
        if second == NONE || !status.is_success() {
            return self.respond(r, status);
        }
        // The Compare matched: the Write goes on under the same barrier.
        (self.requests[r].partner, self.requests[r].owns_barrier) = (NONE, false);
        (self.requests[second].partner, self.requests[second].owns_barrier) = (NONE, true);
        self.respond(r, status);
        self.gate(second);
    }

    pub(super) fn stop_awaiting(&mut self, r: u32, d: u32) {
        let disk = &mut self.disks[d];
        if std::mem::take(&mut self.requests[r].awaited)
            && let Some(barrier) = &mut disk.barrier
        {
            barrier.awaited -= 1;
            if barrier.awaited == 0 {
                let report = Report::Reached(barrier.id, disk.backing.id);
                self.report(report);
            }
        }
    }

    pub(super) fn raise(&mut self, id: u64, volume: VolumeId, extent: Extent) {
        let mut awaited = 0;
        if let Some(d) = self.find_disk(volume) {
            for r in self.requests.indexes() {
                let request = &self.requests[r];
                if request.state == State::AtDisk
                    && self.disk_of(r) == d
                    && request.io.extent.overlaps(&extent)
                {
                    self.requests[r].awaited = true;
                    awaited += 1;
                }
            }
            self.disks[d].barrier = Some(Barrier { id, extent, awaited });
        }
        if awaited == 0 {
            self.report(Report::Reached(id, volume));
        }
    }

    pub(super) fn lift(&mut self, volume: VolumeId) {
        let Some(d) = self.find_disk(volume) else { return };
        if self.disks[d].barrier.take().is_some_and(|barrier| barrier.awaited > 0) {
            for r in self.requests.indexes() {
                if self.requests[r].awaited && self.disk_of(r) == d {
                    self.requests[r].awaited = false;
                }
            }
        }
        self.regate(d);
    }

    pub(super) fn find_disk(&self, volume: VolumeId) -> Option<u32> {
        self.disk_ids.get(&volume).copied()
    }

    pub(super) fn regate(&mut self, d: u32) {
        let mut gated = std::mem::take(&mut self.disks[d].gated);
        while let Some(r) = gated.pop(&self.requests) {
            self.gate(r);
        }
    }

    pub(super) fn abort(&mut self, volume: VolumeId, controllers: &[ControllerId]) {
        let Some(d) = self.find_disk(volume) else { return };
        self.fail_early(Status::ABORTED_PREEMPT, |core, r| {
            let nexus = &core.nexuses[core.requests[r].nexus];
            nexus.disk == d && core.hosts[nexus.host].id.is_some_and(|id| controllers.contains(&id))
        });
    }

    /// Fails the chosen requests that have not reached a disk: those in lists now, and the rest
    /// at their next step.
    pub(super) fn fail_early(&mut self, status: Status, chosen: impl Fn(&Self, u32) -> bool) {
        for r in self.requests.indexes() {
            if matches!(self.requests[r].state, State::Waiting | State::Fetching) && chosen(self, r)
            {
                self.requests[r].status = status;
            }
        }
        let mut failed = List::default();
        self.waiting.retain(|&n| {
            let nexus = &mut self.nexuses[n];
            nexus.waiting.extract_failed(&mut self.requests, &mut failed);
            nexus.listed = !nexus.waiting.is_empty();
            nexus.listed
        });
        for d in self.disks.indexes() {
            self.disks[d].gated.extract_failed(&mut self.requests, &mut failed);
            self.disks[d].next_flush.extract_failed(&mut self.requests, &mut failed);
        }
        self.retry_at_ns = 0;
        while let Some(r) = failed.pop(&self.requests) {
            let (d, request) = (self.disk_of(r), &self.requests[r]);
            match request.state {
                State::AtDisk => self.leave_disk(r, d, request.status),
                _ => self.respond(r, request.status),
            }
        }
    }
}
