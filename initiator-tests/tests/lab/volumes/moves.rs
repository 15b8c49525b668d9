//! A volume on its way to another pool.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use initiator_tests::host::Host;
use initiator_tests::kernel::Load;
use initiator_tests::shell::{Background, Undo, until};
use initiator_tests::target::Target;
use initiator_tests::{Transport, pattern, sh};
use serde_json::{Value, json};

use super::helpers::{POOLS, connect, connect_kernel, granted, text};
use crate::Suite;

const PIECE: usize = 128 << 10;
const PIECES: u64 = 64;
/// With a hole after each.
const BLOCKS_APART: u64 = 256;

pub fn add(suite: &mut Suite) {
    suite.here(a_move_ends_while_a_host_writes_and_keeps_the_holes);
    suite.here(a_crash_or_a_cancellation_leaves_the_old_copy_in_force);
    suite.guest(a_full_destination_leaves_the_old_copy_in_force);
    suite.both(fio_verifies_through_moves);
}

fn filled(target: &Target) -> (Value, Host) {
    let volume = granted(target, "one", "--pool a --size 64MiB");
    let mut host = connect(target, &volume, 1);
    for piece in 0..PIECES {
        assert_eq!(host.write(1, piece * BLOCKS_APART, &pattern(piece, PIECE)), 0);
    }
    (volume, host)
}

#[track_caller]
fn assert_holds(host: &mut Host, seeds: impl IntoIterator<Item = u64>) {
    for (piece, seed) in (0..PIECES).zip(seeds) {
        assert!(host.read(1, piece * BLOCKS_APART, PIECE) == pattern(seed, PIECE), "piece {piece}");
    }
}

/// Returns once its first pass has begun. It would take minutes.
fn begin_slow_move(target: &Target) -> Background {
    let command = format!(
        "exec nvmeofd volume move one --pool b --rate 100KB --socket {}",
        target.path("state")
    );
    let command = Background::start(&command);
    until("it has begun", || {
        target.call("volume show one")["moving"]["done_bytes"].as_u64() > Some(0)
    });
    command
}

fn await_no_copy(target: &Target, pool: &str) {
    until("the copy is gone", || {
        target.run(&format!("find {pool} -type f ! -name 'nvmeofd.*'")).is_empty()
    });
}

fn a_move_ends_while_a_host_writes_and_keeps_the_holes() {
    let mut target = Target::serving(Transport::Tcp, POOLS);
    let ((volume, mut host), mut seeds) = (filled(&target), Vec::from_iter(0..PIECES));
    let (has_ended, mut rng) = (AtomicBool::new(false), fastrand::Rng::with_seed(1));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let moves =
                "for pool in b a b; do nvmeofd volume move one --pool $pool --socket state; done";
            let (status, output) = target.attempt(moves);
            has_ended.store(true, Relaxed);
            assert_eq!(status, 0, "{output}");
        });
        while !has_ended.load(Relaxed) {
            let (piece, seed) = (rng.u64(..PIECES), rng.u64(..));
            assert_eq!(host.write(1, piece * BLOCKS_APART, &pattern(seed, PIECE)), 0);
            seeds[piece as usize] = seed;
        }
    });
    assert_holds(&mut host, seeds.clone());
    await_no_copy(&target, "a");
    target.crash_and_restart();
    assert_holds(&mut connect(&target, &volume, 1), seeds);
    let moved = target.call("volume show one");
    assert_eq!((text(&moved, "pool"), &moved["uuid"]), ("b", &volume["uuid"]));
    assert!(moved["allocated_bytes"].as_u64().unwrap() < 2 * PIECES * PIECE as u64);
}

fn a_crash_or_a_cancellation_leaves_the_old_copy_in_force() {
    let mut target = Target::serving(Transport::Tcp, POOLS);
    let (volume, mut host) = filled(&target);
    let command = begin_slow_move(&target);
    assert_eq!(target.refusal("volume delete one --force")["code"], "conflict");
    assert_ne!(target.upgrade().0, 0);
    assert_eq!(target.call("volume move one --cancel")["move_error"]["code"], "cancelled");
    drop(command);
    await_no_copy(&target, "b");

    let command = begin_slow_move(&target);
    assert_eq!(host.write(1, 0, &pattern(99, PIECE)), 0);
    drop(command);
    target.crash_and_restart();
    assert_eq!(target.call("volume show one")["pool"], "a");
    await_no_copy(&target, "b");
    let _command = begin_slow_move(&target);
    assert_eq!(target.call("volume move one --pool b")["pool"], "b");
    assert_holds(&mut connect(&target, &volume, 1), [99].into_iter().chain(1..));
}

fn a_full_destination_leaves_the_old_copy_in_force() {
    sh!("mkdir -p /run/small; mount -t tmpfs -o size=16M tmpfs /run/small");
    let _mount = Undo("umount /run/small".into());
    let target = Target::serving(
        Transport::Tcp,
        "pools: [{name: a, path: a}, {name: b, path: /run/small}]\n",
    );
    let (_, mut host) = filled(&target);
    let _command = begin_slow_move(&target);
    target.run("head -c 12M /dev/zero > /run/small/other");
    assert_eq!(target.refusal("volume move one --pool b")["code"], "no_room");
    target.run("rm /run/small/other");
    await_no_copy(&target, "/run/small");
    assert_eq!(target.call("volume show one")["problem"], json!(null));
    assert_holds(&mut host, 0..);
}

fn fio_verifies_through_moves(transport: Transport) {
    let target = Target::serving(transport, POOLS);
    let host = connect_kernel(&target, &granted(&target, "one", "--pool a --size 1GiB"));
    let mut load = Load::start(&host.disk(1));
    for pool in ["b", "a"] {
        assert_eq!(target.call(&format!("volume move one --pool {pool}"))["pool"], pool);
        load.await_progress();
    }
    load.finish();
    assert_eq!(target.log().matches("host connected").count(), 1);
}
