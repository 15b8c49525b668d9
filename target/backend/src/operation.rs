//! What a channel can ask of its reactor.

use controller::Geometry;
use controller::io::Extent;
use memory::{Buffers, Span};
use nvme::nvm::Opcode;

/// The error number of an operation that no thread could be had for, and that may be made again.
/// It is above the kernel's, so no store can give it.
pub const NOT_BEGUN: i32 = 4096;

/// An operation for the ring. Spans are of the pool.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Read {
        to: Span,
        offset: u64,
    },
    Write {
        from: Span,
        offset: u64,
        durable: bool,
    },
    Sync,
    Clear(Clear, Extent),
    /// If it has `metadata_len`, `metadata` is an offset in the pool.
    Nvme(nvme_sys::Passthru, Span),
}

impl Op {
    /// Whether it is one command to a drive that moves data, which a polled ring can take.
    #[inline(always)]
    pub fn is_plain_transfer(&self) -> bool {
        match *self {
            Self::Read { .. } => true,
            Self::Write { durable, .. } => !durable,
            Self::Nvme(command, _) => {
                matches!(Opcode(command.opcode), Opcode::READ | Opcode::WRITE)
            }
            Self::Sync | Self::Clear(..) => false,
        }
    }
}

/// A way to make a range read as zeroes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clear {
    PunchHole,
    ZeroRange,
}

/// Work for which io_uring has no operation, and so runs on another thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Discard(Extent),
    Copy {
        from: Extent,
        to: u64,
    },
    /// The state folder must know before the host does.
    RecordFlushFailure,
}

/// A reactor, as one request at one store sees it. The end of each operation or job
/// comes to [`Channel::ended`](crate::Channel::ended).
pub trait Port {
    fn submit(&mut self, op: Op);
    fn run(&mut self, job: Job);
    fn geometry(&self) -> Geometry;
    fn buffers(&mut self) -> &mut Buffers;
}

impl<P: Port> Port for &mut P {
    fn submit(&mut self, op: Op) {
        (**self).submit(op)
    }

    fn run(&mut self, job: Job) {
        (**self).run(job)
    }

    fn geometry(&self) -> Geometry {
        (**self).geometry()
    }

    fn buffers(&mut self) -> &mut Buffers {
        (**self).buffers()
    }
}
