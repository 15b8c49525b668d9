//! The few verbs that a reactor uses.

use std::io;
use std::os::fd::RawFd;

use memory::Span;
use verbs::{Remote, WorkCompletion};

/// What differs between devices.
#[derive(Clone, Copy, Debug)]
pub struct FabricTraits {
    /// Zero if each queue pair has receives of its own.
    pub shared_receives: u32,
    pub cq_entries: u32,
    pub send_with_invalidate: bool,
    /// A shared receive that a failed pair had begun to fill never completes (Soft-RoCE).
    pub loses_receives: bool,
}

/// One reactor's completion queue, receive queue and registered pool on one device.
///
/// `write`, `read` and `send` gather unsignalled work, and `post` hands it to one queue pair.
pub trait Fabric: 'static {
    type Qp;

    fn traits(&self) -> FabricTraits;
    fn qp_number(qp: &Self::Qp) -> u32;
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
    fn fail(&mut self, qp: &Self::Qp);
    /// Makes the next completion wake the ring, which then calls for `acknowledge`.
    fn arm(&mut self);
    fn acknowledge(&mut self);
    fn descriptor(&self) -> RawFd;
}
