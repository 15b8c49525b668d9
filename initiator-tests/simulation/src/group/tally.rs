//! What a run came across, to show that it tests what it should.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tally {
    /// The hosts' reads and writes that succeeded.
    pub commands: u64,
    /// How often each fault was met, and each promise put to the test.
    pub events: BTreeMap<&'static str, u64>,
    /// For each trial, the longest that hosts had to wait.
    pub waits: BTreeMap<&'static str, Duration>,
}
