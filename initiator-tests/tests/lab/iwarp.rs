//! iWARP, on siw.

use initiator_tests::kernel::{self, Connection, Load, verify};
use initiator_tests::shell::{Undo, assert_has, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{NQN, Transport, sh};

use crate::Suite;
use crate::selftest::Selftest;

const ADDRESS: &str = "203.0.113.1";

pub fn add(suite: &mut Suite) {
    suite.guest(fio_verifies_every_size_and_depth_with_a_quiet_kernel_log);
    suite.guest(a_reset_and_a_crash_under_load_cost_the_host_no_error);
    suite.guest(selftest_passes);
}

/// The device is there until this is dropped.
fn add_device() -> Undo {
    let undo = Undo("rdma link delete siw0; ip link delete d1".into());
    sh!("{}/lab/iwarp", env!("CARGO_MANIFEST_DIR"));
    undo
}

fn serving() -> Target {
    let mut target = Target::new(Transport::Rdma);
    target.endpoint = Endpoint::new(Transport::Rdma).at(ADDRESS);
    let namespaces = ["path: a.img, size: 64M, block_size: 512", "path: b.img, size: 64M"];
    target.configure(&subsystem(&namespaces));
    target.start();
    target
}

fn await_release(target: &Target) {
    until("the target holds nothing for any host", || {
        ["queues", "commands", "buffers_in_use"].iter().all(|name| target.total(name) == 0)
    });
}

fn fio_verifies_every_size_and_depth_with_a_quiet_kernel_log() {
    let _device = add_device();
    sh!("dmesg -C");
    let mut target = serving();
    assert_has(&sh!("nvme discover {} {}", target.endpoint.flags(), kernel::identity(1)), NQN);
    let host = Connection::new(target.endpoint);
    let disk = host.disk(1);
    assert_has(&sh!("rdma resource show qp link siw0"), "comm rdma-opening");
    assert_eq!(host.json("id-ctrl")["ioccsz"], 4, "a capsule holds only its command");
    for (sizes, depth, size) in
        [("512-512", 1, "64k"), ("512-16k", 128, "4M"), ("512-1M", 16, "12M"), ("4M-4M", 3, "12M")]
    {
        verify(&disk, &format!("--bsrange={sizes} --iodepth={depth} --size={size}"));
    }
    target.run(&format!("cmp -n 12M {disk} a.img"));
    drop(host);
    await_release(&target);
    target.stop();
    assert_eq!(sh!("dmesg --level=warn,err,crit | grep -iE 'nvme|siw' || true"), "");
    assert!(!target.log().contains("WARN"), "{}", target.log());
}

fn a_reset_and_a_crash_under_load_cost_the_host_no_error() {
    let _device = add_device();
    let mut target = serving();
    let host = Connection::new(target.endpoint);
    let mut load = Load::start(&host.disk(2));
    sh!("echo 1 > /sys/class/nvme/{}/reset_controller", host.name);
    load.await_progress();
    target.crash_and_restart();
    load.finish();
    drop(host);
    await_release(&target);
}

fn selftest_passes() {
    let _device = add_device();
    let report = Selftest::start(&format!("--address {ADDRESS} --seconds 0.05")).finish(true);
    assert_eq!(report["tests"][0]["device"]["name"], "siw0");
    let findings = report["findings"].to_string();
    assert_has(&findings, "siw0 is Soft-iWARP");
    assert_has(&findings, &format!("{ADDRESS} is on siw0"));
}
