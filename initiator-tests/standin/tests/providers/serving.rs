//! The program serves hosts on each provider.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::run::serve;
use crate::trial;

// What the program must use of a device. It must use nothing else.
const SHARED: u8 = 1;
const LAST_WQE: u8 = 1 << 1;
const INLINE: u8 = 1 << 2;
const INVALIDATE: u8 = 1 << 3;
const THREAD_DOMAINS: u8 = 1 << 4;
const WINDOWS: u8 = 1 << 5;
const USUAL: u8 = SHARED | LAST_WQE | INLINE | INVALIDATE;
const IWARP: u8 = WINDOWS | INLINE | INVALIDATE;

/// Each with the count that shows its use.
const FEATURES: [(u8, &str); 6] = [
    (SHARED, "pairs_sharing_receives"),
    (LAST_WQE, "last_wqe_events"),
    (INLINE, "inline_sends"),
    (INVALIDATE, "invalidations"),
    (THREAD_DOMAINS, "pairs_in_thread_domains"),
    (WINDOWS, "remotely_writable_regions"),
];

const PROFILES: [(&str, u8); 21] = [
    ("mlx5-roce", USUAL | THREAD_DOMAINS),
    ("mlx5-ib", USUAL | THREAD_DOMAINS),
    ("mlx4-roce", USUAL),
    ("mlx4-ib", USUAL & !INVALIDATE),
    ("bnxt_re", USUAL & !INVALIDATE),
    ("irdma-roce", INLINE | INVALIDATE),
    ("irdma-iwarp", IWARP),
    ("irdma-x722", IWARP),
    ("irdma-gen3", USUAL & !LAST_WQE),
    ("qedr-roce", USUAL & !LAST_WQE),
    ("qedr-iwarp", IWARP),
    ("cxgb4", IWARP),
    ("cxgb4-unshared", IWARP),
    ("hfi1", USUAL & !INLINE),
    ("erdma-roce", INLINE | INVALIDATE),
    ("erdma-iwarp", IWARP),
    ("pvrdma", SHARED | LAST_WQE),
    ("pvrdma-unshared", 0),
    ("mana", 0),
    ("rxe", USUAL),
    ("siw", IWARP & !INVALIDATE),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    let mut add = |name: &str, profiles: &[&'static str], test: fn(&str)| {
        trials
            .extend(profiles.iter().map(|&own| trial(format!("{name}::{own}"), move || test(own))));
    };
    let unshared = PROFILES.iter().filter(|own| own.1 & SHARED == 0).map(|own| own.0);
    let crowded: Vec<_> = unshared.chain(["mlx5-roce", "qedr-roce"]).collect();
    add("data_survives_teardowns", &PROFILES.map(|own| own.0), data_survives_teardowns);
    add("five_hundred_hosts_fit", &crowded, five_hundred_hosts_fit);
    add("slow_firmware_loses_nothing", &["mlx5-roce", "irdma-iwarp"], slow_firmware_loses_nothing);
    add("a_measured_load_waits_for_the_wire", &["mlx5-roce"], a_measured_load_waits_for_the_wire);
    trials
}

/// Returns the count of each thing that the stand-in saw.
fn verify(profile: &str, plan: Value) -> impl Fn(&str) -> u64 + use<> {
    let file = json!({"id": 1, "path": "disk", "size": "256MiB", "block_size": 512});
    let report = serve(profile, plan, file);
    move |name| report["seen"][name].as_u64().unwrap()
}

fn data_survives_teardowns(profile: &str) {
    let seen = verify(profile, json!({}));
    // Two hosts connect three times, each time with an admin queue and two others.
    assert_eq!(seen("pairs"), 2 * 3 * 3);
    assert!(seen("verified_reads") >= 2 * 3 * 2 * 127);
    assert_eq!(seen("largest_verified_bytes"), 1 << 20);
    assert!(seen("keyed_writes") > 0);
    assert!(seen("abandoned_commands") >= 2 * 2 * 2);

    let (_, expected) = PROFILES.iter().find(|own| own.0 == profile).unwrap();
    for (feature, count) in FEATURES {
        assert_eq!(seen(count) > 0, expected & feature != 0, "{count} is {}", seen(count));
    }
    assert_eq!(seen("in_capsule_writes") > 0, expected & SHARED != 0);
    assert_eq!(seen("relaxed_regions"), seen("regions"));
}

fn slow_firmware_loses_nothing(profile: &str) {
    let seen = verify(profile, json!({"firmware_us": 5000, "hosts": 8, "depth": 8}));
    assert!(seen("verified_reads") >= 8 * 3 * 2 * 8);
}

fn five_hundred_hosts_fit(profile: &str) {
    let plan = json!({"hosts": 500, "queues": 4, "depth": 2, "task": {"verify": {"teardowns": 0}}});
    let seen = verify(profile, plan);
    assert_eq!(seen("most_pairs"), 500 * 5);
    assert_eq!(seen("verified_reads"), 500 * 4 * 2);
}

fn a_measured_load_waits_for_the_wire(profile: &str) {
    let load =
        json!({"bytes": 65536, "write_percent": 50, "span_bytes": 1 << 30, "milliseconds": 1000});
    let plan = json!({"round_trip_ns": 1_000_000, "depth": 16, "task": {"measure": load}});
    let null = json!({"id": 1, "backend": "null", "size": "1GiB", "block_size": 4096});
    let measured = &serve(profile, plan, null)["measured"];
    // Bounds that hold however slow the machine is: 64 commands, each at least 1 ms on the wire.
    assert!(measured["p50_us"].as_f64().unwrap() >= 900.0, "{measured}");
    assert!(measured["iops"].as_f64().unwrap() <= 70_000.0, "{measured}");
}
