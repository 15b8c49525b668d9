use std::collections::BTreeSet;

use simulation::group::run;

/// A run that stopped meeting one of these would pass without testing it.
const EVENTS: &[&str] = &[
    "a call waits for another member's",
    "a drain",
    "a failover beside a target without monitors",
    "a failover from a frozen target",
    "a failover from a killed target",
    "a failover from a target that is cut off",
    "a handover from a target that stops",
    "a machine boots",
    "a machine is cut off",
    "a machine loses the monitors",
    "a namesake is refused",
    "a new configuration succeeds a dead group",
    "a newcomer that differs is refused",
    "a notification is lost",
    "a rival is refused",
    "a rival succeeds a dead group",
    "a target freezes",
    "a target is killed",
    "a target is ousted, and begins anew",
    "a target leaves",
    "a target restarts",
    "a volume gets a new image",
    "a volume is deleted",
    "a volume is made",
    "a watch breaks",
    "a wild clock keeps a lease past its fence",
    "a write outlives its process",
    "an OSD refuses a fenced client",
    "an order fails",
    "an outage ends",
    "an outage of writes ends",
    "an owner inherits a reservation",
    "calls fail",
    "changes are refused",
    "the cluster is slow",
    "the configuration changes",
    "the monitors are out of reach",
];

#[test]
fn no_promise_is_broken_and_every_mishap_is_met() {
    let mut met = BTreeSet::new();
    for seed in 0..120 {
        let tally = std::panic::catch_unwind(|| run(seed))
            .unwrap_or_else(|_| panic!("seed {seed} failed: `make soak SEEDS='1 {seed} group'`"));
        met.extend(tally.events.into_keys());
    }
    assert_eq!(met, EVENTS.iter().copied().collect());
}

#[test]
fn a_seed_always_gives_the_same_run() {
    (0..5).for_each(|seed| assert_eq!(run(seed), run(seed)));
}
