//! Pools: their room, and what their folders hold.

use initiator_tests::host::{Queue, auth};
use initiator_tests::shell::{Undo, assert_has, until};
use initiator_tests::target::Target;
use initiator_tests::{NQN, Transport, host_nqn, sh};
use nvme::Status;
use rustix::process::Signal;
use serde_json::json;

use super::helpers::{POOLS, connect, granted, hello, mount_xfs, text};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.here(a_pool_promises_no_more_than_its_limit);
    suite.here(losing_the_state_folder_loses_no_volume);
    suite.here(a_pool_that_is_not_mounted_is_not_taken_for_an_empty_one);
    suite.here(a_host_whose_grant_may_be_in_a_missing_pool_is_told_to_try_again);
    suite.here(a_damaged_record_keeps_its_image_and_holds_back_only_its_volume);
    suite.here(a_deleted_image_is_not_served_as_zeroes);
    suite.here(a_copy_of_a_pool_never_takes_its_place);
    suite.here(a_volume_that_two_pools_have_waits_for_the_operator);
    suite.here(the_first_pool_format_opens);
    suite.guest(a_frozen_pool_holds_up_no_other);
    suite.guest(a_full_pool_can_revoke_and_move);
}

fn a_pool_promises_no_more_than_its_limit() {
    let target = Target::serving(Transport::Tcp, "pools: [{name: a, path: a, overcommit: 0.5}]\n");
    let figure = |name: &str| target.call("pool list")["pools"][0][name].as_u64().unwrap();
    let (bytes, room) = (figure("bytes"), figure("available_bytes") / 4096 * 4096);
    assert!(room > 0 && room <= bytes / 2);
    target.call(&format!("volume create one --pool a --size {}", room - 4096));
    assert_eq!(figure("promised_bytes"), room - 4096);
    assert_eq!(target.refusal("volume create two --pool a --size 8KiB")["code"], "no_room");
    assert_eq!(
        target.refusal(&format!("volume grow one --size {}", room + 4096))["code"],
        "no_room"
    );
    target.call("volume delete one");
    target.call("volume create two --pool a --size 8KiB");
    assert_eq!(figure("promised_bytes"), 8192);
}

fn written() -> (Target, serde_json::Value) {
    let target = Target::serving(Transport::Tcp, POOLS);
    let volume = granted(&target, "one", "--pool a --size 1MiB");
    assert_eq!(connect(&target, &volume, 1).write(1, 7, &[1; 4096]), 0);
    (target, volume)
}

fn losing_the_state_folder_loses_no_volume() {
    let (mut target, volume) = written();
    target.end(Signal::KILL);
    target.run("rm -r state; mv a elsewhere");
    target.configure("pools: [{name: renamed, path: elsewhere}]\n");
    target.start();
    assert_eq!(target.call("volume show one")["uuid"], volume["uuid"]);
    assert!(connect(&target, &volume, 1).read(1, 7, 4096) == [1; 4096]);
}

fn a_pool_that_is_not_mounted_is_not_taken_for_an_empty_one() {
    let (mut target, volume) = written();
    until("both are remembered", || target.run("ls state | grep -c ^pool-.*json || :") == "2");
    target.stop();
    target.run("mv a mounted; mkdir a");
    target.start();
    assert_has(&target.admin("pool list"), "mount it");
    assert_eq!(target.call("volume list")["incomplete"], true);
    for call in ["delete one", "show one", "create one --pool a --size 1MiB"] {
        assert_eq!(target.refusal(&format!("volume {call}"))["code"], "unavailable", "{call}");
    }
    target.run("rmdir a; mv mounted a");
    until("it is served", || {
        target.call("volume list")["volumes"][0].get("problem") == Some(&json!(null))
    });
    assert!(connect(&target, &volume, 1).read(1, 7, 4096) == [1; 4096]);
}

fn a_host_whose_grant_may_be_in_a_missing_pool_is_told_to_try_again() {
    let mut target = Target::serving(Transport::Tcp, POOLS);
    let shared = format!("--size 1MiB --subsystem {NQN}");
    let volume = granted(&target, "one", &format!("--pool a {shared}"));
    target.call(&format!("volume create two --pool b {shared}"));
    until("both are remembered", || target.run("ls state | grep -c ^pool-.*json || :") == "2");
    target.stop();
    target.run("mv a mounted");
    target.start();
    let knock = |host| Queue::connect(target.endpoint, &hello(&volume, host)).1.completion.status();
    assert_eq!(knock(1), Status::CONNECT_INVALID_HOST.retryable());
    target.run("mv mounted a");
    until("it is admitted", || knock(1) == Status::SUCCESS);
    assert_eq!(knock(2), Status::CONNECT_INVALID_HOST);
}

fn a_damaged_record_keeps_its_image_and_holds_back_only_its_volume() {
    let (mut target, volume) = written();
    let other = granted(&target, "two", "--pool a --size 1MiB");
    let record = format!("a/{}.json", text(&volume, "uuid"));
    target.stop();
    // With the mark that a crash can leave on an image.
    target.run(&format!(
        "cp {record} kept; truncate -s 100 {record}; touch {}",
        text(&volume, "path").replace(".img", ".loose")
    ));
    target.start();
    assert_has(&target.admin("pool list"), &record);
    assert_eq!(connect(&target, &other, 1).write(1, 0, &[2; 4096]), 0);
    target.run(&format!("mv kept {record}"));
    until("it is served", || {
        target.attempt("nvmeofd volume list --socket state | grep one | grep ok").0 == 0
    });
    assert!(connect(&target, &volume, 1).read(1, 7, 4096) == [1; 4096]);
}

fn a_deleted_image_is_not_served_as_zeroes() {
    let (mut target, volume) = written();
    target.stop();
    target.run("rm a/*.img");
    target.start();
    assert_has(text(&target.call("volume show one")["problem"], "cure"), "nvmeofd confirm");
    assert_ne!(connect(&target, &volume, 1).try_read(1, 7, 4096).code(), 0);
    target.admin(&format!("confirm {} 1", text(&volume, "nqn")));
    assert!(connect(&target, &volume, 1).read(1, 7, 4096) == [0; 4096]);
}

fn a_copy_of_a_pool_never_takes_its_place() {
    let (mut target, volume) = written();
    until("both are remembered", || target.run("ls state | grep -c ^pool-.*json || :") == "2");
    target.run("cp -a a stale");
    assert_eq!(connect(&target, &volume, 1).write(1, 7, &[2; 4096]), 0);
    target.configure(&POOLS.replace('[', "[{name: stale, path: stale}, "));
    target.crash_and_restart();
    assert!(connect(&target, &volume, 1).read(1, 7, 4096) == [2; 4096]);
    target.end(Signal::KILL);
    target.run("rm -r state");
    target.start();
    assert_eq!(target.refusal("volume show one")["code"], "unavailable");
}

fn a_volume_that_two_pools_have_waits_for_the_operator() {
    let (mut target, volume) = written();
    target.run("cp -a a backup");
    target.call("volume move one --pool b");
    assert_eq!(connect(&target, &volume, 1).write(1, 7, &[2; 4096]), 0);
    target.stop();
    target.run("rm -r a; mv backup a");
    target.start();
    assert_eq!(target.refusal("volume show one")["code"], "unavailable");
    assert_eq!(target.admin("pool list").matches("one of the two is out of date").count(), 2);
    target.run("mv a/*.json .");
    until("it is served", || {
        target.attempt("nvmeofd volume list --socket state | grep one | grep ok").0 == 0
    });
    assert!(connect(&target, &volume, 1).read(1, 7, 4096) == [2; 4096]);
}

/// The files in tests/formats/pools-1 stand for what users have stored, and must never change.
/// They hold a snapshot, and a volume whose move was cut short after its last step.
fn the_first_pool_format_opens() {
    let mut target = Target::new(Transport::Tcp);
    target.run(&format!("cp -r {}/tests/formats/pools-1/* .", env!("CARGO_MANIFEST_DIR")));
    let image =
        |pool, digit: &str| format!("{pool}/{}-0000-4000-8000-000000000000", digit.repeat(8));
    let images = [
        image("a", "2") + ".img",
        image("a", "3") + ".0.img",
        image("a", "5") + ".img",
        image("b", "6") + ".img",
    ];
    for (file, byte) in images.iter().zip(1..) {
        std::fs::write(target.path(file), [byte; 8192]).unwrap();
    }
    target.configure(POOLS);
    target.start();
    assert_eq!(target.call("volume show moved")["pool"], "b");
    until("the move is settled", || {
        !target.run("ls a").contains("55555555")
            && target.call("volume show moved")["problem"].is_null()
    });
    let copy = granted(&target, "copy", "--pool b --from nightly");
    let [kept, moved] = ["kept", "moved"].map(|name| target.call(&format!("volume show {name}")));
    assert_eq!((&kept["labels"]["team"], &kept["limits"]["iops"]), (&json!("x"), &json!(1000)));
    assert_eq!(
        (&kept["grants"][0]["must_authenticate"], &moved["pool"]),
        (&json!(true), &json!("b"))
    );
    assert_has(&target.run("cat a/11111111*.json"), auth::KEY);
    for (volume, byte) in [(kept, 1), (copy, 2), (moved, 4)] {
        assert!(connect(&target, &volume, 1).read(1, 0, 8192) == [byte; 8192]);
    }
}

fn a_frozen_pool_holds_up_no_other() {
    let _mount = mount_xfs("/run/xfs");
    let mut target =
        Target::serving(Transport::Tcp, "pools: [{name: a, path: /run/xfs}, {name: b, path: b}]\n");
    let _thaw = Undo("fsfreeze -u /run/xfs".into());
    sh!("fsfreeze -f /run/xfs");
    target.run("nvmeofd volume create one --pool a --size 1MiB --socket state > /dev/null 2>&1 &");
    let is_stuck = format!("grep -q percpu_rwsem /proc/{}/task/*/wchan", target.pid());
    until("the call is stuck", || target.attempt(&is_stuck).0 == 0);
    let volume = granted(&target, "two", "--pool b --size 1MiB");
    assert_eq!(connect(&target, &volume, 1).write(1, 0, &[1; 4096]), 0);
    let mut old = target.leave_behind(Signal::KILL);
    target.start();
    assert!(connect(&target, &volume, 1).read(1, 0, 4096) == [1; 4096]);
    assert_has(&target.admin("pool list"), "another process is using the pool `a`");
    sh!("fsfreeze -u /run/xfs");
    old.wait().unwrap();
    until("it is back", || target.call("volume list")["incomplete"] == false);
    assert_eq!(target.call("volume create one --pool a --size 1MiB")["problem"], json!(null));
}

fn a_full_pool_can_revoke_and_move() {
    sh!("mkdir -p /run/small; mount -t tmpfs -o size=16M tmpfs /run/small");
    let _mount = Undo("umount /run/small".into());
    let target = Target::serving(
        Transport::Tcp,
        "pools: [{name: a, path: /run/small}, {name: b, path: b}]\n",
    );
    granted(&target, "one", "--pool a --size 1MiB");
    until("it has its reserve", || {
        target.attempt("stat -c %s /run/small/*.reserve").1 == "1048576"
    });
    assert_has(&target.attempt("cat /dev/zero > /run/small/other").1, "No space");
    target.call(&format!("volume revoke one {}", host_nqn(1)));
    assert_eq!(target.call("volume move one --pool b")["pool"], "b");
}
