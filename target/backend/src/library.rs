//! A store that is reached through a library with threads of its own, and not through the ring.

use memory::Memory;

use crate::operation::Op;

/// Takes an operation's result, as the ring would give it. It may be called on any thread.
pub type Ending = Box<dyn FnOnce(i32) + Send>;

/// Once its [`Store`](crate::Store) has gone, dropping it does not block.
pub trait Library: Send + Sync {
    /// Starts an operation whose span lies in `memory`, and does not wait for its end. It allocates
    /// and locks, so it is no call for a reactor.
    fn start(&self, op: Op, memory: &Memory, ending: Ending);
}
