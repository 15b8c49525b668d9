//! The few operations from which [`composite`](crate::composite) builds every command.

use controller::io::{Extent, Kind};
use memory::Span;
use nvme::Status;

use crate::channel::{Fault, Flushed, Step};
use crate::operation::{Op, Port};
use crate::seal::Seal;
use crate::work::Work;

/// How an operation ended: the bytes that it moved, an error number, or a device's status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Moved(u32),
    Errno(i32),
    Device(Status),
    /// The device is out of reach for now, and may or may not have done it.
    Away,
}

/// How a write becomes durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Only by a flush afterwards.
    Flush,
    /// By a sync of the whole store within the operation. One error stands for both.
    Sync,
    /// By the device, for that write alone.
    Device,
}

const UNKNOWN: Step = Step::Failed(Fault::Command(Status::INVALID_OPCODE));

/// An operation may do less than it is asked. The defaults are those of the ring's plain ones.
pub trait Blocks {
    fn durability(&self) -> Durability;

    /// For a kind whose results do not say how much was read.
    #[inline(always)]
    fn seal(&self) -> Option<Seal> {
        None
    }

    /// A larger Read or Write goes in pieces of this size, all at once.
    #[inline(always)]
    fn piece_bytes(&self, _kind: Kind) -> u32 {
        u32::MAX
    }

    #[inline(always)]
    fn read(&self, _work: &mut Work, port: &mut impl Port, to: Span, offset: u64) {
        port.submit(Op::Read { to, offset });
    }

    #[inline(always)]
    fn write(
        &self,
        _work: &mut Work,
        port: &mut impl Port,
        from: Span,
        offset: u64,
        durable: bool,
    ) {
        port.submit(Op::Write { from, offset, durable });
    }

    /// Returns false if zeroes must be written.
    fn zero(&self, work: &mut Work, port: &mut impl Port, rest: Extent) -> bool;

    /// `extent` is the range at the work's cursor, which may be moved to the last that is covered.
    fn deallocate(&self, work: &mut Work, port: &mut impl Port, extent: Extent);

    /// Returns false if it must be read and written.
    fn copy(&self, _port: &mut impl Port, _from: Extent, _to: u64) -> bool {
        false
    }

    /// A command of the Zoned Namespace command set.
    fn start_zoned(&self, _work: &mut Work, _port: &mut impl Port) -> Step {
        UNKNOWN
    }

    fn zoned_done(&self, _work: &mut Work, _port: &mut impl Port, _result: u64) -> Step {
        UNKNOWN
    }

    #[inline(always)]
    fn outcome(&self, _work: &Work, result: i32) -> Outcome {
        if result < 0 { Outcome::Errno(-result) } else { Outcome::Moved(result as u32) }
    }

    fn sync(&self, port: &mut impl Port) {
        port.submit(Op::Sync);
    }

    fn synced(&self, result: i32) -> Flushed {
        if result < 0 { Flushed::Failed } else { Flushed::Done }
    }
}
