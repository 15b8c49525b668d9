use std::collections::BTreeSet;

use simulation::catalog::run;

/// A run that stopped meeting one of these would pass without testing it.
const EVENTS: &[&str] = &[
    "deleted",
    "replaced",
    "shrunk",
    "truncated and regrown",
    "a loss outlasts a restart",
    "a disk is unplugged",
    "a disk stalls",
    "a flush succeeds",
    "a store's sync fails",
    "a FUA write's own sync fails",
    "a failed sync",
    "a failed sync after a restart",
    "a failed sync under another ID",
    "a stalled sync outlasts the process",
    "a call in the state folder fails",
    "a write to the state folder is torn",
    "the state folder has no room",
    "the state folder is frozen",
    "a reload succeeds",
    "a reload fails",
    "a reload fails after creating a file",
    "a namespace returns",
    "a new namespace takes an old ID",
    "a new namespace follows one with reservations",
    "confirm succeeds",
    "confirm fails",
    "a stop meets a stalled store",
    "the process dies between two calls",
    "the process dies in a reload",
    "the power is cut",
];

#[test]
fn no_promise_is_broken_and_every_mishap_is_met() {
    let mut met = BTreeSet::new();
    for seed in 0..500 {
        let tally = std::panic::catch_unwind(|| run(seed))
            .unwrap_or_else(|_| panic!("seed {seed} failed: `make soak SEEDS='1 {seed} catalog'`"));
        met.extend(tally.events.into_keys());
    }
    assert_eq!(met, EVENTS.iter().copied().collect());
}

#[test]
fn a_seed_always_gives_the_same_run() {
    (0..10).for_each(|seed| assert_eq!(run(seed), run(seed)));
}
