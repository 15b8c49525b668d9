//! A request at its disk: one operation at a time, until it is done.

use controller::io::Kind;
use nvme::Status;
use nvme::nvm::{BlockDword12, Opcode};
use nvme_sys::Passthru;
use verbs::Span;

use super::request::Phase;
use super::state::Core;
use crate::{Medium, Op, Platform, Ring};

/// How an operation ended: the bytes that it moved, an error number, or a device's status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Moved(u32),
    Errno(i32),
    Device(Status),
}

impl<P: Platform> Core<P> {
    /// Starts a request's next operation, or finishes it.
    #[inline(never)]
    pub(super) fn step(&mut self, r: u32, d: u32) {
        self.step_inline(r, d);
    }

    #[inline(always)]
    pub(super) fn step_inline(&mut self, r: u32, d: u32) {
        let request = &mut self.requests[r];
        let (done, offset) = (request.progress as u32, request.io.extent.offset + request.progress);
        let rest = || request.data.part(done, request.data.length - done);
        match (request.io.kind, self.disks[d].medium) {
            (Kind::Read, Medium::Null) => {
                request.data = self.pool.zeroes(request.data.length);
                self.leave_disk(r, d, Status::SUCCESS);
            }
            (Kind::Write, Medium::Null) => self.leave_disk(r, d, Status::SUCCESS),
            (Kind::Read, _) => {
                let rest = rest();
                self.read(r, d, rest, offset);
            }
            (Kind::Write, medium) => {
                let (rest, durable) = (rest(), request.io.fua && !medium.is_buffered());
                self.write(r, d, rest, offset, durable);
            }
            _ => self.step_rare(r, d),
        }
    }

    #[inline]
    pub(super) fn read(&mut self, r: u32, d: u32, to: Span, offset: u64) {
        match self.disks[d].medium {
            Medium::Nvme(_) => self.transfer(r, d, Opcode::READ, to, offset, false),
            _ => self.ring.push(r, d, Op::Read { to, offset }),
        }
    }

    #[inline]
    pub(super) fn write(&mut self, r: u32, d: u32, from: Span, offset: u64, durable: bool) {
        match self.disks[d].medium {
            Medium::Nvme(_) => self.transfer(r, d, Opcode::WRITE, from, offset, durable),
            _ => self.ring.push(r, d, Op::Write { from, offset, durable }),
        }
    }

    /// As much of a transfer as the device takes at once.
    pub(super) fn transfer(
        &mut self,
        r: u32,
        d: u32,
        opcode: Opcode,
        span: Span,
        offset: u64,
        fua: bool,
    ) {
        let (shift, medium) = (self.disks[d].geometry.block_shift, self.disks[d].medium);
        let Medium::Nvme(device) = medium else { unreachable!("only for passthrough") };
        let span = span.part(0, span.length.min(device.max_bytes));
        let dword = BlockDword12::new().with_nlb_0based(((span.length >> shift) - 1) as u16);
        self.requests[r].chunk = span.length;
        self.pass(r, d, opcode, offset >> shift, [dword.with_fua(fua).into(), 0], span);
    }

    /// Every command that a device gets is built here, from checked fields and its own namespace
    /// ID. No host's command is passed on as it came.
    pub(super) fn pass(
        &mut self,
        r: u32,
        d: u32,
        opcode: Opcode,
        slba: u64,
        more: [u32; 2],
        data: Span,
    ) {
        let Medium::Nvme(device) = self.disks[d].medium else {
            unreachable!("only for passthrough")
        };
        let (cdw10, cdw11, [cdw12, cdw13]) = (slba as u32, (slba >> 32) as u32, more);
        let command = Passthru {
            opcode: opcode.0,
            nsid: device.nsid,
            cdw10,
            cdw11,
            cdw12,
            cdw13,
            ..Passthru::default()
        };
        self.ring.push(r, d, Op::Nvme(command, data));
    }

    #[inline]
    pub(super) fn disk_done(&mut self, r: u32, result: i32, extra: u64) {
        let d = self.disk_of(r);
        let request = &mut self.requests[r];
        let outcome = match (result, self.disks[d].medium) {
            (..0, _) => Outcome::Errno(-result),
            (0, Medium::Nvme(_)) => Outcome::Moved(request.chunk),
            (_, Medium::Nvme(_)) => Outcome::Device(Status::from_field(result as u16)),
            _ => Outcome::Moved(result as u32),
        };
        let plain =
            matches!(request.io.kind, Kind::Read | Kind::Write) && request.phase == Phase::Start;
        if plain && outcome == Outcome::Moved(request.data.length - request.progress as u32) {
            return self.finish(r, d);
        }
        self.advance(r, d, outcome, extra);
    }

    /// The request's work is done; it may have yet to become durable.
    #[inline(always)]
    pub(super) fn finish(&mut self, r: u32, d: u32) {
        let io = self.requests[r].io;
        if io.fua {
            return self.finish_durably(r, d);
        }
        if io.kind.writes() {
            self.disks[d].backing.note_write();
        }
        self.leave_disk_inline(r, d, Status::SUCCESS);
    }
}
