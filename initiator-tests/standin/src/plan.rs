//! The device and what its hosts do, from the JSON in the variable `STANDIN`.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::profile::{self, Profile};

pub static PLAN: LazyLock<Plan> = LazyLock::new(|| {
    let text = std::env::var("STANDIN").unwrap_or_else(|_| fail!("STANDIN holds no plan"));
    serde_json::from_str(&text).unwrap_or_else(|error| fail!("STANDIN: {error}"))
});

pub static PROFILE: LazyLock<Profile> = LazyLock::new(|| {
    profile::named(&PLAN.profile).unwrap_or_else(|| fail!("there is no profile {}", PLAN.profile))
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub profile: String,
    /// How long it takes to make, change or destroy a queue pair.
    #[serde(default)]
    pub firmware_us: u64,
    #[serde(default)]
    pub round_trip_ns: u64,
    /// For a target that listens before its subsystem is in place.
    #[serde(default)]
    pub start_after_ms: u64,
    /// The hosts use its namespace 1.
    pub subsystem: String,
    pub hosts: u32,
    /// I/O queues of each host.
    pub queues: u16,
    /// Commands outstanding on each.
    pub depth: u16,
    pub task: Task,
    /// Written once the task is done. The target runs on. Its folder also gets a list of devices.
    pub report: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Task {
    /// Writes real payloads to blocks of 512 bytes, and reads them back. Each host tears its
    /// connections down under load this many times.
    Verify {
        teardowns: u32,
    },
    Measure(Load),
}

/// Random commands to blocks of 4096 bytes, whose payloads are not moved.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Load {
    pub bytes: u32,
    pub write_percent: u32,
    pub span_bytes: u64,
    /// After a fifth as long to warm up.
    pub milliseconds: u64,
}
