//! Faults of the network. Soft-RoCE loops its own packets back above the network device, so these
//! need two guests, each with one processor, joined by a socket.

use std::path::Path;
use std::time::Duration;

use initiator_tests::kernel::{Connection, Load};
use initiator_tests::shell::{read, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{Transport, sh};

use crate::{Suite, vm};

pub fn add(suite: &mut Suite) {
    suite.here(two_guests_survive_loss_a_dead_link_a_removed_device_and_a_vanished_host);
}

fn two_guests_survive_loss_a_dead_link_a_removed_device_and_a_vanished_host() {
    let (job, own) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    assert!(vm("--prepare").status().unwrap().success());
    let wire = job.path().join("wire");
    let guests = [("target", "on", 1), ("host", "off", 2)].map(|(role, server, n)| {
        let mut vm = vm(&format!("LAB_ROLE={role} '{}'", own.display()));
        vm.env("LAB_JOB", job.path()).envs([
            ("LAB_CPUS", "1"),
            ("LAB_MEM", "1G"),
            ("LAB_TIMEOUT", "400"),
        ]);
        vm.args([
            "-netdev",
            &format!("stream,id=wire,server={server},addr.type=unix,addr.path={}", wire.display()),
        ]);
        let guest = vm
            .args([
                "-device",
                &format!("virtio-net-pci,netdev=wire,romfile=,mac=52:54:00:00:00:0{n}"),
            ])
            .spawn()
            .unwrap();
        until("the wire exists", || wire.exists());
        guest
    });
    // A guest that dies cannot tell the other, which would wait out its time.
    let failed = &job.path().join("failed");
    std::thread::scope(|scope| {
        for mut guest in guests {
            scope.spawn(move || {
                if !guest.wait().unwrap().success() {
                    std::fs::write(failed, "").unwrap();
                }
            });
        }
    });
    assert!(!failed.exists(), "a guest failed");
}

fn say(step: &str) {
    std::fs::write(format!("/job/{step}"), "").unwrap();
}

fn hear(step: &str) {
    while !Path::new("/job").join(step).exists() {
        assert!(!Path::new("/job/failed").exists(), "the other guest failed");
        std::thread::sleep(Duration::from_millis(300));
    }
}

/// Runs inside one of the guests.
pub fn play(role: &str) {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| (usual(panic), say("failed")).1));
    let n = if role == "target" { 1 } else { 2 };
    // The bridge loses its carrier with eth0, as a NIC does with its cable. Taking Soft-RoCE's own
    // interface down would break its connection manager for good.
    sh!("modprobe -a virtio_net sch_netem bridge; ip link add br0 up type bridge
        ip link set eth0 up master br0; ip address add 198.51.100.{n}/24 dev br0
        rdma link add rxe1 type rxe netdev br0");
    let endpoint =
        Endpoint { transport: Transport::Rdma, address: ([198, 51, 100, 1], 4420).into() };
    if role == "target" { target(endpoint) } else { host(endpoint) }
}

fn lose_packets() {
    sh!("tc qdisc add dev eth0 root netem loss 1%");
}

fn dropped() -> u32 {
    sh!("tc -s qdisc show dev eth0 | grep -oP 'dropped \\K[0-9]+'").parse().unwrap()
}

fn target(endpoint: Endpoint) {
    let target = Target::serving(
        Transport::Rdma,
        &format!(
            "listen: [{{{}, tos: 104}}]\n{}",
            endpoint.keys(),
            subsystem(&["path: a.img, size: 32M"])
        ),
    );
    let receives = target.total("receives_posted");
    say("serving");
    hear("loaded");
    sh!(
        "nft 'table ip lab {{ chain out {{ type filter hook output priority 0; ip dscp 26 counter; }}; }}'"
    );
    until("packets carry the type of service", || {
        !sh!("nft list table ip lab").contains("packets 0 ")
    });
    lose_packets();
    until("packets are dropped on the way out", || dropped() >= 10);
    sh!("tc qdisc del dev eth0 root");
    say("lossless");

    hear("cut the link");
    sh!("ip link set eth0 down");
    hear("noticed");
    sh!("ip link set eth0 up");

    hear("remove the device");
    sh!("rdma link delete rxe1; rdma link add rxe1 type rxe netdev br0");
    target.await_log("the RDMA device was removed");
    say("added");

    hear("vanished");
    until("the host is freed", || target.total("queues") == 0);
    assert!(
        target.log().lines().last().is_some_and(|line| line.contains("no Keep Alive came in time")),
        "{}",
        target.log()
    );
    assert_eq!([target.total("buffers_in_use"), target.total("receives_posted")], [0, receives]);
    say("freed");
}

fn host(endpoint: Endpoint) {
    hear("serving");
    let host = Connection::new(endpoint);
    let mut load = Load::start(&host.disk(1));
    lose_packets();
    say("loaded");
    until("packets are dropped on the way in", || dropped() >= 10);
    sh!("tc qdisc del dev eth0 root");
    hear("lossless");
    load.await_progress();

    say("cut the link");
    until("the host notices", || read(format!("/sys/class/nvme/{}/state", host.name)) != "live");
    say("noticed");
    host.await_state("live");
    load.await_progress();

    say("remove the device");
    hear("added");
    load.finish();

    sh!("tc qdisc add dev eth0 root netem loss 100%");
    say("vanished");
    hear("freed");
    // The guest is thrown away, and disconnecting from nothing is slow.
    std::mem::forget(host);
}
