//! How transfers reach a drive, by counts that emulation does not blur.

use std::path::Path;

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::{attribute, drive, entries};
use initiator_tests::shell::{Undo, read, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, pattern, sh};

use crate::Suite;

const KINDS: [(&str, bool); 2] = [("block", false), ("passthrough", true)];
const TRACING: &str = "/sys/kernel/tracing";

pub fn add(suite: &mut Suite) {
    suite.cases(&KINDS, a_large_transfer_is_at_the_drive_all_at_once_and_needs_no_worker);
    suite.cases(&KINDS, a_drive_with_poll_queues_raises_no_interrupts);
    suite.guest(a_file_on_tmpfs_is_read_without_a_worker);
}

fn serve(serial: &str, passthrough: bool) -> (Target, Host) {
    let disk = drive(serial).0;
    let keys = format!("path: {disk}, passthrough: {passthrough}");
    let target = Target::serving(Transport::Tcp, &subsystem(&[&keys]));
    let block_size = attribute(&disk, "queue/logical_block_size").parse().unwrap();
    let host = Host { block_size, ..Host::new(target.endpoint, 1) };
    (target, host)
}

fn workers(target: &Target) -> usize {
    let threads = entries(format!("/proc/{}/task", target.pid()));
    threads.iter().filter(|own| read(own.join("comm")).starts_with("iou-wrk")).count()
}

fn a_file_on_tmpfs_is_read_without_a_worker() {
    let (path, data) = ("/dev/shm/pieces.img", pattern(16, 1 << 20));
    let _undo = Undo(format!("rm {path}"));
    std::fs::write(path, &data).unwrap();
    let mut target = Target::serving(Transport::Tcp, &subsystem(&[&format!("path: {path}")]));
    let mut host = Host::new(target.endpoint, 1);
    assert!(host.read(1, 0, 1 << 20) == data);
    assert_eq!(workers(&target), 0);
    assert_eq!(host.write(1, 1, &data[..8192]), 0);
    assert!(host.read(1, 1, 8192) == data[..8192]);
    target.stop();
}

/// The drive takes 64 KiB at once.
fn a_large_transfer_is_at_the_drive_all_at_once_and_needs_no_worker(passthrough: bool) {
    let (mut target, mut host) = serve("small512", passthrough);
    let data = pattern(15, 1 << 20);
    sh!("mount -t tracefs none {TRACING}; cd {TRACING}; echo > trace; echo 1 > events/nvme/enable");
    let _undo = Undo(format!("echo 0 > {TRACING}/events/nvme/enable; umount {TRACING}"));
    assert_eq!(host.write(1, 5, &data), 0);
    assert!(host.read(1, 5, 1 << 20) == data);
    let (mut at_drive, mut most, mut all) = (0, 0, 0);
    for line in read(format!("{TRACING}/trace")).lines().filter(|own| !own.contains("qid=0")) {
        let begins = i32::from(line.contains("nvme_setup_cmd"));
        at_drive += begins - i32::from(line.contains("nvme_complete_rq"));
        (most, all) = (most.max(at_drive), all + begins);
    }
    assert_eq!((all, workers(&target)), (32, 0));
    assert!(most > 1, "{most} at once");
    target.stop();
}

/// Gives a drive this many poll queues, and returns its controller's name.
fn set_poll_queues(serial: &str, count: u32) -> String {
    drive(serial);
    let mut controllers = entries("/sys/class/nvme").into_iter();
    let own = controllers.find(|own| read(own.join("serial")) == serial).unwrap();
    let address = read(own.join("address"));
    sh!("cd /sys/bus/pci/drivers/nvme; echo {address} > unbind
        echo {count} > /sys/module/nvme/parameters/poll_queues; echo {address} > bind");
    drive(serial);
    until("it is live", || read(own.join("state")) == "live");
    Path::new(&own).file_name().unwrap().display().to_string()
}

fn a_drive_with_poll_queues_raises_no_interrupts(passthrough: bool) {
    let counts = [1, 0].map(|poll_queues| {
        let controller = set_poll_queues("plain4096", poll_queues);
        let (mut target, mut host) = serve("plain4096", passthrough);
        let sum = format!("awk '/{controller}q[1-9]/ {{ sum += $2 + $3 }} END {{ print sum }}'");
        let interrupts = || sh!("{sum} /proc/interrupts").parse::<u32>().unwrap();
        let before = interrupts();
        for (slba, bytes) in (0..).zip([4096, 65536, 1 << 20, 4096]) {
            let data = pattern(slba, bytes);
            assert_eq!(host.write(1, slba, &data), 0);
            assert!(host.read(1, slba, bytes) == data);
        }
        let count = interrupts() - before;
        let durable = host.io.run(fua(blocks(WRITE, 1, 0, 1)), Data::InCapsule(&[5; 4096]));
        assert_eq!(
            [durable.code(), host.flush(1), host.io.code(blocks(WRITE_ZEROES, 1, 1, 1))],
            [0; 3]
        );
        assert!(host.read(1, 0, 8192) == [[5; 4096], [0; 4096]].concat());
        target.stop();
        count
    });
    assert!(counts[0] == 0 && counts[1] >= 8, "{counts:?}");
}
