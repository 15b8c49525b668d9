//! What a channel can ask of its reactor.

use controller::Geometry;
use controller::io::Extent;
use memory::{Buffers, Span};

/// The error number of an operation that no thread could be had for, and that may be made again.
/// It is above the kernel's, so no store can give it.
pub const NOT_BEGUN: i32 = 4096;

/// An operation for the ring. Spans are of the pool.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Read { to: Span, offset: u64 },
    Write { from: Span, offset: u64, durable: bool },
    Sync,
    Clear(Clear, Extent),
    Nvme(nvme_sys::Passthru, Span),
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

/// A reactor, as one request at one store sees it. The request has one operation or job at a time,
/// whose end comes to [`Channel::ended`](crate::Channel::ended).
pub trait Port {
    fn submit(&mut self, op: Op);
    fn run(&mut self, job: Job);
    fn geometry(&self) -> Geometry;
    fn buffers(&mut self) -> &mut Buffers;
}
