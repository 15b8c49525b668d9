//! Flushes. A disk has one at a time, and the next serves all who asked meanwhile.

use controller::io::Kind;
use nvme::Status;
use nvme::nvm::Opcode;
use verbs::Span;

use super::disk::Outcome;
use super::request::Phase;
use super::state::Core;
use crate::{Job, Medium, Op, Platform, Ring};

impl<P: Platform> Core<P> {
    pub(super) fn flush(&mut self, r: u32, d: u32) {
        self.take_back_unless_sending(r);
        self.requests[r].phase = Phase::Flush;
        // One that is under way may have begun before a write that this one must cover.
        self.disks[d].next_flush.push(&mut self.requests, r);
        if self.disks[d].flushing.is_empty() {
            self.start_flush(d);
        }
    }

    fn start_flush(&mut self, d: u32) {
        let disk = &mut self.disks[d];
        disk.flushing = std::mem::take(&mut disk.next_flush);
        self.submit_flush(d);
    }

    fn submit_flush(&mut self, d: u32) {
        let disk = &self.disks[d];
        let Some(leader) = disk.flushing.front() else { return };
        disk.backing.note_flush();
        match disk.medium {
            Medium::Nvme(_) => self.pass(leader, d, Opcode::FLUSH, 0, [0; 2], Span::default()),
            _ => self.ring.push(leader, d, Op::Sync),
        }
    }

    pub(super) fn flushed(&mut self, d: u32, outcome: Outcome) {
        // The kernel took the command back to reset the device, so it has not failed.
        if matches!(self.disks[d].medium, Medium::Nvme(_))
            && matches!(outcome, Outcome::Errno(libc::EINTR | libc::EAGAIN))
        {
            return self.submit_flush(d);
        }
        let (backing, success) = (&self.disks[d].backing, matches!(outcome, Outcome::Moved(_)));
        if !success {
            backing.fail_flushes();
        }
        let (failed, recorded) = (backing.flush_failed(), backing.flush_failure_recorded());
        let mut covered = std::mem::take(&mut self.disks[d].flushing);
        self.start_flush(d);
        while let Some(r) = covered.pop(&self.requests) {
            if success && !failed {
                self.acknowledge_durable(r, d);
            } else if success && recorded {
                self.fail_flush(r, d);
            } else {
                self.record_failure(r, d);
            }
        }
    }

    /// A direct Write has made itself durable; any other command needs a flush.
    #[inline(never)]
    pub(super) fn finish_durably(&mut self, r: u32, d: u32) {
        match self.requests[r].io.kind == Kind::Write && !self.disks[d].medium.is_buffered() {
            true => self.acknowledge_durable(r, d),
            false => self.flush(r, d),
        }
    }

    /// Data is durable only in the store that a restart would find. One look serves all that the
    /// ring had ended when this turn began.
    fn acknowledge_durable(&mut self, r: u32, d: u32) {
        let disk = &mut self.disks[d];
        if disk.seen_in_place_ns != self.now_ns && !disk.backing.is_surely_in_place() {
            return self.inspect(r, d, None, Status::SUCCESS);
        }
        disk.seen_in_place_ns = self.now_ns;
        self.leave_disk(r, d, Status::SUCCESS);
    }

    /// A FUA write's own sync has failed.
    pub(super) fn fail_sync(&mut self, r: u32, d: u32) {
        self.disks[d].backing.fail_flushes();
        self.record_failure(r, d);
    }

    fn record_failure(&mut self, r: u32, d: u32) {
        self.requests[r].phase = Phase::RecordFailure;
        self.run(r, d, Job::RecordFlushFailure);
    }

    pub(super) fn fail_flush(&mut self, r: u32, d: u32) {
        self.fail(r, d, Status::WRITE_FAULT.permanent());
    }
}
