//! The few verbs that a reactor uses.

use std::io;
use std::os::fd::RawFd;

use controller::QueueId;
use memory::Span;
use nvme::Command;
use verbs::{Remote, WorkCompletion};

/// In the ID of a receive that a pair has posted itself, and that holds only a command.
pub const COMMAND_RECEIVE: u64 = 1 << 62;

const NO_WINDOWS: &str = "this fabric's pairs have no windows";

/// What differs between devices.
#[derive(Clone, Copy, Debug)]
pub struct FabricTraits {
    /// Zero if each queue pair has receives of its own.
    pub shared_receives: u32,
    /// With those that the fabric adds as pairs need them.
    pub cq_entries: u32,
    pub send_with_invalidate: bool,
    /// A shared receive that a failed pair had begun to fill never completes (Soft-RoCE).
    pub loses_receives: bool,
}

/// Work that waits for a device's firmware; see
/// [`Control::delegate_chores`](crate::Control::delegate_chores).
#[non_exhaustive]
pub enum Chore<F: Fabric> {
    /// Move it to the error state, and give it to `Control::pair_failed`.
    Fail(QueueId, F::Qp),
    /// Drop it, and then call `Control::pair_destroyed`.
    Destroy(QueueId, F::Qp),
    /// Drop what a reactor had of a device that is removed.
    Close(F),
}

/// One reactor's completion queues, receive queue and registered pool on one device.
///
/// `write`, `read` and `send` gather unsignalled work, and `post` hands it to one queue pair.
pub trait Fabric: 'static {
    type Qp;

    fn traits(&self) -> FabricTraits;
    fn qp_number(qp: &Self::Qp) -> u32;
    /// Comes before any other use of a pair.
    fn adopt(&mut self, _qp: &Self::Qp) {}
    /// The most completions that `poll` can give before it has given all that are queued now.
    fn depth(&self) -> u64 {
        self.traits().cq_entries.into()
    }
    /// Replaces the contents of `into` with as many completions as its capacity holds.
    fn poll(&mut self, into: &mut Vec<WorkCompletion>);
    /// To the pair's own queue, or to the shared one.
    fn post_receives(
        &mut self,
        qp: Option<&Self::Qp>,
        receives: impl Iterator<Item = (u64, [Span; 2])>,
    ) -> io::Result<()>;
    fn write(&mut self, id: u64, from: Span, to: Remote);
    fn read(&mut self, id: u64, to: Span, from: Remote);
    fn send(&mut self, id: u64, message: [u8; 16], invalidate: Option<u32>);
    /// Asks for a completion of the work gathered last.
    fn signal(&mut self);
    fn post(&mut self, qp: &mut Self::Qp) -> io::Result<()>;
    /// Registers the next extent of the pool's spare buffers, or that one again. Returns whether
    /// work may now use it.
    fn register(&mut self, _extent: Span) -> bool {
        false
    }
    /// The shared receives that it may come to have under load.
    fn max_shared_receives(&self) -> u32 {
        self.traits().shared_receives
    }
    /// What a [`COMMAND_RECEIVE`] has brought. The fabric posts it again, before the next send.
    fn take_command(&mut self, _qp: &mut Self::Qp, _id: u64) -> Command {
        unreachable!("this fabric posts no receives of its own")
    }
    /// If not zero, the pair cannot reach the pool. Its data passes through a window of this size,
    /// by the next three calls.
    fn window_bytes(_qp: &Self::Qp) -> u32 {
        0
    }
    /// Copies data to a place in the window, and gathers its write from there.
    fn write_through(&mut self, _id: u64, _qp: &mut Self::Qp, _data: (u32, &[u8]), _to: Remote) {
        unreachable!("{NO_WINDOWS}")
    }
    fn read_through(&mut self, _id: u64, _qp: &Self::Qp, _to: Span, _from: Remote) {
        unreachable!("{NO_WINDOWS}")
    }
    fn copy_from_window(_qp: &Self::Qp, _offset: u32, _to: &mut [u8]) {
        unreachable!("{NO_WINDOWS}")
    }
    /// Not called if chores are delegated.
    fn fail(&mut self, qp: &Self::Qp);
    /// Makes the next completion wake the ring, which then calls for `acknowledge`.
    fn arm(&mut self);
    fn acknowledge(&mut self);
    fn descriptor(&self) -> RawFd;
}
