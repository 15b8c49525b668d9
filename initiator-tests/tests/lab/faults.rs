//! Disks, file systems and RDMA devices that fail.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::{Connection, Load, drive, verify};
use initiator_tests::shell::{Background, Undo, assert_has, attempt, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{NQN, Transport, pattern, sh};
use rustix::process::Signal;

use crate::Suite;

const FILE: &str = "path: a.img, size: 32M";

pub fn add(suite: &mut Suite) {
    suite.both(sigterm_under_load_exits_cleanly_and_loses_nothing);
    suite.guest(the_rdma_device_can_be_removed_and_added_again);
    suite.both(an_address_may_appear_after_the_start);
    suite.guest(backing_errors_reach_the_host_and_pass);
    suite.guest(a_failed_flush_is_never_hidden_until_confirmed);
    suite.guest(a_full_file_system_is_enospc);
    suite.guest(a_shrunken_file_fails_and_never_reads_as_zeroes);
    suite.guest(an_unplugged_disk_fails_alone_and_returns);
    suite.guest(a_stalled_disk_stalls_nothing_else_and_can_be_removed);
    suite.cases(
        &[
            ("direct", (false, "direct")),
            ("buffered", (false, "buffered")),
            ("file", (true, "direct")),
            ("buffered_file", (true, "buffered")),
        ],
        flush_and_fua_survive_a_dropped_cache,
    );
}

/// A device-mapper disk on top of an emulated drive.
pub struct Mapped {
    below: String,
    _undo: Undo,
}

impl Mapped {
    pub fn new() -> Self {
        let below = drive("plain4096").0;
        sh!(
            "modprobe -a dm_mod dm_flakey; dmsetup --noudevsync create lab --table '0 131072 linear {below} 0'; dmsetup mknodes"
        );
        Self {
            below,
            _undo: Undo(
                "dmsetup --noudevsync resume lab; dmsetup --noudevsync remove --retry lab".into(),
            ),
        }
    }

    pub fn keys(&self) -> String {
        "path: /dev/mapper/lab".into()
    }

    pub fn stall(&self) {
        sh!("dmsetup --noudevsync suspend --nolockfs lab");
    }

    pub fn resume(&self) {
        sh!("dmsetup --noudevsync resume --nolockfs lab");
    }

    pub fn refuse_writes(&self) {
        self.switch_to("flakey", "0 600 1 error_writes");
    }

    pub fn heal(&self) {
        self.switch_to("linear", "");
    }

    fn switch_to(&self, kind: &str, arguments: &str) {
        sh!("dmsetup load lab --table '0 131072 {kind} {} 0 {arguments}'", self.below);
        self.resume();
    }
}

fn sigterm_under_load_exits_cleanly_and_loses_nothing(transport: Transport) {
    let mut target = Target::serving(transport, &subsystem(&[FILE]));
    let host = Connection::new(target.endpoint);
    let mut load = Load::start(&host.disk(1));
    for signal in [Signal::TERM, Signal::INT] {
        assert_eq!(target.end(signal), Some(0));
        assert_has(&target.log(), r#""reason":"the target is stopping""#);
        target.start();
        load.await_progress();
    }
    load.finish();
}

fn the_rdma_device_can_be_removed_and_added_again() {
    for ip in ["192.0.2.1", "0.0.0.0"] {
        let endpoint = Endpoint::new(Transport::Rdma);
        let target = Target::serving(
            Transport::Rdma,
            &format!("listen: [{{{}}}]\n{}", endpoint.at(ip).keys(), subsystem(&[FILE])),
        );
        // The kernel deletes its own controllers with the device, so the host connects anew.
        let (host, job) = (Connection::new(endpoint), "--bs=16k --iodepth=8 --size=2M");
        verify(&host.disk(1), job);
        let mut busy = Background::start(&format!(
            "exec fio --name=x --filename={} --direct=1 --ioengine=io_uring --rw=randwrite --offset=16M --iodepth=32 --time_based --runtime=600",
            host.disk(1)
        ));
        until("commands are in flight", || target.total("commands") > 4);
        initiator_tests::host::rdma::remove_device();
        sh!("rdma link add rxe0 type rxe netdev d0");
        until("the other fio has ended", || !busy.is_running());
        drop(host);
        until("it listens again", || target.status()["listeners"][0]["state"] == "listening");
        assert_eq!([target.total("buffers_in_use"), target.total("queues")], [0; 2]);
        verify(&Connection::new(endpoint).disk(1), &format!("{job} --verify_only"));
    }
}

fn an_address_may_appear_after_the_start(transport: Transport) {
    let endpoint = Endpoint::new(transport).at("192.0.2.9");
    let target = Target::serving(
        transport,
        &format!("listen: [{{{}}}]\n{}", endpoint.keys(), subsystem(&[FILE])),
    );
    assert_has(&target.admin("status"), "192.0.2.9 is not an address of this machine");
    let _undo = Undo("ip address del 192.0.2.9/24 dev d0".into());
    sh!("ip address add 192.0.2.9/24 dev d0");
    until("it listens", || target.status()["listeners"][0]["state"] == "listening");
    verify(&Connection::new(endpoint).disk(1), "--bs=16k --size=256k");
}

fn backing_errors_reach_the_host_and_pass() {
    let mapped = Mapped::new();
    let target = Target::serving(Transport::Rdma, &subsystem(&[&mapped.keys(), FILE]));
    let host = Connection::new(target.endpoint);
    let (disk, load, job) =
        (host.disk(1), Load::start(&host.disk(2)), "--bs=16k --iodepth=8 --size=1M");
    verify(&disk, job);
    mapped.switch_to("flakey", "0 600");
    for direction in [
        format!("if={disk} of=/dev/null iflag=direct"),
        format!("if=/dev/zero of={disk} seek=999 oflag=direct"),
    ] {
        assert_has(&attempt(&format!("dd {direction} bs=4k count=1")).1, "error");
    }
    mapped.heal();
    verify(&disk, &format!("{job} --verify_only"));
    assert_ne!(host.json("smart-log")["media_errors"].to_string().trim_matches('"'), "0");
    load.finish();
}

fn a_failed_flush_is_never_hidden_until_confirmed() {
    let mapped = Mapped::new();
    let mut target =
        Target::serving(Transport::Rdma, &subsystem(&[&(mapped.keys() + ", cache: buffered")]));
    let host = Connection::new(target.endpoint);
    let (disk, mut other) = (host.disk(1), Host::new(target.endpoint, 2));
    mapped.refuse_writes();
    assert_eq!(other.write(1, 0, &[1; 4096]), 0);
    assert_has(&attempt(&format!("nvme flush {disk}")).1, "Write Fault");
    // The kernel has dropped the pages, so its next fsync would succeed.
    mapped.heal();
    assert_eq!(
        [other.flush(1), other.io.run(fua(blocks(WRITE, 1, 0, 1)), Data::Out(&[1; 4096])).code()],
        [0x280; 2]
    );
    // A kernel host whose target dies in mid-connect takes a minute to leave.
    drop(host);
    target.crash_and_restart();
    assert_eq!(
        (Host::new(target.endpoint, 2).flush(1), target.namespace(1)["state"].take()),
        (0x280, "flush_failed".into())
    );
    target.admin(&format!("confirm {NQN} 1"));
    assert_eq!(Host::new(target.endpoint, 2).flush(1), 0);
    target.crash_and_restart();
    assert_eq!(Host::new(target.endpoint, 2).flush(1), 0);
}

fn a_full_file_system_is_enospc() {
    let mapped = Mapped::new();
    let _undo = Undo("umount /run/small".into());
    sh!(
        "mkdir -p /run/small; mkfs.ext4 -q -F -O ^has_journal {} 8M; mount /dev/mapper/lab /run/small",
        &mapped.keys()[6..]
    );
    let target =
        Target::serving(Transport::Rdma, &subsystem(&["path: /run/small/a.img, size: 64M"]));
    let host = Connection::new(target.endpoint);
    let (disk, job) = (host.disk(1), "--bs=16k --iodepth=8 --size=1M");
    verify(&disk, job);
    assert_has(
        &attempt(&format!("dd if=/dev/zero of={disk} bs=1M seek=1 count=32 oflag=direct")).1,
        "No space left",
    );
    verify(&disk, &format!("{job} --verify_only"));
    sh!("blkdiscard -f {disk}");
    verify(&disk, &format!("{job} --offset=40M"));
}

fn a_shrunken_file_fails_and_never_reads_as_zeroes() {
    let target = Target::serving(Transport::Rdma, &subsystem(&[FILE, "path: b.img, size: 32M"]));
    let (kernel, mut host) = (Connection::new(target.endpoint), Host::new(target.endpoint, 2));
    let load = Load::start(&kernel.disk(2));
    assert_eq!(host.write(1, 1000, &[1; 4096]), 0);
    target.run("truncate -s 1M a.img");
    assert!(
        [
            host.try_read(1, 1000, 4096).code(),
            host.write(1, 2000, &[1; 4096]),
            host.try_read(1, 1000, 4096).code()
        ]
        .iter()
        .all(|&code| code != 0)
    );
    until("the namespace says why", || {
        target.namespace(1)["problem"].as_str().is_some_and(|text| text.contains("has shrunk from"))
    });
    assert_eq!(target.run("stat -c %s a.img"), "1048576");
    load.finish();
}

fn an_unplugged_disk_fails_alone_and_returns() {
    let link = || sh!("ln -sf {} /run/drive", drive("plain4096").0);
    link();
    let target = Target::serving(Transport::Rdma, &subsystem(&["path: /run/drive", FILE]));
    let host = Connection::new(target.endpoint);
    let (load, job) = (Load::start(&host.disk(2)), "--bs=16k --iodepth=8 --size=1M");
    verify(&host.disk(1), job);
    let mut other = Host::new(target.endpoint, 2);
    assert_eq!(other.flush(1), 0);
    sh!("echo 1 > $(dirname $(grep -l plain4096 /sys/class/nvme/*/serial))/device/remove");
    assert_eq!([other.try_read(1, 0, 4096).code(), other.write(1, 0, &[1; 4096])], [0x302; 2]);
    assert_eq!(target.namespace(1)["state"], "failed");
    // Another disk under the same name is not served in its place.
    sh!("ln -sf {} /run/drive; echo 1 > /sys/bus/pci/rescan", drive("small512").0);
    until("the other disk is refused", || {
        target.namespace(1)["problem"].as_str().is_some_and(|text| text.contains("was served from"))
    });
    link();
    verify(&host.disk(1), &format!("{job} --verify_only"));
    assert_eq!(other.flush(1), 0);
    load.finish();
}

fn a_stalled_disk_stalls_nothing_else_and_can_be_removed() {
    let mapped = Mapped::new();
    let mut target = Target::new(Transport::Rdma);
    target.configure(&subsystem(&[FILE, &mapped.keys()]));
    target.start();
    let host = Connection::new(target.endpoint);
    let (disk, stalled) = (host.disk(1), host.disk(2));
    sh!("dmesg -C");
    mapped.stall();
    let mut stuck = Background::start(&format!(
        "exec fio --name=x --filename={stalled} --direct=1 --ioengine=io_uring --rw=randwrite --bssplit=4k/50:128k/30:1M/20 --iodepth=64 --size=64M"
    ));
    until("commands pile up", || target.total("commands") >= 60);
    verify(&disk, "--bssplit=4k/50:128k/30:1M/20 --iodepth=16 --size=8M");
    // This outlasts the keep-alive time, since the barrier waits for its deadline.
    assert_has(&target.reload(&subsystem(&[FILE]), "--force"), "a stalled disk still has commands");
    verify(&disk, "--bs=4k --iodepth=16 --size=256k");
    assert!(!sh!("dmesg").contains("error recovery") && !target.log().contains("Keep Alive"));
    mapped.resume();
    until("everything is freed", || !stuck.is_running() && target.total("buffers_in_use") == 0);
    until("the disk is closed", || sh!("dmsetup info -c --noheadings -o open lab") == "0");
}

/// null_blk keeps writes in a cache until a flush or FUA, and drops that when it is switched off.
fn flush_and_fua_survive_a_dropped_cache((on_file, cache): (bool, &str)) {
    let device = "/sys/kernel/config/nullb/cut";
    let _undo = Undo(format!("umount /run/cut; rmdir {device}"));
    sh!(
        "modprobe null_blk nr_devices=0; mkdir -p {device} /run/cut; cd {device}; echo 1 > memory_backed; echo 48 > cache_size; echo 32 > size; echo 4096 > blocksize; echo 1 > power"
    );
    let path = if on_file { "/run/cut/a.img" } else { "/dev/cut" };
    if on_file {
        sh!("mkfs.ext4 -q -b 4096 /dev/cut; mount -o commit=600 /dev/cut /run/cut");
    }
    for (round, durable) in [(1, "--force-unit-access"), (2, "&& nvme flush $disk")] {
        let size = if on_file { ", size: 8M" } else { "" };
        let mut target = Target::serving(
            Transport::Rdma,
            &subsystem(&[&format!("path: {path}, cache: {cache}{size}")]),
        );
        let (host, data) = (Connection::new(target.endpoint), pattern(round, 4096));
        std::fs::write(target.path("data"), &data).unwrap();
        target.run(&format!("disk={}; nvme write $disk -s {round} -z 4096 -d data {durable}; nvme write $disk -s 10{round} -z 4096 -d data", host.disk(1)));
        target.end(Signal::KILL);
        let (before, after) = (
            "xfs_io -x -c shutdown /run/cut; until umount /run/cut; do sleep 0.1; done",
            "mount -o commit=600 /dev/cut /run/cut",
        );
        let [before, after] = if on_file { [before, after] } else { [":"; 2] };
        sh!("{before}; echo 0 > {device}/power; echo 1 > {device}/power; {after}");
        assert!(target.stored(path, round * 4096, 4096) == data, "round {round} lost durable data");
        assert!(
            target.stored(path, (100 + round) * 4096, 4096) != data,
            "the cut dropped nothing, so it proves nothing"
        );
    }
}
