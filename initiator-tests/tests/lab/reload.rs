//! Changes to a running target, and moving in from nvmet.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host, Queue};
use initiator_tests::kernel::{Connection, Load, attribute};
use initiator_tests::shell::{assert_has, until};
use initiator_tests::target::{Target, subsystem, subsystem_for};
use initiator_tests::{NQN, Transport, host_nqn, nvmet};
use rustix::process::Signal;

use crate::Suite;

const A: &str = "path: a.img, size: 32M";
const B: &str = "path: b.img, size: 8M";

pub fn add(suite: &mut Suite) {
    suite.both(the_kernel_sees_namespaces_come_grow_and_go_under_load);
    suite.here(a_dry_run_a_bad_file_and_a_refused_removal_change_nothing);
    suite.wires(a_removed_host_is_cut_off_and_others_stay);
    suite.here(sighup_adds_drop_in_files_and_never_forces);
    suite.here(a_store_can_be_reopened_with_other_settings);
    suite.both(a_host_of_nvmet_carries_on_with_its_import);
}

fn the_kernel_sees_namespaces_come_grow_and_go_under_load(transport: Transport) {
    let target = Target::serving(transport, &subsystem(&[A]));
    let host = Connection::new(target.endpoint);
    let load = Load::start(&host.disk(1));
    assert_eq!(target.reload(&subsystem(&[A, B]), ""), format!("add namespace 2 of {NQN}"));
    let disk = host.disk(2);
    assert_has(&target.reload(&subsystem(&[A, "path: b.img, size: 16M"]), ""), "grow namespace 2");
    until("the disk has grown", || attribute(&disk, "size") == "32768");
    target.reload(&subsystem(&[A, "path: b.img, read_only: true"]), "");
    until("the disk is read-only", || attribute(&disk, "ro") == "1");
    target.reload(&subsystem(&[A]), "--force");
    until("the disk has gone", || host.find(2).is_none());
    until("the file is unlocked", || target.attempt("flock -n b.img true").0 == 0);
    load.finish();
    assert_eq!(target.namespace(1)["counters"]["errors"], 0);
}

fn a_dry_run_a_bad_file_and_a_refused_removal_change_nothing() {
    let target = Target::serving(Transport::Tcp, &subsystem(&[A, B]));
    let mut host = Host::new(target.endpoint, 1);
    let plan = target.reload(
        &subsystem(&["path: c.img, size: 1M, uuid: 11111111-1111-4111-8111-111111111111"]),
        "--dry-run",
    );
    for line in ["remove namespace 2", "change namespace 1", "needs --force"] {
        assert_has(&plan, line);
    }
    let new = "path: c.img, size: 1M";
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = format!(
        "listen: [{{{}}}, {{address: '{}', transport: tcp}}]\n",
        target.endpoint.keys(),
        taken.local_addr().unwrap()
    );
    let refusals = [
        (subsystem(&[A]), 1, "would lose namespace 2"),
        (subsystem(&[A, B, new]) + "  serail: x\n", 2, "did you mean `serial`?"),
        (subsystem(&[A, B, new, "path: absent.img"]), 2, "absent.img does not exist"),
        (subsystem(&[A, B, new, "path: ./a.img"]), 2, "overlaps namespace 1"),
        (busy + &subsystem(&[A, B, new]), 1, "cannot listen on"),
    ];
    for (yaml, status, words) in refusals {
        target.configure(&yaml);
        let outcome = target.attempt("nvmeofd reload --socket state/admin.sock");
        assert!(outcome.0 == status && outcome.1.contains(words), "{outcome:?}");
        assert_eq!([1, 2, 3].map(|nsid| host.flush(nsid)), [0, 0, 0x0b]);
        assert!(!std::fs::exists(target.path("c.img")).unwrap());
    }
    // It is in force as soon as the command returns.
    assert_has(
        &target.reload(&format!("engine: {{memory: 1G}}\n{}", subsystem(&[A])), "--force"),
        "needs a restart: engine.memory",
    );
    assert_eq!([1, 2].map(|nsid| host.flush(nsid)), [0, 0x0b]);
}

fn a_removed_host_is_cut_off_and_others_stay(transport: Transport) {
    let target = Target::serving(transport, &subsystem(&[A]));
    let [mut stays, mut goes] = [1, 2].map(|n| Host::new(target.endpoint, n));
    target.reload(&subsystem_for(&format!("[{{nqn: {}}}]", host_nqn(1)), &[A]), "--force");
    goes.io.submit(blocks(WRITE, 1, 0, 1), Data::InCapsule(&[2; 4096]));
    assert!(goes.io.wire.receive().is_none());
    assert!(stays.read(1, 0, 4096) == [0; 4096]);
    assert_eq!(Queue::connect(target.endpoint, &Hello::admin(2)).1.code(), 0x184);
    target.await_log("the host was removed");
}

fn sighup_adds_drop_in_files_and_never_forces() {
    let mut target = Target::new(Transport::Tcp);
    target.run("mkdir conf.d");
    target.configure("include: conf.d\n");
    target.start();
    std::fs::write(target.path("conf.d/one.yaml"), subsystem(&[A])).unwrap();
    target.signal(Signal::HUP);
    target.await_log("add subsystem");
    let mut host = Host::new(target.endpoint, 1);
    target.run("test -f conf.d/a.img; rm conf.d/one.yaml");
    target.signal(Signal::HUP);
    target.await_log("reload --force");
    assert_eq!(host.write(1, 0, &[1; 4096]), 0);
}

fn a_store_can_be_reopened_with_other_settings() {
    let target = Target::serving(Transport::Tcp, &subsystem(&[A]));
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(
        [
            host.write(1, 0, &[1; 4096]),
            host.reserve(REGISTER, 0, &[0, 7]),
            host.reserve(ACQUIRE, 1 << 8, &[7, 0])
        ],
        [0; 3]
    );
    target.reload(&subsystem(&["path: a.img, cache: buffered"]), "--force");
    assert_eq!(target.namespace(1)["cache"], "buffered");
    assert!(host.read(1, 0, 4096) == [1; 4096]);
    assert_eq!(Host::new(target.endpoint, 2).write(1, 0, &[2; 4096]), 0x83);
}

fn a_host_of_nvmet_carries_on_with_its_import(transport: Transport) {
    let mut target = Target::new(transport);
    target.run("truncate -s 32M a.img");
    let kernel = nvmet::serve(target.endpoint, &target.path("a.img"));
    let host = Connection::new(target.endpoint);
    let disk = host.disk(1);
    let (mut load, identity) = (Load::start(&disk), attribute(&disk, "wwid"));
    target.configure(&target.run("nvmeofd import /sys/kernel/config/nvmet 2> notes"));
    drop(kernel);
    target.start();
    load.await_progress();
    load.finish();
    assert_eq!(
        (attribute(&disk, "wwid"), target.status()["subsystems"][0]["serial"].take()),
        (identity, host.attribute("serial").into())
    );
}
