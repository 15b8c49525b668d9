//! Builds every command from a kind's [`Blocks`], and decides what follows a short or failed one.

use controller::io::{self, Extent, Kind};
use memory::{Portion, Span};
use nvme::Status;
use nvme::nvm::CopyRange;

use crate::blocks::{Blocks, Durability, Outcome};
use crate::channel::{Channel, Fault, Flushed, Step};
use crate::failure::Failure;
use crate::operation::{NOT_BEGUN, Port};
use crate::pieces::{self, MAX_PIECES, Pieces};
use crate::work::{Phase, Work, usual_buffer};

#[derive(Clone, Copy)]
pub struct Composite<B>(pub B);

impl<B: Blocks> Channel for Composite<B> {
    #[inline(always)]
    fn buffer_for(&self, kind: Kind, length: u32) -> Option<Portion> {
        usual_buffer(kind, length)
    }

    #[inline(always)]
    fn start(&self, work: &mut Work, mut port: impl Port) -> Step {
        // Later on, a part of the buffer has been filled.
        if let Some(seal) =
            self.0.seal().filter(|_| work.io.kind == Kind::Read && work.progress == 0)
        {
            seal.set(work, &mut port);
        }
        match work.io.kind {
            kind @ (Kind::Read | Kind::Write) if work.data.length > self.0.piece_bytes(kind) => {
                self.start_large(work, port)
            }
            Kind::Read => self.0.read(work, &mut port, work.rest_of_blocks(), work.rest().offset),
            Kind::Write => self.write(work, &mut port, work.rest_of_blocks(), work.rest().offset),
            _ => return self.start_other(work, port),
        }
        Step::Pending
    }

    #[inline(always)]
    fn ended(&self, work: &mut Work, mut port: impl Port, result: i32, extra: u64) -> Step {
        let Some(seal) = self.0.seal() else { return self.take_in(work, port, result, extra) };
        match self.take_in(work, &mut port, result, extra) {
            Step::Done if work.io.kind == Kind::Read && seal.is_intact(work, &mut port) => {
                Step::Failed(Fault::EndedEarly)
            }
            step => step,
        }
    }

    #[inline(always)]
    fn is_durable(&self, kind: Kind) -> bool {
        kind == Kind::Write && self.0.durability() != Durability::Flush
    }

    fn flush(&self, mut port: impl Port) {
        self.0.sync(&mut port);
    }

    fn flushed(&self, result: i32) -> Flushed {
        if result == -NOT_BEGUN { Flushed::Again } else { self.0.synced(result) }
    }
}

/// Checks every range of a list before the first is touched, so that a bad one changes nothing.
pub fn check_ranges(work: &Work, port: &mut impl Port) -> Result<(), Status> {
    let check = match work.io.kind {
        _ if work.cursor > 0 || work.progress > 0 => return Ok(()),
        Kind::DatasetManagement => io::check_dsm,
        Kind::Copy => io::check_copy,
        _ => return Ok(()),
    };
    let geometry = port.geometry();
    check(&work.command, &port.buffers().bytes(work.data), &geometry)
}

impl<B: Blocks> Composite<B> {
    #[inline(always)]
    fn take_in(&self, work: &mut Work, port: impl Port, result: i32, extra: u64) -> Step {
        if self.0.piece_bytes(Kind::Read) < u32::MAX && work.phase == Phase::Pieces {
            return self.piece_ended(work, port, result);
        }
        let outcome = self.0.outcome(work, result);
        let transfers = matches!(work.io.kind, Kind::Read | Kind::Write) && !work.doubts_sync();
        if transfers && outcome == Outcome::Moved(work.rest_of_blocks().length) {
            return Step::Done;
        }
        self.advance(work, port, outcome, extra)
    }

    #[inline(always)]
    fn write(&self, work: &mut Work, port: &mut impl Port, from: Span, offset: u64) {
        let durable = work.io.fua && self.is_durable(Kind::Write) && !work.doubts_sync();
        self.0.write(work, port, from, offset, durable);
    }

    #[inline(never)]
    fn start_large(&self, work: &mut Work, mut port: impl Port) {
        let (all, offset) = (work.rest_of_blocks(), work.rest().offset);
        let mut piece_bytes = self.0.piece_bytes(work.io.kind);
        let count = all.length.div_ceil(piece_bytes);
        let at_once = work.phase == Phase::Start && work.progress == 0 && count <= MAX_PIECES;
        piece_bytes = if at_once { piece_bytes } else { all.length };
        for start in (0..all.length).step_by(piece_bytes as usize) {
            let piece = all.part(start, piece_bytes.min(all.length - start));
            match work.io.kind {
                Kind::Read => self.0.read(work, &mut port, piece, offset + u64::from(start)),
                _ => self.write(work, &mut port, piece, offset + u64::from(start)),
            }
        }
        if at_once {
            // Where results give no count, each stands for a whole piece.
            work.chunk = piece_bytes;
            pieces::begin(work, count);
        }
    }

    #[inline(never)]
    fn piece_ended(&self, work: &mut Work, port: impl Port, result: i32) -> Step {
        match pieces::take_in(work, result, |work, result| self.0.outcome(work, result)) {
            Pieces::UnderWay => Step::Pending,
            Pieces::Done => Step::Done,
            Pieces::Short => Step::Continue,
            Pieces::Failed(worst) => self.advance(work, port, self.0.outcome(work, worst), 0),
        }
    }

    #[inline(never)]
    fn start_other(&self, work: &mut Work, mut port: impl Port) -> Step {
        if let Err(status) = check_ranges(work, &mut port) {
            return Step::Failed(Fault::Command(status));
        }
        let (port, rest) = (&mut port, work.rest());
        match work.io.kind {
            Kind::Flush => return Step::Flush,
            Kind::Compare | Kind::Verify | Kind::WriteZeroes if rest.bytes == 0 => {
                return Step::Done;
            }
            Kind::Compare | Kind::Verify => {
                self.0.read(work, port, work.scratch(rest.bytes), rest.offset)
            }
            Kind::WriteZeroes => self.zero(work, port, rest),
            Kind::DatasetManagement => return self.deallocate(work, port),
            Kind::Copy => return self.copy(work, port),
            _ => return self.0.start_zoned(work, port),
        }
        Step::Pending
    }

    fn zero(&self, work: &mut Work, port: &mut impl Port, rest: Extent) {
        if work.phase == Phase::WriteZeroes || !self.0.zero(work, port, rest) {
            work.phase = Phase::WriteZeroes;
            let zeroes = port.buffers().zeroes(rest.bytes.min(u32::MAX.into()) as u32);
            self.0.write(work, port, zeroes, rest.offset, false);
        }
    }

    fn deallocate(&self, work: &mut Work, port: &mut impl Port) -> Step {
        let (geometry, list) = (port.geometry(), port.buffers().bytes(work.data));
        let ranges = (0..).zip(io::dsm_ranges(&work.command, &list)).skip(work.cursor.into());
        let mut ranges = ranges.filter(|(_, range)| range.nlb != 0 && geometry.discard_bytes > 0);
        let Some((cursor, range)) = ranges.next() else { return Step::Done };
        let extent = Extent {
            offset: range.slba.get() << geometry.block_shift,
            bytes: u64::from(range.nlb.get()) << geometry.block_shift,
        };
        drop(list);
        work.cursor = cursor;
        self.0.deallocate(work, port, extent);
        Step::Pending
    }

    fn copy(&self, work: &mut Work, port: &mut impl Port) -> Step {
        let Some((from, to)) = rest_of_copy(work, port) else { return Step::Done };
        match work.phase {
            _ if from.bytes == 0 => {
                (work.cursor, work.progress) = (work.cursor + 1, 0);
                return self.copy(work, port);
            }
            Phase::Start if self.0.copy(port, from, to) => {}
            Phase::CopyWrite => {
                self.0.write(work, port, work.scratch(work.chunk.into()), to, false)
            }
            _ => {
                work.phase = Phase::CopyRead;
                self.0.read(work, port, work.scratch(from.bytes), from.offset);
            }
        }
        Step::Pending
    }

    /// Takes in an operation that did not simply finish a Read or a Write.
    #[inline(never)]
    fn advance(&self, work: &mut Work, mut port: impl Port, outcome: Outcome, extra: u64) -> Step {
        let unsupported = outcome == Outcome::Errno(libc::EOPNOTSUPP);
        let again = matches!(outcome, Outcome::Errno(libc::EAGAIN | libc::EINTR));
        match (work.io.kind, work.phase, outcome) {
            (_, _, Outcome::Errno(NOT_BEGUN)) => {}
            (kind, _, Outcome::Away) => {
                if kind == Kind::DatasetManagement {
                    work.cursor = 0;
                }
                return Step::Hold;
            }
            (_, Phase::WriteAlone, Outcome::Moved(_)) => return Step::Failed(Fault::Sync),
            (_, Phase::WriteAlone, _) if again => return Step::Failed(Fault::Sync),
            _ if again => {}
            (Kind::WriteZeroes, Phase::Punch, _) if unsupported => work.phase = Phase::ZeroRange,
            (Kind::WriteZeroes, Phase::ZeroRange, _) if unsupported => {
                work.phase = Phase::WriteZeroes
            }
            (Kind::WriteZeroes, Phase::Punch | Phase::ZeroRange, Outcome::Moved(_)) => {
                work.progress = work.io.extent.bytes;
            }
            (Kind::DatasetManagement, _, Outcome::Moved(_)) => work.cursor += 1,
            (Kind::Copy, Phase::Start, Outcome::Moved(_)) => work.cursor += 1,
            // Whatever kept the store from it, plain reads and writes have the last word.
            (Kind::Copy, Phase::Start, _) => work.phase = Phase::CopyRead,
            (Kind::ZoneSend | Kind::ZoneAppend | Kind::ZoneReceive, _, Outcome::Moved(_)) => {
                return self.0.zoned_done(work, &mut port, extra);
            }
            (_, _, Outcome::Moved(bytes @ 1..)) => return moved(work, &mut port, bytes),
            _ => return self.fail(work, outcome),
        }
        Step::Continue
    }

    #[cold]
    fn fail(&self, work: &mut Work, outcome: Outcome) -> Step {
        let writing = work.io.kind.writes() && work.phase != Phase::CopyRead;
        let errno = match outcome {
            Outcome::Errno(errno) => errno,
            Outcome::Device(status) => return Step::Failed(Fault::Command(status)),
            Outcome::Away => unreachable!("it is held"),
            Outcome::Moved(_) if writing => libc::EIO,
            Outcome::Moved(_) => return Step::Failed(Fault::EndedEarly),
        };
        let synced = (work.io.kind, work.io.fua, work.doubts_sync()) == (Kind::Write, true, false)
            && self.0.durability() == Durability::Sync;
        match Failure::of(errno) {
            failure if !synced => Step::Failed(Fault::Errno(errno, failure.status(writing))),
            Failure::Medium | Failure::Unreachable => Step::Failed(Fault::Sync),
            // The write alone may have been refused. Trying it alone tells which it was.
            _ => {
                work.phase = Phase::WriteAlone;
                Step::Continue
            }
        }
    }
}

/// What is left of a Copy's current range, and where that goes.
fn rest_of_copy(work: &Work, port: &mut impl Port) -> Option<(Extent, u64)> {
    let (shift, list) = (port.geometry().block_shift, port.buffers().bytes(work.data));
    let ranges = io::copy_ranges(&work.command, &list);
    let bytes = |range: &CopyRange| (u64::from(range.nlb_0based.get()) + 1) << shift;
    let (range, done) = (ranges.get(usize::from(work.cursor))?, work.progress);
    let before: u64 = ranges[..work.cursor.into()].iter().map(bytes).sum();
    let from = Extent { offset: (range.slba.get() << shift) + done, bytes: bytes(range) - done };
    Some((from, (work.command.slba() << shift) + before + done))
}

fn moved(work: &mut Work, port: &mut impl Port, bytes: u32) -> Step {
    if work.io.kind == Kind::Compare {
        let (found, expected) = (work.scratch(bytes.into()), work.rest_of_blocks().part(0, bytes));
        let buffers = port.buffers();
        if *buffers.bytes(found) != *buffers.bytes(expected) {
            return Step::Failed(Fault::Command(Status::COMPARE_FAILURE));
        }
    }
    match work.phase {
        Phase::CopyRead => (work.phase, work.chunk) = (Phase::CopyWrite, bytes),
        Phase::CopyWrite => {
            (work.phase, work.progress) = (Phase::CopyRead, work.progress + u64::from(bytes))
        }
        _ => work.progress += u64::from(bytes),
    }
    Step::Continue
}
