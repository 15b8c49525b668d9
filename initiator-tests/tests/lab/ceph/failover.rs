//! The kernel's host through failovers. The cluster runs on this machine, and the targets in a guest.

use std::time::Instant;

use initiator_tests::ceph::Cluster;
use initiator_tests::kernel::{Connection, Load, entries, identity};
use initiator_tests::shell::{read, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, sh};
use rustix::process::Signal;

use super::pair::*;
use crate::{Suite, vm};

pub const ROLE: &str = "failover";
const REACH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/reach-ceph");

pub fn add(suite: &mut Suite) {
    suite.alone(fio_verifies_over_rdma_through_a_kill_a_freeze_a_cut_and_a_drain);
}

fn fio_verifies_over_rdma_through_a_kill_a_freeze_a_cut_and_a_drain() {
    let (cluster, job) = (Cluster::shared(), tempfile::tempdir().unwrap());
    let (pool, own) = (cluster.new_pool(), std::env::current_exe().unwrap());
    let keys = cluster.keys();
    let mut vm =
        vm(&format!("LAB_ROLE={ROLE} LAB_KEYS='{keys}' LAB_POOL={pool} '{}'", own.display()));
    vm.env("LAB_JOB", job.path()).env("LAB_TIMEOUT", "500");
    assert!(
        vm.args(["-netdev", "user,id=out", "-device", "virtio-net-pci,netdev=out,romfile="])
            .status()
            .unwrap()
            .success()
    );
    let seen = std::fs::read(job.path().join("disk")).unwrap();
    assert!(seen.len() == 16 << 20 && seen.iter().any(|&byte| byte != 0));
    assert!(seen == cluster.export(&format!("{pool}/one")));
}

/// Runs inside the guest.
pub fn play() {
    let [keys, pool] = ["LAB_KEYS", "LAB_POOL"].map(|name| std::env::var(name).unwrap());
    sh!("{REACH}");
    let yaml = subsystem(&[&format!("rbd: {pool}/one, size: 16MiB")]);
    let mut targets = [0, 1].map(|n| {
        let mut target = Target::new(Transport::Rdma);
        // By which the firewall tells them apart.
        target.wrapper = format!("setpriv --keep-groups --regid {}", 1000 + n);
        target.configure(&member_yaml(&keys, &pool, NAMES[n], &yaml));
        target.start();
        target
    });
    until("both are members", || {
        targets.iter().all(|own| own.status()["group"]["members"][1].is_object())
    });
    sh!("nvme connect-all {} {} --reconnect-delay 1", targets[0].endpoint.flags(), identity(1));
    let hosts = targets.each_ref().map(|target| {
        let address = format!("trsvcid={}", target.endpoint.address.port());
        let mut all = entries("/sys/class/nvme").into_iter();
        let own = all
            .find(|own| read(own.join("address")).contains(&address))
            .expect("discovery lists both");
        Connection { name: own.file_name().unwrap().to_str().unwrap().into() }
    });
    let disk = hosts[0].disk(1);
    let mut load = Load::start(&disk);
    for mishap in ["kill", "freeze", "cut", "drain"] {
        let (old, began) = (owner(&targets, 1), Instant::now());
        match mishap {
            "kill" => drop(targets[old].end(Signal::KILL)),
            "freeze" => targets[old].freeze(),
            "cut" => drop(sh!(
                "nft add rule ip ceph cut meta skgid {} ip daddr 10.0.2.2 drop",
                1000 + old
            )),
            _ => drop(targets[old].admin("drain")),
        }
        await_shares(&targets[1 - old..][..1], &[1]);
        load.await_progress();
        println!("fio goes on {:.1?} after a {mishap}", began.elapsed());
        match mishap {
            "kill" => targets[old].start(),
            "freeze" => targets[old].signal(Signal::CONT),
            "cut" => drop(sh!("nft flush chain ip ceph cut")),
            _ => drop(targets[old].admin("drain --undo")),
        }
        let is_back =
            |target: &Target| target.status()["group"]["members"][1]["state"] == "serving";
        until("it is back", || {
            targets.iter().all(is_back) && targets[old].status()["group"]["is_member"] == true
        });
        hosts[old].await_state("live");
    }
    load.finish();
    sh!("dd if={disk} of=/job/disk bs=1M iflag=direct status=none");
}
