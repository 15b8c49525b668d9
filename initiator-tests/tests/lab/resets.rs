//! Hosts see only a pause when the kernel resets a drive.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use initiator_tests::disguise::{DisguisedDrive, is_identify_controller};
use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::{Connection, Load, drive, entries};
use initiator_tests::shell::{read, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, pattern, sh};

use crate::Suite;

/// Past the blocks that fio uses.
const OWN_BLOCK: u64 = 5000;

pub fn add(suite: &mut Suite) {
    suite.cases(
        &[
            ("one_controller", ("plain4096", 1, true)),
            ("two_controllers", ("dual", 2, true)),
            ("block", ("dual", 2, false)),
        ],
        of_an_emulated_drive,
    );
    suite.guest(of_a_drive_without_multipath);
    suite.guest(a_drive_that_stays_away_is_a_stall_and_then_a_loss);
}

fn controllers(serial: &str) -> Vec<String> {
    let all = entries("/sys/class/nvme").into_iter();
    all.filter(|own| read(own.join("serial")) == serial)
        .map(|own| own.display().to_string())
        .collect()
}

fn of_an_emulated_drive((serial, count, passthrough): (&str, usize, bool)) {
    let disk = drive(serial).0;
    until("each controller is there", || controllers(serial).len() == count);
    under_load(&format!("path: {disk}, passthrough: {passthrough}"), &controllers(serial));
}

/// From QEMU 10 every emulated drive says that it may have more controllers.
fn of_a_drive_without_multipath() {
    let drive = DisguisedDrive::new(|page| {
        if is_identify_controller(page) {
            page[76] = 0;
        }
    });
    let controller = format!("/sys/class/nvme/{}", drive.connection.name);
    let generic = || sh!("cd {controller}; ls -d ng* || true");
    until("the controller has the namespace", || generic().starts_with("ng"));
    under_load(&format!("path: /dev/{}", generic()), &[controller]);
}

/// Resets each controller, and then all at once, twice over.
fn under_load(keys: &str, controllers: &[String]) {
    let mut target = Target::serving(Transport::Rdma, &subsystem(&[keys]));
    let (kernel, endpoint, done) =
        (Connection::new(target.endpoint), target.endpoint, AtomicBool::new(false));
    let mut load = Load::start(&kernel.disk(1));
    std::thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        // Unlike the kernel's host, this one tries nothing again.
        scope.spawn(|| {
            let mut host = Host::new(endpoint, 2);
            for data in (0..).map(|seed| pattern(seed, 8192)).take_while(|_| !done.load(SeqCst)) {
                assert_eq!((host.write(1, OWN_BLOCK, &data), host.flush(1)), (0, 0));
                assert!(host.read(1, OWN_BLOCK, 8192) == data);
            }
        });
        for group in controllers.chunks(1).chain([controllers, controllers]) {
            let reset =
                |own: &String| std::fs::write(format!("{own}/reset_controller"), "1").unwrap();
            std::thread::scope(|all| {
                group.iter().for_each(|own| _ = all.spawn(move || reset(own)))
            });
            load.await_progress();
        }
    });
    load.finish();
    let namespace = target.namespace(1);
    assert_eq!((&namespace["state"], &namespace["counters"]["errors"]), (&"ok".into(), &0.into()));
    drop(kernel);
    target.stop();
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn a_drive_that_stays_away_is_a_stall_and_then_a_loss() {
    let mut drive = DisguisedDrive::new(|_| ());
    let keys = format!("path: {}, passthrough: true", drive.connection.disk(1));
    let yaml =
        "engine: {cpus: [0], memory: 42MiB, stall_timeout: 4s}\n".to_owned() + &subsystem(&[&keys]);
    let target = Target::serving(Transport::Tcp, &yaml);
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.write(1, 0, &[1; 4096]), 0);

    drive.target.stop();
    drive.connection.await_state("connecting");
    let write = host.io.submit(blocks(WRITE, 1, 0, 1), Data::InCapsule(&[2; 4096]));
    assert_eq!((host.flush(1), host.io.wait(write).code()), (0x300, 0x300));
    drive.target.start();
    drive.connection.await_state("live");
    until("it flushes again", || host.flush(1) == 0);
    // A write that was given up does not land late.
    assert!(host.read(1, 0, 4096) == [1; 4096]);

    drive.target.stop();
    drive.connection.await_state("connecting");
    let read = host.io.submit(blocks(READ, 1, 0, 1), Data::In(4096));
    drop(drive);
    assert_eq!(host.io.wait(read).code(), 0x302);
    assert_eq!(target.namespace(1)["state"], "failed");
}
