use std::collections::BTreeSet;

use simulation::volumes::run;

/// A run that stopped meeting one of these would pass without testing it.
const EVENTS: &[&str] = &[
    "a call in a pool fails",
    "a call is refused",
    "a call that was cut short has been made",
    "a call that was cut short has not been made",
    "a copy holds a write that began during its call",
    "a host is granted",
    "a host is revoked",
    "a move is called off",
    "a move is cancelled",
    "a pool is missing at a start, or is back",
    "a pool stalls",
    "a snapshot is cloned",
    "a snapshot is deleted",
    "a snapshot is taken",
    "a snapshot of several is taken",
    "a volume grows",
    "a volume is cloned",
    "a volume is confirmed",
    "a volume is deleted",
    "a volume is in use",
    "a volume is labelled",
    "a volume is made",
    "a volume is restored",
    "a volume moves",
    "an image has no room",
    "the copy of a move loses writes",
    "the power is cut",
    "the process dies between two calls",
    "the state folder is lost",
];

#[test]
fn no_promise_is_broken_and_every_mishap_is_met() {
    let mut met = BTreeSet::new();
    for seed in 0..200 {
        let tally = std::panic::catch_unwind(|| run(seed))
            .unwrap_or_else(|_| panic!("seed {seed} failed: `make soak SEEDS='1 {seed} volumes'`"));
        met.extend(tally.events.into_keys());
    }
    assert_eq!(met, EVENTS.iter().copied().collect());
}

#[test]
fn a_seed_always_gives_the_same_run() {
    (0..10).for_each(|seed| assert_eq!(run(seed), run(seed)));
}
