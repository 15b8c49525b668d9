//! A namespace that takes a removed one's ID is new, unless it has the same store.

use initiator_tests::host::Host;
use initiator_tests::host::commands::*;
use initiator_tests::shell::assert_has;
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{NQN, Transport};

use crate::Suite;

const OLD: &[&str] = &["path: old.img, size: 2M, block_size: 4096"];
const CONFLICT: u16 = 0x83;

pub fn add(suite: &mut Suite) {
    suite.here(another_store_under_a_removed_id_is_a_new_namespace);
    suite.here(a_removed_namespace_returns_as_it_was);
    suite.here(a_pinned_uuid_stays_with_its_id);
    suite.here(the_null_backend_takes_the_place_of_a_store_only_by_confirm);
    suite.here(the_second_state_format_opens);
}

/// Returns the UUID of a namespace that host 1 had reserved, with persistence, before it was removed.
fn reserved_and_removed(stores: &[&str]) -> (Target, serde_json::Value) {
    let target = Target::serving(Transport::Tcp, &subsystem(stores));
    let (uuid, mut holder) = (target.namespace(1)["uuid"].take(), Host::new(target.endpoint, 1));
    assert_eq!(holder.reserve(REGISTER, 3 << 30, &[0, 7]), 0);
    assert_eq!(holder.reserve(ACQUIRE, 1 << 8, &[7, 0]), 0);
    target.reload(&subsystem(&[]), "--force");
    assert_eq!(target.run("ls state/namespaces"), "");
    (target, uuid)
}

fn stranger_writes(target: &Target) -> u16 {
    Host::new(target.endpoint, 2).write(1, 0, &[2; 4096])
}

fn another_store_under_a_removed_id_is_a_new_namespace() {
    let routes = [
        (":", "path: new.img, size: 1M", false),
        (":", "path: new.img, size: 1M", true),
        ("rm old.img", OLD[0], false),
        ("truncate -s 2M new.img; mv new.img old.img", OLD[0], true),
        (":", "backend: null, size: 1M", false),
    ];
    for (script, keys, restart) in routes {
        let (mut target, old) = reserved_and_removed(OLD);
        if restart {
            target.crash_and_restart();
        }
        target.run(script);
        target.reload(&subsystem(&[keys]), "--strict");
        let new = target.namespace(1)["uuid"].take();
        assert_ne!(new, old, "{script} {keys}");
        assert_eq!(stranger_writes(&target), 0);
        target.crash_and_restart();
        assert_eq!((target.namespace(1)["uuid"].take(), stranger_writes(&target)), (new, 0));
        assert!(!target.run("ls state/namespaces").contains(old.as_str().unwrap()));
    }
}

fn a_removed_namespace_returns_as_it_was() {
    let (mut target, uuid) = reserved_and_removed(OLD);
    target.crash_and_restart();
    target.run("mv old.img renamed.img");
    target.reload(&subsystem(&["path: renamed.img"]), "--strict");
    assert_eq!((target.namespace(1)["uuid"].take(), stranger_writes(&target)), (uuid, CONFLICT));
}

fn a_pinned_uuid_stays_with_its_id() {
    let pinned =
        |name| format!("path: {name}, size: 1M, uuid: 3c1d2a0e-7b55-4a3e-9d0c-5f6e7a8b9c0d");
    let (target, uuid) = reserved_and_removed(&[&pinned("old.img")]);
    target.reload(&subsystem(&[&pinned("new.img")]), "--strict");
    assert_eq!((target.namespace(1)["uuid"].take(), stranger_writes(&target)), (uuid, 0));
}

fn the_null_backend_takes_the_place_of_a_store_only_by_confirm() {
    let (null, mut target) =
        (subsystem(&["backend: null, size: 2M"]), Target::serving(Transport::Tcp, &subsystem(OLD)));
    let read = |target: &Target| Host::new(target.endpoint, 1).read(1, 0, 4096);
    assert_eq!(stranger_writes(&target), 0);
    target.configure(&null);
    let (_, refusal) = target.attempt("nvmeofd reload --socket state/admin.sock");
    assert_has(&refusal, "would read as zeroes");
    assert!(read(&target) == [2; 4096]);
    target.crash_and_restart();
    assert_has(target.namespace(1)["problem"].as_str().unwrap(), "old.img");
    target.admin(&format!("confirm {NQN} 1"));
    target.crash_and_restart();
    assert!(read(&target) == [0; 4096]);
    target.reload(&subsystem(OLD), "--force");
    assert!(read(&target) == [2; 4096]);
    target.reload(&null, "--force");
    assert_eq!(target.namespace(1)["state"], "failed");
}

/// The files in tests/formats/2 stand for what users have stored, and must never change.
fn the_second_state_format_opens() {
    let mut target = Target::new(Transport::Tcp);
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/2");
    target.run(&format!("cp -r {fixture} state; truncate -s 1M a.img b.img c.img"));
    target.configure(&subsystem(&["path: a.img", "path: b.img", "path: c.img"]));
    target.start();
    let [renewed, lost, unflushed] = [1, 2, 3].map(|id| target.namespace(id));
    assert_eq!(renewed["uuid"], "fa972b63-fdad-5df6-92fb-6f3f53de373b");
    assert_eq!(stranger_writes(&target), CONFLICT);
    assert!(lost["problem"].as_str().unwrap().contains("b.img was deleted"), "{lost}");
    assert_eq!(unflushed["state"], "flush_failed");
}
