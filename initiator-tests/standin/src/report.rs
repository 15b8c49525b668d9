//! What the stand-in tells: a broken rule at once, and what it saw at the end.

use std::fmt::Arguments;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;
use serde_json::{Value, json};

const BROKEN_RULE_STATUS: i32 = 3;

/// Ends the process with a reason.
macro_rules! fail {
    ($($reason:tt)*) => { $crate::report::end(format_args!($($reason)*)) };
}

macro_rules! require {
    ($holds:expr, $($reason:tt)*) => { if !$holds { fail!($($reason)*) } };
}

#[cold]
pub fn end(reason: Arguments) -> ! {
    eprintln!("stand-in NIC: {reason}");
    std::process::exit(BROKEN_RULE_STATUS)
}

#[derive(Default, Serialize)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self, more: impl Into<u64>) {
        self.0.fetch_add(more.into(), Relaxed);
    }

    pub fn raise_to(&self, value: impl Into<u64>) {
        self.0.fetch_max(value.into(), Relaxed);
    }
}

/// Nothing here is counted under a measured load, where reactors would contend for it.
#[derive(Default, Serialize)]
pub struct Seen {
    pub regions: Count,
    pub relaxed_regions: Count,
    pub remotely_writable_regions: Count,
    /// A region counts each time that it is registered, as it does against locked memory.
    pub most_registered_bytes: Count,
    pub thread_domains: Count,
    pub shared_receive_queues: Count,
    pub pairs: Count,
    pub pairs_in_thread_domains: Count,
    pub pairs_sharing_receives: Count,
    pub most_pairs: Count,
    pub last_wqe_events: Count,
    pub flushed_work: Count,
    pub inline_sends: Count,
    pub invalidations: Count,
    pub in_capsule_writes: Count,
    pub keyed_writes: Count,
    pub verified_reads: Count,
    pub largest_verified_bytes: Count,
    /// Commands that had no answer when their host tore the connection down.
    pub abandoned_commands: Count,
}

pub static SEEN: std::sync::LazyLock<Seen> = std::sync::LazyLock::new(Seen::default);

/// The file appears whole.
pub fn write(path: &Path, measured: Value) {
    let (draft, report) =
        (path.with_extension("draft"), json!({"seen": *SEEN, "measured": measured}));
    std::fs::write(&draft, report.to_string())
        .and_then(|()| std::fs::rename(&draft, path))
        .unwrap_or_else(|error| fail!("cannot write {}: {error}", path.display()));
}
