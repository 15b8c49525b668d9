//! A reactor's way to stores, sockets, the clock and sleep.

use std::os::fd::{BorrowedFd, RawFd};

use backend::{Op, Store};
use memory::{Memory, Span};

/// The parts that one send may gather.
pub const MAX_SEND_PARTS: usize = 64;

/// Memory for a socket to use.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Pool(Span),
    Staging(Span),
    /// Of the pool, to be sent without a copy. The number comes back with [`Source::Returned`].
    Lent(Span, u8),
}

/// What an operation was for, with the index of its request, queue or device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Disk(u32),
    Receive(u32),
    Send(u32),
    /// A queue's socket has let go of a [`Place::Lent`]. This can come after the socket is closed.
    Returned(u32),
    Device(u32),
}

/// An operation that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Done {
    pub source: Source,
    /// As the kernel gives it: a count, an NVMe status, or a negated error number. That may be
    /// [`backend::NOT_BEGUN`].
    pub result: i32,
    /// An NVMe command's result, or the number of a returned loan. For a send, nonzero if the
    /// socket has kept the [`Place::Lent`] that it started with.
    pub extra: u64,
}

/// Operations start at the next `enter`. A socket has at most one receive and one send at a time.
/// What the kernel leaves to us, of a socket that it encrypts. Neither call may block.
pub trait Tls: Send {
    /// Takes a record that is no data. Returns whether the host goes on; the error is for the operator.
    fn take_record(&mut self, socket: BorrowedFd) -> Result<bool, &'static str>;
    fn close(&self, socket: BorrowedFd);
}

pub trait Ring: 'static {
    type Socket;

    fn now_ns(&mut self) -> u64;
    fn attach(&mut self, store: u32, shared: &Store);
    fn detach(&mut self, store: u32);
    fn push(&mut self, request: u32, store: u32, op: Op);
    /// Reports [`Source::Device`] each time that the descriptor becomes readable.
    fn watch(&mut self, device: u32, fd: RawFd);
    fn unwatch(&mut self, device: u32);

    fn open_socket(&mut self, queue: u32, socket: Self::Socket, staging: &Memory);
    /// For a socket just opened.
    fn set_tls(&mut self, _queue: u32, _: Box<dyn Tls>) {}
    /// As [`Tls::take_record`]. `None` for a socket in the clear.
    fn take_record(&mut self, _queue: u32) -> Option<Result<bool, &'static str>> {
        None
    }
    /// With `whole`, the caller has no use for less than a full place. It may still get less.
    fn receive(&mut self, queue: u32, to: Place, whole: bool);
    /// Sends the first bytes of the parts, which do not end with a loan.
    fn send(&mut self, queue: u32, parts: &[Place]);
    /// Sends `farewell` if there is room, and makes the socket's operations end.
    fn shut_down(&mut self, queue: u32, farewell: &[u8]);
    /// Its operations must have ended. What it has on loan is dropped, and returns soon.
    fn close_socket(&mut self, queue: u32);

    /// Lets another thread have the processor, if one wants it.
    fn give_way(&mut self) {}
    fn has_unsubmitted(&mut self) -> bool {
        false
    }
    /// Whether the kernel has operations on stores, or gets some at the next `enter`.
    fn awaits_disks(&self) -> bool {
        false
    }
    /// How many operations are with the threads of libraries.
    fn at_libraries(&self) -> usize {
        0
    }
    /// Starts what was pushed. With a time, sleeps until then, a completion or a message.
    fn enter(&mut self, sleep_until_ns: Option<u64>);
    /// Adds as many completions as the capacity of `into` holds.
    fn reap(&mut self, into: &mut Vec<Done>);
}
