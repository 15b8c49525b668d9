use engine::Rate;
use simulation::{Tally, fuzz, growth, isolation, run, shares};

#[test]
fn no_promise_is_broken_and_every_fault_is_met() {
    let tallies: Vec<Tally> = (0..500)
        .map(|seed| {
            std::panic::catch_unwind(|| run(seed))
                .unwrap_or_else(|_| panic!("seed {seed} failed: `make soak SEEDS='1 {seed}'`"))
        })
        .collect();
    // Full disk, media errors, miscompare, failed fused, conflict, preempted, read-only, digest,
    // a command on a queue that failed to authenticate again, and one on a stalled store.
    for status in [0x81, 0x280, 0x281, 0x285, 0x09, 0x83, 0x1b, 0x20, 0x22, 0x191, 0x300] {
        assert!(
            tallies.iter().any(|tally| tally.statuses.contains_key(&status)),
            "no run met status {status:#x}"
        );
    }
    let sums = [
        |t: &Tally| t.fused,
        |t: &Tally| t.reservations,
        |t: &Tally| t.disconnects,
        |t: &Tally| t.power_cuts,
        |t: &Tally| t.resets,
    ];
    assert!(sums.iter().all(|part| tallies.iter().map(part).sum::<u64>() > 100));
}

#[test]
fn a_seed_always_gives_the_same_run() {
    (0..10).for_each(|seed| assert_eq!(run(seed), run(seed)));
}

#[test]
fn stalled_stores_and_bad_hosts_hold_no_healthy_host_up() {
    let waits = (0..60).map(|seed| {
        std::panic::catch_unwind(|| isolation::run(seed)).unwrap_or_else(|_| panic!("seed {seed}"))
    });
    // Some must have needed a spare buffer, or the pool was never in danger.
    assert!(waits.filter(|wait| !wait.is_zero()).count() > 10);
}

#[test]
fn shared_receives_grow_to_what_hosts_send_at_once_and_no_further() {
    assert_eq!(growth::receives_after(16), u64::from(growth::FIRST_RECEIVES));
    let (grown, burst) = (growth::receives_after(60), 60 * u64::from(growth::QUEUES));
    assert!((burst..burst * 3 / 2).contains(&grown), "{grown} receives for bursts of {burst}");
}

fn iops(limit: u64) -> Rate {
    Rate { iops: Some(limit), bytes_per_second: None }
}

#[track_caller]
fn assert_near(count: u64, limit: u64) {
    assert!(count.abs_diff(limit) * 20 <= limit, "{count} is not within 5% of {limit}");
}

#[test]
fn limits_hold_within_five_percent_across_reactors() {
    assert_near(shares(&[32, 32], iops(10_000), Rate::default()).iter().sum(), 10_000);
    assert_near(
        shares(&[32], Rate { iops: None, bytes_per_second: Some(4096 * 3000) }, Rate::default())[0],
        3000,
    );
    let counts = shares(&[32, 32], iops(10_000), iops(1000));
    assert_near(counts[0], 1000);
    assert_near(counts[1], 9000);
}

#[test]
fn a_deep_host_cannot_starve_a_shallow_one() {
    // Under a limit they take turns, and the deep host has two reactors' turns.
    let limited = shares(&[128, 1], iops(9000), Rate::default());
    assert_near(limited[1], 3000);
    // Without one, it waits behind no more than the deep host's share of buffers: 24 here.
    let free = shares(&[128, 1], Rate::default(), Rate::default());
    assert!(free[1] >= 50_000 / 30, "{free:?}");
}

#[test]
fn every_parser_survives_mutated_input() {
    let mut rng = fastrand::Rng::with_seed(1);
    for parser in fuzz::PARSERS {
        for seed in (parser.seeds)() {
            for round in 0..150 {
                let mut input = seed.clone();
                for _ in 0..round % 5 {
                    let reach = if rng.bool() { 160 } else { usize::MAX };
                    let at = rng.usize(..input.len().min(reach));
                    input[at] = [rng.u8(..), 0, 0xff, input[at] ^ 1][rng.usize(..4)];
                }
                let outcome = std::panic::catch_unwind(|| (parser.run)(&input));
                assert!(outcome.is_ok(), "{} failed on {input:?}", parser.name);
            }
        }
    }
}
