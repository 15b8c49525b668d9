//! A store that is no longer the one at its path, by each route.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::drive;
use initiator_tests::shell::{Undo, assert_has, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{NQN, Transport, sh};

use crate::Suite;

const STORES: &[&str] = &["path: link/a.img", "path: b.img, size: 1M"];
const LAYOUT: &str = "mkdir data spare; ln -s data link; truncate -s 4M data/a.img spare/a.img";
const INACCESSIBLE: u16 = 0x302;

/// Each script, and what the namespace says of it.
const ACCIDENTS: [(&str, &str); 9] = [
    ("rm data/a.img", "deleted"),
    ("rm -r data", "deleted"),
    ("mv spare/a.img data/a.img", "while it was served"),
    ("mv data/a.img data/old.img; cp data/old.img data/a.img", "replaced"),
    ("ln data/a.img twin.img; rm data/a.img", "deleted"),
    ("ln -sfT spare link", "replaced"),
    ("mv data old; mv spare data", "replaced"),
    ("truncate -s 1M data/a.img", "has shrunk"),
    ("cp spare/a.img data/a.img", "link/a.img"),
];

pub fn add(suite: &mut Suite) {
    suite.here(nothing_is_called_durable_after_an_accident);
    suite.here(an_accident_is_noticed_without_io_and_waits_for_confirm_across_restarts);
    suite.here(putting_the_file_back_still_needs_confirm);
    suite.here(a_renamed_file_is_served_with_a_warning);
    suite.here(a_file_restored_while_stopped_is_served);
    suite.here(files_swapped_while_stopped_need_confirm);
    suite.here(only_the_same_file_may_appear_after_a_start_without_it);
    suite.here(emptied_lists_of_faults_are_damaged);
    suite.guest(a_namespace_added_again_without_its_mount_is_not_made_anew);
    suite.here(what_hosts_and_backups_do_is_no_accident);
    suite.guest(a_mount_or_an_unmount_on_the_path_is_an_accident);
    suite.guest(a_link_that_comes_to_name_another_device_is_an_accident);
}

fn serving(layout: &str, stores: &[&str]) -> (Target, Host) {
    let mut target = Target::new(Transport::Tcp);
    target.run(layout);
    target.configure(&subsystem(stores));
    target.start();
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!([host.write(1, 900, &[1; 4096]), host.flush(1)], [0; 2]);
    (target, host)
}

pub fn write_durably(host: &mut Host, nsid: u32) -> u16 {
    host.io.run(fua(blocks(WRITE, nsid, 0, 1)), Data::InCapsule(&[2; 4096])).code()
}

#[track_caller]
fn await_problem(target: &Target, words: &str) {
    until("the namespace has failed", || target.namespace(1)["state"] == "failed");
    let namespace = target.namespace(1);
    assert_has(namespace["problem"].as_str().unwrap(), words);
    assert_has(namespace["problem"].as_str().unwrap(), &format!("nvmeofd confirm {NQN} 1"));
}

fn nothing_is_called_durable_after_an_accident() {
    let commands: [fn(&mut Host) -> u16; 2] = [|host| write_durably(host, 1), |host| host.flush(1)];
    for (script, _) in ACCIDENTS {
        for command in commands {
            let (mut target, mut host) = serving(LAYOUT, STORES);
            assert_eq!(host.write(1, 901, &[1; 4096]), 0);
            target.run(script);
            assert_eq!(command(&mut host), INACCESSIBLE, "{script}");
            // A host that has heard of it may count on its being remembered.
            target.crash_and_restart();
            assert_eq!(target.namespace(1)["state"], "failed", "{script}");
        }
    }
}

fn an_accident_is_noticed_without_io_and_waits_for_confirm_across_restarts() {
    for (script, words) in ACCIDENTS {
        let (mut target, mut host) = serving(LAYOUT, STORES);
        target.run(script);
        await_problem(&target, words);
        assert_eq!([host.try_read(1, 900, 4096).code(), host.flush(2)], [INACCESSIBLE, 0]);
        target.run("mkdir -p data; truncate -s 4M link/a.img");
        target.admin("reload");
        await_problem(&target, words);
        target.stop();
        target.start();
        await_problem(&target, words);
        target.admin(&format!("confirm {NQN} 1"));
        target.crash_and_restart();
        assert_eq!(write_durably(&mut Host::new(target.endpoint, 1), 1), 0, "{script}");
        assert!(target.stored("link/a.img", 0, 4096) == [2; 4096], "{script}");
    }
}

fn putting_the_file_back_still_needs_confirm() {
    let (mut target, _host) = serving(LAYOUT, STORES);
    target.run("ln -sfT spare link");
    await_problem(&target, "replaced");
    target.run("ln -sfT data link");
    target.stop();
    target.start();
    await_problem(&target, "replaced");
    target.admin(&format!("confirm {NQN} 1"));
    assert!(Host::new(target.endpoint, 1).read(1, 900, 4096) == [1; 4096]);
}

fn a_renamed_file_is_served_with_a_warning() {
    let (mut target, mut host) = serving(LAYOUT, STORES);
    target.run("mv data/a.img c.img");
    assert_eq!(write_durably(&mut host, 1), 0);
    target.await_log("was renamed");
    assert_has(target.namespace(1)["warning"].as_str().unwrap(), "c.img");
    target.reload(&subsystem(&["path: c.img", STORES[1]]), "");
    until("the warning has gone", || target.namespace(1)["warning"].is_null());
    assert_eq!(host.flush(1), 0);
    target.crash_and_restart();
    assert!(Host::new(target.endpoint, 1).read(1, 0, 4096) == [2; 4096]);
}

fn a_file_restored_while_stopped_is_served() {
    let (mut target, _host) = serving(LAYOUT, STORES);
    target.stop();
    target.run("cp data/a.img backup.img; rm data/a.img; cp backup.img data/a.img");
    target.start();
    assert!(Host::new(target.endpoint, 1).read(1, 900, 4096) == [1; 4096]);
}

fn files_swapped_while_stopped_need_confirm() {
    let (mut target, _host) =
        serving("truncate -s 4M a.img b.img", &["path: a.img", "path: b.img"]);
    target.stop();
    target.run("mv a.img c.img; mv b.img a.img; mv c.img b.img");
    target.start();
    await_problem(&target, &format!("is the file that {NQN} 2 was served from"));
    target.admin("reload");
    assert_eq!([1, 2].map(|nsid| target.namespace(nsid)["state"].clone()), ["failed"; 2]);
    target.admin(&format!("confirm {NQN} 2"));
    assert!(Host::new(target.endpoint, 1).read(2, 900, 4096) == [1; 4096]);
}

fn only_the_same_file_may_appear_after_a_start_without_it() {
    for (script, served) in [("mv away.img data/a.img", true), ("cp away.img data/a.img", false)] {
        let (mut target, _host) = serving(LAYOUT, STORES);
        target.stop();
        target.run("mv data/a.img away.img");
        target.start();
        assert_eq!(target.namespace(1)["state"], "failed");
        target.run(script);
        if served {
            until("it is served", || target.namespace(1)["state"] == "ok");
        } else {
            let problem = || target.namespace(1)["problem"].to_string();
            until("it is known for a copy", || problem().contains("is another file"));
        }
    }
}

fn emptied_lists_of_faults_are_damaged() {
    let (mut target, _host) = serving(LAYOUT, STORES);
    target.stop();
    target.run("truncate -c -s 0 state/faults.0.json state/faults.1.json");
    assert_has(
        &target.attempt("timeout 10 nvmeofd serve --config nvmeofd.yaml").1,
        "faults.1.json is damaged",
    );
}

fn a_namespace_added_again_without_its_mount_is_not_made_anew() {
    let stores = ["path: b.img, size: 4M", "path: data/a.img, size: 4M"];
    let (target, _host) = serving("mkdir data; mount -t tmpfs none data", &stores);
    target.configure(&subsystem(&stores[..1]));
    target.admin("reload --force");
    target.run("umount -l data");
    target.configure(&subsystem(&stores));
    target.admin("reload --force");
    assert_has(target.namespace(2)["problem"].as_str().unwrap(), "has vanished");
    target.run("test ! -e data/a.img");
}

fn what_hosts_and_backups_do_is_no_accident() {
    let (target, mut host) = serving(LAYOUT, STORES);
    assert_eq!(host.write(1, 1023, &[3; 4096]), 0);
    assert_eq!(host.io.with_data(deallocate(1, &[(0, 1024)])).code(), 0);
    assert_eq!(host.io.code(blocks(WRITE_ZEROES, 1, 1000, 24)), 0);
    target.run(
        "cp data/a.img backup.img; ln data/a.img twin.img; rm twin.img; chmod 600 data/a.img
         touch data/a.img; truncate -s 5M data/a.img; ln -sfT data link",
    );
    assert_eq!([write_durably(&mut host, 1), host.flush(1)], [0; 2]);
    assert_has(&target.admin("reload"), "5 MiB");
    assert_eq!((host.write(1, 1279, &[3; 4096]), host.flush(1)), (0, 0));
    assert_eq!(target.namespace(1)["state"], "ok");
}

fn a_mount_or_an_unmount_on_the_path_is_an_accident() {
    let _undo = Undo("umount /run/way/a.img; umount -l /run/way; umount -l /run/way".into());
    let layout =
        "mkdir -p /run/way; mount -t tmpfs none /run/way; truncate -s 4M {/run/way/,}a.img";
    for script in [
        "mount --bind a.img /run/way/a.img",
        "mount -t tmpfs none /run/way; truncate -s 4M /run/way/a.img",
        "umount -l /run/way",
    ] {
        let (target, mut host) = serving(layout, &["path: /run/way/a.img"]);
        target.run(script);
        assert_eq!(write_durably(&mut host, 1), INACCESSIBLE, "{script}");
        await_problem(&target, "while it was served");
        drop(target);
        sh!("while umount -Rl /run/way; do :; done");
    }
}

fn a_link_that_comes_to_name_another_device_is_an_accident() {
    let link = |serial| format!("ln -sf {} drive", drive(serial).0);
    let (target, mut host) = serving(&link("plain4096"), &["path: drive"]);
    target.run(&link("small512"));
    await_problem(&target, "came to name another store");
    assert_eq!(host.flush(1), INACCESSIBLE);
}
