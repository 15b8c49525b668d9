//! What a run came across, to show that it tests what it should.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tally {
    pub commands: u64,
    /// How often each fault was met, and each promise put to the test.
    pub events: BTreeMap<&'static str, u64>,
}
