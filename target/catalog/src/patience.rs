//! How long each kind of change waits, and what it says when that was in vain.

use std::path::Path;
use std::time::Duration;

use backend::{Problem, ProblemKind};

use crate::workers::ANSWER_TIME;

/// How long to wait for what a killed target, or a closing store, may still hold.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// More time for a sync, and for a preallocation, which are slow on a healthy disk too.
pub const SYNC_TIME: Duration = Duration::from_secs(7);
pub const PREALLOCATION_TIME: Duration = Duration::from_secs(60);

/// `None` is for as long as it takes.
#[derive(Clone, Copy)]
pub struct Patience {
    pub store: Option<Duration>,
    pub folder: Option<Duration>,
    /// For another process's lock on a store.
    pub lock: Duration,
}

impl Patience {
    /// Nothing can be served without the state folder.
    pub const START: Self = Self { store: Some(ANSWER_TIME), folder: None, lock: PATIENCE };
    /// It has no other store to serve.
    pub const QUICK_START: Self = Self { store: None, ..Self::START };
    pub const RELOAD: Self =
        Self { store: Some(ANSWER_TIME), folder: Some(PATIENCE), lock: Duration::ZERO };
    pub const CONFIRM: Self = Self { store: Some(PATIENCE), ..Self::RELOAD };
    /// Nobody waits for it, so a store that is merely slow is served in the end.
    pub const RETRY: Self = Self { store: None, folder: None, lock: Duration::ZERO };

    pub fn store_and(self, more: Duration) -> Option<Duration> {
        self.store.map(|time| time + more)
    }
}

pub const STALL_CURE: &str = "check its disk, its file server or its cluster";

pub fn no_answer(path: &Path) -> Problem {
    Problem::new(ProblemKind::Missing, format!("{} does not answer", path.display()), STALL_CURE)
}

pub fn folder_stalled() -> Problem {
    let cure = "thaw its file system or check its disk, and try again";
    Problem::new(ProblemKind::Missing, "the state folder does not answer", cure)
}
