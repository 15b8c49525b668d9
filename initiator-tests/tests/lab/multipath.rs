//! Several paths to one namespace.

use initiator_tests::kernel::{Connection, Load, attribute, drive, entries};
use initiator_tests::shell::{Undo, assert_has, attempt, read, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{Transport, sh};
use rustix::process::Signal;

use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.cases(
        &[("rdma", Transport::Rdma), ("rdma_and_tcp", Transport::Tcp)],
        cutting_either_path_gives_no_error,
    );
    suite.guest(ana_states_and_drain_move_the_io);
    suite.guest(two_targets_serve_one_shared_device);
    suite.guest(a_host_takes_the_other_target_when_one_loses_its_disk);
}

fn yaml(listeners: &[String]) -> String {
    format!("listen: [{{{}}}]\n{}", listeners.join("}, {"), subsystem(&["path: a.img, size: 32M"]))
}

/// The ANA state of a controller's path, and the commands that it has carried.
fn path(host: &Connection) -> (String, u64) {
    let own = entries(format!("/sys/class/nvme/{}", host.name))
        .into_iter()
        .find(|own| own.join("ana_state").exists());
    let stat = own.as_ref().map(|own| read(own.join("stat"))).unwrap_or_default();
    (
        own.map(|own| read(own.join("ana_state"))).unwrap_or_default(),
        stat.split_whitespace().step_by(4).take(2).map(|n| n.parse::<u64>().unwrap()).sum(),
    )
}

fn cutting_either_path_gives_no_error(second: Transport) {
    let endpoints = [Endpoint::new(Transport::Rdma), Endpoint::new(second).at("192.0.2.2")];
    let all = endpoints.map(Endpoint::keys);
    let target = Target::serving(Transport::Rdma, &yaml(&all));
    let hosts = endpoints.map(Connection::new);
    let mut load = Load::start(&hosts[0].disk(1));
    for (cut, other) in [(0, 1), (1, 0)] {
        target.reload(&yaml(&all[other..=other]), "--force");
        hosts[cut].await_state("connecting");
        load.await_progress();
        target.reload(&yaml(&all), "");
        hosts[cut].await_state("live");
    }
    load.finish();
}

fn ana_states_and_drain_move_the_io() {
    let endpoints = [Endpoint::new(Transport::Rdma), Endpoint::new(Transport::Rdma)];
    let states = |a, b| {
        yaml(&[
            format!("{}, name: a, ana: {{1: {a}}}", endpoints[0].keys()),
            format!("{}, name: b, ana: {{1: {b}}}", endpoints[1].keys()),
        ])
    };
    let target = Target::serving(Transport::Rdma, &states("optimized", "non_optimized"));
    let hosts = endpoints.map(Connection::new);
    let mut load = Load::start(&hosts[0].disk(1));
    let mut flows_through = |busy: usize, expected: [&str; 2]| {
        until("the host has the states", || hosts.each_ref().map(|host| path(host).0) == expected);
        load.await_progress();
        let idle = path(&hosts[1 - busy]).1;
        load.await_progress();
        assert_eq!(path(&hosts[1 - busy]).1, idle);
    };
    flows_through(0, ["optimized", "non-optimized"]);
    target.reload(&states("non_optimized", "optimized"), "");
    flows_through(1, ["non-optimized", "optimized"]);
    assert_has(&target.admin("drain --listener b"), "controllers told: 1");
    assert_eq!(target.status()["listeners"][1]["state"], "drained");
    flows_through(0, ["non-optimized", "inaccessible"]);
    target.admin("drain --undo");
    flows_through(1, ["non-optimized", "optimized"]);
    load.finish();
}

/// Two targets that each reach one disk through one of these devices.
fn sharing([first, second]: [&str; 2]) -> [Target; 2] {
    [(first, 1, 99), (second, 100, 199)].map(|(device, least, most)| {
        Target::serving(
            Transport::Rdma,
            &format!(
                "{}  cntlid_min: {least}\n  cntlid_max: {most}\n",
                subsystem(&[&format!("path: {device}, shared: true")])
            ),
        )
    })
}

/// Each of scsi_debug's hosts has a disk, and all of those have the same contents.
fn a_host_takes_the_other_target_when_one_loses_its_disk() {
    let _undo = Undo("rmmod scsi_debug".into());
    sh!("modprobe sd_mod; modprobe scsi_debug add_host=2 dev_size_mb=32 delay=0");
    let list = || attempt("ls -d /sys/bus/pseudo/devices/*/host*/target*/*/block/*").1;
    until("both disks appear", || list().lines().count() == 2);
    let names: Vec<_> = list().lines().map(|own| own.rsplit('/').next().unwrap().into()).collect();
    let [first, second]: [String; 2] = names.try_into().unwrap();
    let targets = sharing([&format!("/dev/{first}"), &format!("/dev/{second}")]);
    let hosts = targets.each_ref().map(|target| Connection::new(target.endpoint));
    let mut load = Load::start(&hosts[0].disk(1));
    let busy = usize::from(path(&hosts[1]).1 > path(&hosts[0]).1);
    sh!("echo 1 > /sys/block/{}/device/delete", [first, second][busy]);
    until("the path is inaccessible", || path(&hosts[busy]).0 == "inaccessible");
    load.await_progress();
    load.finish();
}

fn two_targets_serve_one_shared_device() {
    let device = drive("plain4096").0;
    let mut targets = sharing([&device; 2]);
    let hosts = targets.each_ref().map(|target| Connection::new(target.endpoint));
    assert_eq!(hosts.each_ref().map(|host| host.attribute("cntlid")), ["1", "100"]);
    let disk = hosts[0].disk(1);
    assert_eq!(
        (hosts[1].disk(1), attribute(&disk, "size")),
        (disk.clone(), attribute(&device, "size"))
    );
    assert_has(&sh!("nvme id-ns {disk}"), "rescap  : 0");
    let mut load = Load::start(&disk);
    // An upgrade of the first, and then a crash of the second.
    targets[0].admin("drain");
    targets[0].stop();
    load.await_progress();
    targets[0].start();
    until("the first path is back", || {
        hosts[0].attribute("state") == "live" && path(&hosts[0]).0 == "optimized"
    });
    targets[1].end(Signal::KILL);
    load.finish();
}
