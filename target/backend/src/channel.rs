//! A store, as one reactor drives it.

use controller::io::Kind;
use memory::Portion;
use nvme::Status;

use crate::operation::Port;
use crate::work::Work;

/// Where a command stands after a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u8)]
pub enum Step {
    /// It has an operation or a job under way.
    Pending,
    /// It needs [`Channel::start`] again, unless it is given up.
    Continue,
    /// The same, but only after a while: its device is being reset.
    Hold,
    /// It is a Flush, and needs [`Channel::flush`]; one of those serves many.
    Flush,
    /// With FUA it may have yet to become durable.
    Done,
    Failed(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It says nothing against the store as a whole.
    Command(Status),
    /// The status stands unless the store turns out to be lost.
    Errno(i32, Status),
    /// The store ends before the namespace does.
    EndedEarly,
    /// A FUA write's own sync has failed, and may have taken other writes with it.
    Sync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flushed {
    Done,
    Failed,
    /// It was neither done nor refused, and needs another try after a while.
    Again,
}

/// Splitting, short transfers, fallbacks and the meaning of an error all lie behind this. No call
/// blocks or allocates.
pub trait Channel {
    /// The buffer that a command needs, with `length` bytes of data.
    fn buffer_for(&self, kind: Kind, length: u32) -> Option<Portion>;
    /// Starts its next operation. It has its buffer and its data.
    fn start(&self, work: &mut Work, port: impl Port) -> Step;
    /// `result` and `extra` are as the ring gave them; for a job, 0 or a negated error number.
    fn ended(&self, work: &mut Work, port: impl Port, result: i32, extra: u64) -> Step;
    /// Whether a FUA command that is done needs no flush.
    fn is_durable(&self, kind: Kind) -> bool;
    fn flush(&self, port: impl Port);
    fn flushed(&self, result: i32) -> Flushed;
}
