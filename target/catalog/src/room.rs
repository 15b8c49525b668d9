//! Sparse files against the room that their file systems have.

use std::collections::BTreeMap;
use std::path::Path;

use backend::{Room, Spec};
use config::{Diagnostic, format_size};

/// With less than this left, a file system takes no ordinary write.
pub const LEAST_FREE_BYTES: u64 = 64 << 10;
const CURE: &str = "free some space there, grow it, or have hosts discard what they do not use";

/// The room that hosts can still ask of a file system through one file.
pub struct Claim<'a> {
    path: &'a Path,
    bytes: u64,
    room: Room,
}

impl<'a> Claim<'a> {
    /// `None` if no write to the file needs new room.
    pub fn new(spec: &'a Spec, size: u64, room: Room) -> Option<Self> {
        let bytes = size.saturating_sub(room.allocated_bytes);
        (bytes > 0 && !spec.read_only).then_some(Self { path: &spec.path, bytes, room })
    }

    pub fn is_starved(&self) -> bool {
        self.room.free_bytes < LEAST_FREE_BYTES
    }
}

/// One for each file system, under the path of its first file.
fn totals<'a>(claims: impl Iterator<Item = Claim<'a>>) -> impl Iterator<Item = Claim<'a>> {
    let mut totals = BTreeMap::new();
    for claim in claims {
        let total = totals.entry(claim.room.file_system).or_insert(Claim { bytes: 0, ..claim });
        total.bytes = total.bytes.saturating_add(claim.bytes);
    }
    totals.into_values()
}

pub fn no_room(path: &Path) -> Diagnostic {
    let cause =
        format!("the storage under {} is full: writes fail for want of space", path.display());
    Diagnostic::new(cause, CURE)
}

pub fn full<'a>(claims: impl Iterator<Item = Claim<'a>>) -> Vec<Diagnostic> {
    totals(claims).filter(Claim::is_starved).map(|total| no_room(total.path)).collect()
}

pub fn overcommitted<'a>(claims: impl Iterator<Item = Claim<'a>>) -> Vec<Diagnostic> {
    let short = totals(claims).filter(|total| total.bytes > total.room.free_bytes);
    let explain = |total: Claim| {
        let cause = format!(
            "the file system of {} is overcommitted: hosts can write {} more, and {} is free",
            total.path.display(),
            format_size(total.bytes),
            format_size(total.room.free_bytes)
        );
        Diagnostic::new(cause, "watch its free bytes, or make room and set `preallocate: true`")
    };
    short.map(explain).collect()
}
