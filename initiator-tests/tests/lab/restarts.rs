//! A restart while the kernel still keeps the last process, or its commands, for a stalled disk.

use std::fs::File;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::drive;
use initiator_tests::shell::{Background, Undo, assert_has, read, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{Transport, sh};
use rustix::fs::OFlags;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal, pidfd_getfd, pidfd_open};

use crate::Suite;
use crate::faults::Mapped;

const HEALTHY: &str = "path: a.img, size: 1M";
const FROZEN: &str = "/run/frozen";
const OLD: [u8; 4096] = [1; 4096];
const NEW: [u8; 4096] = [2; 4096];

pub fn add(suite: &mut Suite) {
    suite.here(a_store_that_the_last_process_keeps_holds_back_only_its_namespace);
    suite.here(all_is_closed_by_the_time_of_a_clean_exit);
    suite.cases(
        &[
            ("sigterm", (Signal::TERM, Transport::Tcp)),
            ("sigkill", (Signal::KILL, Transport::Rdma)),
        ],
        healthy_stores_are_served_while_the_kernel_keeps_the_last_process,
    );
    suite.guest(a_change_that_may_yet_land_keeps_the_state_folder_locked);
}

/// Holds one of the target's open files, as a command that the kernel still has would.
fn keep_open(target: &Target, name: &str) -> OwnedFd {
    let link =
        target.run(&format!("find /proc/{}/fd -lname '*/{name}' -printf '%f\n'", target.pid()));
    let process = pidfd_open(Pid::from_raw(target.pid() as i32).unwrap(), PidfdFlags::empty());
    let first = link.lines().map(|fd| fd.parse().unwrap()).min().unwrap();
    pidfd_getfd(process.unwrap(), first, PidfdGetfdFlags::empty()).unwrap()
}

fn a_store_that_the_last_process_keeps_holds_back_only_its_namespace() {
    let kept =
        ["path: own.img, size: 1M, cache: direct", "path: shared.img, size: 1M, shared: true"];
    let mut target = Target::serving(Transport::Tcp, &subsystem(&[HEALTHY, kept[0], kept[1]]));
    let commands = ["own.img", "shared.img"].map(|name| keep_open(&target, name));
    target.crash_and_restart();
    assert_eq!(Host::new(target.endpoint, 1).write(1, 0, &NEW), 0);
    for (nsid, name) in [(2, "own.img"), (3, "shared.img")] {
        assert_eq!(target.namespace(nsid)["state"], "failed");
        assert_has(&target.log(), &format!("{name} still has commands of the last process"));
    }
    drop(commands);
    until("they are served", || (2..=3).all(|nsid| target.namespace(nsid)["state"] == "ok"));
    target.stop();
}

fn all_is_closed_by_the_time_of_a_clean_exit() {
    let mut target = Target::serving(Transport::Tcp, &subsystem(&["backend: null, size: 1M"]));
    let closer = read(format!("/proc/{0}/task/{0}/children", target.pid()));
    assert_eq!(read(format!("/proc/{closer}/comm")), "closer");
    // As systemd does, to every process of the service.
    sh!("kill -TERM {closer}");
    assert_eq!(Host::new(target.endpoint, 1).write(1, 0, &NEW), 0);
    assert!(!read(format!("/proc/{closer}/status")).contains("zombie"));
    target.stop();
    assert_eq!(read(format!("/proc/{closer}/comm")), "");
}

fn mount_to_freeze() -> [Undo; 2] {
    let disk = drive("small512").0;
    sh!("mkdir -p {FROZEN}; mkfs.ext4 -qF {disk} 8M; mount {disk} {FROZEN}");
    [Undo(format!("fsfreeze -u {FROZEN}")), Undo(format!("umount {FROZEN}"))]
}

fn await_frozen_thread(target: &Target) {
    let stuck = format!("grep -q percpu_rwsem /proc/{}/task/*/wchan", target.pid());
    until("a thread is stuck", || target.attempt(&stuck).0 == 0);
}

fn healthy_stores_are_served_while_the_kernel_keeps_the_last_process(
    (signal, transport): (Signal, Transport),
) {
    let (_mount, mapped) = (mount_to_freeze(), Mapped::new());
    let frozen = format!("path: {FROZEN}/b.img, size: 64K, cache: buffered");
    let yaml = subsystem(&[HEALTHY, &mapped.keys(), &frozen])
        + &format!("metrics: {{listen: '{}'}}\n", Endpoint::new(Transport::Tcp).address);
    let mut target = Target::serving(transport, &yaml);
    let _thaw = Undo(format!("fsfreeze -u {FROZEN}"));
    let mut host = Host::new(target.endpoint, 1);
    sh!("fsfreeze -f {FROZEN}");
    host.io.submit(blocks(WRITE, 3, 0, 1), Data::InCapsule(&OLD));
    await_frozen_thread(&target);
    if signal == Signal::KILL {
        // The disk ends this one only when no reactor is left to hear of it.
        mapped.stall();
        host.io.submit(blocks(WRITE, 2, 0, 1), Data::InCapsule(&OLD));
        assert_eq!(host.write(1, 0, &OLD), 0);
    }
    let mut old = target.leave_behind(signal);
    host.admin.await_end();
    if signal == Signal::KILL {
        let claim = File::options()
            .read(true)
            .custom_flags(OFlags::EXCL.bits() as i32)
            .open("/dev/mapper/lab");
        assert_eq!(claim.unwrap_err().kind(), ErrorKind::ResourceBusy);
        mapped.resume();
    }

    target.start();
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!([host.write(1, 0, &NEW), host.write(2, 0, &NEW)], [0; 2]);
    assert_eq!(target.namespace(3)["state"], "failed");
    assert!(old.try_wait().unwrap().is_none());

    sh!("fsfreeze -u {FROZEN}");
    until("it is served", || target.namespace(3)["state"] == "ok");
    assert_eq!(Host::new(target.endpoint, 2).write(3, 0, &NEW), 0);
    old.wait().unwrap();
    assert!(target.stored(&format!("{FROZEN}/b.img"), 0, 4096) == NEW);
    target.stop();
}

fn a_change_that_may_yet_land_keeps_the_state_folder_locked() {
    let (_mount, state) = (mount_to_freeze(), format!("{FROZEN}/state"));
    let yaml = |stores| format!("state_dir: {state}\n{}", subsystem(stores));
    let mut target = Target::serving(Transport::Tcp, &yaml(&[]));
    let _thaw = Undo(format!("fsfreeze -u {FROZEN}"));
    target.configure(&yaml(&[HEALTHY]));
    sh!("fsfreeze -f {FROZEN}");
    let _reload = Background::start(&format!("exec nvmeofd reload --socket {state}"));
    await_frozen_thread(&target);
    let mut old = target.leave_behind(Signal::KILL);
    until("the port is free", || TcpListener::bind(target.endpoint.address).is_ok());
    assert_eq!(target.attempt(&format!("flock -w 1 {state} true")).0, 1);
    sh!("fsfreeze -u {FROZEN}; flock {state} true");
    old.wait().unwrap();
}
