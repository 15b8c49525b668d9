//! What a queue needs of its transport.

use std::io;
use std::time::Duration;

use memory::{Confined, Span};
use nvme::{Command, Completion};

/// Linux waits as long for a command.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The most commands at once. A command's ID is below this.
pub const SLOTS: u16 = 32;
/// The start of a queue's memory, and as much before each buffer, are the link's to use.
pub const HEADROOM_BYTES: u32 = 4096;

/// How a command's data moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carriage {
    ToHost,
    InCapsule,
    /// The target asks for it.
    Fetched,
}

pub trait Link {
    /// `data` is empty for a command that has none.
    fn send(
        &mut self,
        memory: &mut Confined,
        command: Command,
        data: Span,
        carriage: Carriage,
    ) -> io::Result<()>;

    /// Waits for a command to end. Its buffer is then the caller's again.
    fn receive(&mut self, memory: &mut Confined) -> io::Result<Completion>;
}

pub fn silent() -> io::Error {
    io::Error::other(format!("no answer came in {PATIENCE:?}"))
}

pub fn stray() -> io::Error {
    io::Error::other("the target sent what no command asked for")
}
