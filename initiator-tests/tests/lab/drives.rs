//! Finding an NVMe drive for passthrough, and what the kernel lets through to it.

use initiator_tests::host::Host;
use initiator_tests::kernel::drive;
use initiator_tests::shell::{Undo, assert_has, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, pattern, sh};

use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.guest(a_link_to_the_block_device_is_passed_through);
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
