//! Commands that take several operations, and what follows a short or failed one.

use controller::io::{self, Extent, Kind};
use nvme::Status;
use nvme::nvm::{BlockDword12, DsmDword11, Opcode};
use verbs::Span;

use super::disk::Outcome;
use super::intake::scratch_offset;
use super::request::Phase;
use super::state::Core;
use crate::message::Report;
use crate::pool::{Class, SCRATCH_BYTES};
use crate::{Clear, Job, Medium, Op, Platform, Ring};

/// The most that one passthrough Write Zeroes covers; devices need take no more than a transfer.
const ZERO_CHUNK_BYTES: u64 = 1 << 20;

impl<P: Platform> Core<P> {
    #[inline(never)]
    pub(super) fn step_rare(&mut self, r: u32, d: u32) {
        let (request, disk) = (&self.requests[r], &self.disks[d]);
        let data = self.pool.bytes(request.data);
        let checked = match request.io.kind {
            _ if request.cursor > 0 || request.progress > 0 => Ok(()),
            Kind::DatasetManagement => io::check_dsm(&request.command, data, &disk.geometry),
            Kind::Copy => io::check_copy(&request.command, data, &disk.geometry),
            _ => Ok(()),
        };
        if let Err(status) = checked {
            return self.leave_disk(r, d, status);
        }
        let Extent { offset, bytes } = request.io.extent;
        let rest = Extent { offset: offset + request.progress, bytes: bytes - request.progress };
        match (request.io.kind, disk.medium) {
            (Kind::Compare, Medium::Null) if data.iter().any(|&byte| byte != 0) => {
                self.leave_disk(r, d, Status::COMPARE_FAILURE);
            }
            (_, Medium::Null) => self.leave_disk(r, d, Status::SUCCESS),
            (Kind::Flush, _) => self.flush(r, d),
            (Kind::Compare | Kind::Verify | Kind::WriteZeroes, _) if rest.bytes == 0 => {
                self.finish(r, d)
            }
            (Kind::Compare | Kind::Verify, _) => {
                self.read(r, d, self.scratch(r, rest.bytes), rest.offset)
            }
            (Kind::WriteZeroes, _) => self.zero(r, d, rest),
            (Kind::DatasetManagement, _) => self.deallocate(r, d),
            (Kind::Copy, _) => self.copy(r, d),
            _ => self.step_zoned(r, d),
        }
    }

    /// Up to `bytes` of the request's buffer, after its data.
    pub(super) fn scratch(&self, r: u32, bytes: u64) -> Span {
        let request = &self.requests[r];
        let start = scratch_offset(request.data.length);
        let room = (request.class.map_or(0, Class::bytes) - start).min(SCRATCH_BYTES);
        request.data.part(start, bytes.min(room.into()) as u32)
    }

    fn zero(&mut self, r: u32, d: u32, rest: Extent) {
        let (request, disk) = (&mut self.requests[r], &self.disks[d]);
        let deac = request.command.block_dword12().deac();
        match (request.phase, disk.medium) {
            (Phase::Start, Medium::Nvme(device)) if device.writes_zeroes => {
                let shift = disk.geometry.block_shift;
                request.chunk =
                    rest.bytes.min(ZERO_CHUNK_BYTES).min(device.max_bytes.into()) as u32;
                let dword =
                    BlockDword12::new().with_nlb_0based(((request.chunk >> shift) - 1) as u16);
                let more = [dword.with_deac(deac).into(), 0];
                self.pass(r, d, Opcode::WRITE_ZEROES, rest.offset >> shift, more, Span::default());
            }
            (Phase::WriteZeroes, _) | (_, Medium::Nvme(_)) => {
                request.phase = Phase::WriteZeroes;
                let zeroes = self.pool.zeroes(rest.bytes.min(u32::MAX.into()) as u32);
                self.write(r, d, zeroes, rest.offset, false);
            }
            (Phase::Start, _) if deac && disk.geometry.discard_bytes > 0 => {
                request.phase = Phase::Punch;
                self.ring.push(r, d, Op::Clear(Clear::PunchHole, rest));
            }
            _ => {
                request.phase = Phase::ZeroRange;
                self.ring.push(r, d, Op::Clear(Clear::ZeroRange, rest));
            }
        }
    }

    fn deallocate(&mut self, r: u32, d: u32) {
        let (request, disk) = (&mut self.requests[r], &self.disks[d]);
        let ranges = io::dsm_ranges(&request.command, self.pool.bytes(request.data));
        let next =
            ranges.iter().enumerate().skip(request.cursor.into()).find(|(_, range)| range.nlb != 0);
        let Some((index, range)) = next.filter(|_| disk.geometry.discard_bytes > 0) else {
            return self.finish(r, d);
        };
        request.cursor = index as u16;
        let shift = disk.geometry.block_shift;
        let extent = Extent {
            offset: range.slba.get() << shift,
            bytes: u64::from(range.nlb.get()) << shift,
        };
        match disk.medium {
            Medium::Nvme(_) => {
                request.cursor = ranges.len() as u16 - 1;
                let dword11 = u32::from(DsmDword11::new().with_ad(true));
                let (dwords, list) =
                    (u64::from(dword11) << 32 | u64::from(request.cursor), request.data);
                self.pass(r, d, Opcode::DATASET_MANAGEMENT, dwords, [0; 2], list);
            }
            Medium::Block { .. } => self.run(r, d, Job::Discard(extent)),
            _ => self.ring.push(r, d, Op::Clear(Clear::PunchHole, extent)),
        }
    }

    /// What is left of a Copy's current range, and where that goes.
    fn copy_rest(&self, r: u32, d: u32) -> Option<(Extent, u64)> {
        let (request, shift) = (&self.requests[r], self.disks[d].geometry.block_shift);
        let ranges = io::copy_ranges(&request.command, self.pool.bytes(request.data));
        let bytes = |range: &nvme::nvm::CopyRange| (u64::from(range.nlb_0based.get()) + 1) << shift;
        let (range, done) = (ranges.get(usize::from(request.cursor))?, request.progress);
        let before: u64 = ranges[..request.cursor.into()].iter().map(bytes).sum();
        let from =
            Extent { offset: (range.slba.get() << shift) + done, bytes: bytes(range) - done };
        Some((from, (request.command.slba() << shift) + before + done))
    }

    fn copy(&mut self, r: u32, d: u32) {
        let Some((from, to)) = self.copy_rest(r, d) else { return self.finish(r, d) };
        let request = &mut self.requests[r];
        match (request.phase, self.disks[d].medium) {
            _ if from.bytes == 0 => {
                (request.cursor, request.progress) = (request.cursor + 1, 0);
                self.copy(r, d);
            }
            (Phase::Start, Medium::File { .. }) => self.run(r, d, Job::Copy { from, to }),
            (Phase::CopyWrite, _) => {
                let bytes = request.chunk.into();
                self.write(r, d, self.scratch(r, bytes), to, false);
            }
            _ => {
                request.phase = Phase::CopyRead;
                self.read(r, d, self.scratch(r, from.bytes), from.offset);
            }
        }
    }

    pub(super) fn run(&mut self, r: u32, d: u32, job: Job) {
        self.report(Report::Job(self.job_id(r), self.disks[d].backing.clone(), job));
    }

    /// Takes in an operation that did not simply finish a Read or a Write.
    #[inline(never)]
    pub(super) fn advance(&mut self, r: u32, d: u32, outcome: Outcome, extra: u64) {
        let (is_file, request) =
            (matches!(self.disks[d].medium, Medium::File { .. }), &mut self.requests[r]);
        let unsupported = outcome == Outcome::Errno(libc::EOPNOTSUPP);
        match (request.io.kind, request.phase, outcome) {
            (_, Phase::Flush, _) => return self.flushed(d, outcome),
            (_, Phase::RecordFailure, _) => return self.fail_flush(r, d),
            (_, Phase::Inspect, _) => return self.inspected(r, d),
            (
                _,
                Phase::WriteAlone,
                Outcome::Moved(_) | Outcome::Errno(libc::EAGAIN | libc::EINTR),
            ) => {
                return self.fail_sync(r, d);
            }
            (_, _, Outcome::Errno(libc::EAGAIN | libc::EINTR)) => {}
            (Kind::WriteZeroes, Phase::Punch, _) if unsupported => request.phase = Phase::ZeroRange,
            (Kind::WriteZeroes, Phase::ZeroRange, _) if unsupported => {
                request.phase = Phase::WriteZeroes
            }
            (Kind::WriteZeroes, Phase::Punch | Phase::ZeroRange, Outcome::Moved(_)) => {
                request.progress = request.io.extent.bytes;
            }
            (Kind::DatasetManagement, _, Outcome::Moved(_)) => request.cursor += 1,
            (Kind::Copy, Phase::Start, Outcome::Moved(_)) => request.cursor += 1,
            // Whatever kept the file system from it, plain reads and writes have the last word.
            (Kind::Copy, Phase::Start, _) if is_file => request.phase = Phase::CopyRead,
            (Kind::ZoneSend | Kind::ZoneAppend | Kind::ZoneReceive, _, Outcome::Moved(_)) => {
                return self.zoned_done(r, d, extra);
            }
            (_, _, Outcome::Moved(bytes @ 1..)) => {
                if !self.moved(r, bytes) {
                    return self.leave_disk(r, d, Status::COMPARE_FAILURE);
                }
            }
            _ => return self.fail_at_disk(r, d, outcome),
        }
        match self.requests[r].status {
            Status::SUCCESS => self.step(r, d),
            // Its queue has closed.
            status => self.leave_disk(r, d, status),
        }
    }

    /// Returns false if the bytes differ from those of a Compare.
    fn moved(&mut self, r: u32, bytes: u32) -> bool {
        let request = &self.requests[r];
        let same = request.io.kind != Kind::Compare
            || self.pool.bytes(self.scratch(r, bytes.into()))
                == self.pool.bytes(request.data.part(request.progress as u32, bytes));
        let request = &mut self.requests[r];
        match request.phase {
            Phase::CopyRead => (request.phase, request.chunk) = (Phase::CopyWrite, bytes),
            Phase::CopyWrite => {
                (request.phase, request.progress) =
                    (Phase::CopyRead, request.progress + u64::from(bytes))
            }
            _ => request.progress += u64::from(bytes),
        }
        same
    }
}
