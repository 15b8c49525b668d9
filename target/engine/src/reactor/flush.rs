//! Flushes. A disk has one at a time, and the next serves all who asked meanwhile.

use nvme::Status;
use nvme::nvm::Opcode;
use verbs::Span;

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
        let Some(leader) = disk.flushing.front() else { return };
        match disk.medium {
            Medium::Nvme(_) => self.pass(leader, d, Opcode::FLUSH, 0, [0; 2], Span::default()),
            _ => self.ring.push(leader, d, Op::Sync),
        }
    }

    pub(super) fn flushed(&mut self, d: u32, success: bool) {
        let backing = &self.disks[d].backing;
        if !success {
            backing.fail_flushes();
        }
        let (failed, recorded) = (backing.flush_failed(), backing.flush_failure_recorded());
        let mut covered = std::mem::take(&mut self.disks[d].flushing);
        self.start_flush(d);
        while let Some(r) = covered.pop(&self.requests) {
            if !failed {
                self.leave_disk(r, d, Status::SUCCESS);
            } else if recorded {
                self.fail_flush(r, d);
            } else {
                self.requests[r].phase = Phase::RecordFailure;
                self.run(r, d, Job::RecordFlushFailure);
            }
        }
    }

    pub(super) fn fail_flush(&mut self, r: u32, d: u32) {
        self.nexuses[self.requests[r].nexus].counters.media_errors += 1;
        self.leave_disk(r, d, Status::WRITE_FAULT.permanent());
    }
}
