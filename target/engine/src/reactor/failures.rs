//! A request has failed at its disk, or must wait to hear that its store is still in place.

use controller::io::Kind;
use nvme::Status;

use super::disk::Outcome;
use super::request::Phase;
use super::state::Core;
use crate::failure::Failure;
use crate::message::Report;
use crate::{Inspection, Medium, Platform};

impl<P: Platform> Core<P> {
    #[cold]
    pub(super) fn fail_at_disk(&mut self, r: u32, d: u32, outcome: Outcome) {
        let (request, medium) = (&mut self.requests[r], self.disks[d].medium);
        let writing = request.io.kind.writes() && request.phase != Phase::CopyRead;
        let errno = match outcome {
            Outcome::Errno(errno) => errno,
            // These describe our way to the device, and not the host's command.
            Outcome::Device(status)
                if status.code() >= Status::INTERNAL_PATH_ERROR.code()
                    || status.code() == Status::INVALID_NAMESPACE.code() =>
            {
                libc::ENODEV
            }
            // Its retry delay is not one that we advertise.
            Outcome::Device(status) => {
                let own = Status::from_field(status.code());
                return self.fail(r, d, if status.do_not_retry() { own.permanent() } else { own });
            }
            Outcome::Moved(_) if writing => libc::EIO,
            Outcome::Moved(_) => {
                // The store ends before the namespace does.
                self.disks[d].backing.set_broken();
                libc::EIO
            }
        };
        let failure = Failure::of(errno);
        let synced = (request.io.kind, request.phase) == (Kind::Write, Phase::Start)
            && request.io.fua
            && !medium.is_buffered()
            && !matches!(medium, Medium::Nvme(_));
        if !synced {
            return self.inspect(r, d, Some(errno), failure.status(writing));
        }
        // One error stands for the write and its sync, and a failed sync takes other writes with
        // it. Where the write alone may have been refused, trying it alone tells which it was.
        if matches!(failure, Failure::Medium | Failure::Unreachable) || !request.status.is_success()
        {
            return self.fail_sync(r, d);
        }
        request.phase = Phase::WriteAlone;
        let done = request.progress as u32;
        let rest = request.data.part(done, request.data.length - done);
        let offset = request.io.extent.offset + request.progress;
        self.write(r, d, rest, offset, false);
    }

    /// Answers with `status` unless the store turns out to be lost.
    pub(super) fn inspect(&mut self, r: u32, d: u32, errno: Option<i32>, status: Status) {
        let backing = &self.disks[d].backing;
        (self.requests[r].phase, self.requests[r].chunk) = (Phase::Inspect, status.field().into());
        match backing.is_anchored() {
            true => {
                let inspection = Inspection { job: self.job_id(r), volume: backing.id, errno };
                self.report(Report::Inspect(inspection));
            }
            false => self.inspected(r, d),
        }
    }

    pub(super) fn inspected(&mut self, r: u32, d: u32) {
        self.fail(r, d, Status::from_field(self.requests[r].chunk as u16));
    }

    pub(super) fn fail(&mut self, r: u32, d: u32, status: Status) {
        let lost = self.disks[d].backing.is_broken();
        let status = if lost { Status::ANA_INACCESSIBLE } else { status };
        let media = [Status::WRITE_FAULT.code(), Status::UNRECOVERED_READ_ERROR.code()];
        self.nexuses[self.requests[r].nexus].counters.media_errors +=
            u64::from(media.contains(&status.code()));
        self.leave_disk(r, d, status);
    }
}
