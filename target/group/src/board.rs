//! The keys that a group shares, as one client of the cluster reaches them.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use uuid::Uuid;

/// Made whole or not at all, and only if each expected value is there. An empty one is absent.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Change {
    pub expect: Vec<(String, Vec<u8>)>,
    pub set: Vec<(String, Vec<u8>)>,
    pub remove: Vec<String>,
}

/// Any call may block for ever. A change that fails may have been made, but is not made later.
pub trait Board: Send + Sync {
    /// By which this client is fenced.
    fn address(&self) -> String;
    fn read(&self, prefix: &str) -> io::Result<BTreeMap<String, Vec<u8>>>;
    /// Returns whether it was made.
    fn change(&self, change: &Change) -> io::Result<bool>;
    /// As [`change`](Self::change). If it is made, this client's stores work until `lease` after the
    /// start of the call.
    fn renew(&self, change: &Change, lease: Duration) -> io::Result<bool>;
    /// Has the others look soon. It waits for none.
    fn notify(&self);
    /// From its end on, nothing that this client has touched takes a write of that one.
    fn fence(&self, address: &str) -> io::Result<()>;
    /// The same, for all that others have fenced so far.
    fn learn_fences(&self) -> io::Result<()>;
    /// Whether a call has found this client fenced. It does not block.
    fn is_expelled(&self) -> bool;
}

/// What a namespace's owner leaves for the next. Only the owner writes it, and fencing keeps out
/// one that has been deposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Note {
    /// What it was last served from.
    Store,
    Reservations,
    /// Why it waits for `confirm`.
    Loss,
}

impl Note {
    fn key(self, uuid: Uuid) -> String {
        match self {
            Self::Store => format!("note/{uuid}/store"),
            Self::Reservations => format!("note/{uuid}/reservations"),
            Self::Loss => format!("note/{uuid}/loss"),
        }
    }

    pub fn read(self, board: &dyn Board, uuid: Uuid) -> io::Result<Option<Vec<u8>>> {
        let key = self.key(uuid);
        Ok(board.read(&key)?.remove(&key))
    }

    /// `None` removes it.
    pub fn write(self, board: &dyn Board, uuid: Uuid, bytes: Option<Vec<u8>>) -> io::Result<()> {
        let mut change = Change::default();
        match bytes {
            Some(bytes) => change.set.push((self.key(uuid), bytes)),
            None => change.remove.push(self.key(uuid)),
        }
        board.change(&change).map(drop)
    }
}
