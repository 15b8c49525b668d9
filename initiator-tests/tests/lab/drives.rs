//! Finding an NVMe drive for passthrough, and what the kernel lets through to it.

use initiator_tests::disguise::{DisguisedDrive, is_identify_controller};
use initiator_tests::host::Host;
use initiator_tests::host::commands::*;
use initiator_tests::kernel::drive;
use initiator_tests::shell::{Undo, assert_has, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, pattern, sh};

use crate::Suite;

/// As the shipped unit has it.
const NO_CAPABILITIES: &str = "setpriv --bounding-set -all";

pub fn add(suite: &mut Suite) {
    suite.guest(a_link_to_the_block_device_is_passed_through);
    suite.guest(a_drive_with_no_effects_log_is_refused_with_the_cure);
    suite.guest(commands_that_the_effects_log_omits_are_done_in_other_ways);
    suite.guest(drives_are_served_without_capabilities);
    suite.guest(only_a_whole_nvme_namespace_is_passed_through);
}

fn a_link_to_the_block_device_is_passed_through() {
    let ((block, generic), mut target) = (drive("plain4096"), Target::new(Transport::Tcp));
    target.run(&format!("ln -s {block} by-id"));
    target.configure(&subsystem(&["path: by-id, passthrough: true"]));
    target.start();
    let (first, data) = (target.namespace(1), pattern(14, 8192));
    assert_eq!(first["backend"], "passthrough");
    assert_has(&sh!("ls -l /proc/{}/fd", target.pid()), &generic);
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.write(1, 3, &data), 0);

    for (keys, backend, change) in [
        (format!("path: {generic}"), "passthrough", "path"),
        ("path: by-id, passthrough: true".into(), "passthrough", "path"),
        ("path: by-id".into(), "block", "passthrough"),
        ("path: by-id, passthrough: true".into(), "passthrough", "passthrough"),
    ] {
        assert_has(&target.reload(&subsystem(&[&keys]), "--force"), change);
        until("it is served anew", || target.namespace(1)["backend"] == backend);
        assert_eq!(target.namespace(1)["uuid"], first["uuid"]);
        assert!(host.read(1, 3, 8192) == data);
    }

    target.run(&format!("ln -sfn {} by-id", drive("small512").0));
    until("the other drive is noticed", || target.namespace(1)["state"] == "failed");
}

fn only_a_whole_nvme_namespace_is_passed_through() {
    let ((block, _), target) = (drive("small512"), Target::new(Transport::Tcp));
    let _undo = Undo(format!("delpart {block} 1"));
    target.run(&format!("addpart {block} 1 2048 16384; truncate -s 1M a.img"));
    for (path, words) in [
        (format!("{block}p1"), "is not an NVMe namespace"),
        ("a.img".into(), "is not an NVMe namespace"),
        ("absent, size: 1M".into(), "No such file"),
    ] {
        target.configure(&subsystem(&[&format!("path: {path}, passthrough: true")]));
        let (status, output) = target.attempt("nvmeofd check nvmeofd.yaml");
        assert!(status == 2 && output.contains(words), "{output}");
    }
}

fn passing_through(wrapper: &str, namespaces: &[&str]) -> Target {
    let mut target = Target::new(Transport::Tcp);
    let keys: Vec<_> =
        namespaces.iter().map(|own| format!("passthrough: true, path: {own}")).collect();
    target.configure(&subsystem(&keys.iter().map(String::as_str).collect::<Vec<_>>()));
    target.wrapper = wrapper.into();
    target
}

fn a_drive_with_no_effects_log_is_refused_with_the_cure() {
    let drive = DisguisedDrive::new(|page| {
        if is_identify_controller(page) {
            page[261] &= !2;
        }
    });
    let disk = drive.connection.disk(1);
    let mut target = passing_through("setpriv --bounding-set -all,+sys_admin", &[&disk]);
    for command in ["check", "serve --config"] {
        let (status, output) =
            target.attempt(&format!("{NO_CAPABILITIES} nvmeofd {command} nvmeofd.yaml"));
        assert_eq!(status, 2, "{output}");
        assert_has(&output, "has no effects log");
        assert_has(&output, "AmbientCapabilities=CAP_SYS_ADMIN");
    }
    target.start();
    // No probe has reached the drive.
    let counters = drive.target.namespace(1)["counters"].take();
    assert_eq!([&counters["errors"], &counters["writes"]], [0, 0]);
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!((host.write(1, 0, &[7; 4096]), host.flush(1)), (0, 0));
    assert!(drive.target.stored("a.img", 0, 4096) == [7; 4096]);
    target.stop();

    target.configure(&subsystem(&[&format!("path: {disk}")]));
    target.wrapper = NO_CAPABILITIES.into();
    target.start();
    assert!(Host::new(target.endpoint, 1).read(1, 0, 4096) == [7; 4096]);
    target.stop();
}

fn commands_that_the_effects_log_omits_are_done_in_other_ways() {
    let drive = DisguisedDrive::new(|page| {
        // Flush, Write and Read lead the effects log's I/O commands.
        if page[1024..1036] == [1, 0, 0, 0, 3, 0, 0, 0, 1, 0, 0, 0] {
            page[1024] = 0;
            page[1036..].fill(0);
        }
    });
    let mut target = passing_through(NO_CAPABILITIES, &[&drive.connection.disk(1)]);
    target.start();
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.write(1, 0, &[7; 8192]), 0);
    assert_eq!(host.io.code(blocks(WRITE_ZEROES, 1, 0, 1)), 0);
    assert_eq!(host.io.with_data(deallocate(1, &[(1, 1)])).code(), 0);
    assert!(drive.target.stored("a.img", 0, 8192) == [[0; 4096], [7; 4096]].concat());
    let others = || drive.target.namespace(1)["counters"]["other_commands"].take();
    assert_eq!(others(), 0);
    assert_eq!(host.flush(1), 0);
    assert_eq!(others(), 1);
    target.stop();
}

/// QEMU says that a Flush changes blocks, so the kernel refuses one on a drive that is read-only.
fn drives_are_served_without_capabilities() {
    let read_only = drive("small512").0 + ", read_only: true";
    let mut target =
        passing_through(NO_CAPABILITIES, &[&drive("plain4096").0, &read_only, &drive("zoned").0]);
    target.start();
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.write(1, 0, &[7; 4096]), 0);
    assert_eq!([1, 2, 3].map(|nsid| host.flush(nsid)), [0; 3]);
    target.stop();
}
