//! Snapshots and clones, on XFS.

use initiator_tests::kernel::{self, Load};
use initiator_tests::shell::assert_has;
use initiator_tests::target::Target;
use initiator_tests::{Transport, host_nqn, pattern};

use super::helpers::{connect, connect_kernel, granted, mount_xfs, text};
use crate::Suite;

const POOLS: &str = "pools: [{name: xfs, path: /run/xfs}, {name: ext4, path: ext4}]\n";
const BYTES: usize = 64 << 10;

pub fn add(suite: &mut Suite) {
    suite.guest(snapshots_are_cloned_and_restored_and_clones_outlive_them);
    suite.guest(a_snapshot_under_load_has_what_was_acknowledged_and_shares_its_room);
}

fn snapshots_are_cloned_and_restored_and_clones_outlive_them() {
    let _mount = mount_xfs("/run/xfs");
    let mut target = Target::serving(Transport::Tcp, POOLS);
    let volumes = ["one", "two"].map(|name| granted(&target, name, "--pool xfs --size 1MiB"));
    let mut hosts = volumes.each_ref().map(|own| connect(&target, own, 1));
    let mut write = |seed: u64| {
        (seed..)
            .zip(&mut hosts)
            .for_each(|(seed, own)| assert_eq!(own.write(1, 3, &pattern(seed, BYTES)), 0));
    };
    write(1);
    target.call("snapshot create both --volume one --volume two");
    write(3);
    assert_eq!(target.refusal("volume restore one --from both")["code"], "in_use");
    let backup = granted(&target, "backup", "--pool xfs --from both --from-volume two --read-only");
    let far = granted(&target, "far", "--pool ext4 --from both --from-volume one --size 2MiB");
    let live = granted(&target, "live", "--pool xfs --from-volume two");
    assert_ne!(connect(&target, &backup, 1).write(1, 3, &[0; 4096]), 0);

    target.call(&format!("volume revoke one {}", host_nqn(1)));
    target.call("volume restore one --from both");
    target.call(&format!("volume grant one {}", host_nqn(1)));
    target.call("snapshot delete both");
    target.call("volume delete two --force");
    target.crash_and_restart();
    for (volume, seed) in [(&volumes[0], 1), (&backup, 2), (&far, 1), (&live, 4)] {
        assert!(connect(&target, volume, 1).read(1, 3, BYTES) == pattern(seed, BYTES), "{volume}");
    }
    let refusal = target.refusal("snapshot create never --volume far");
    assert_eq!(refusal["code"], "no_reflinks");
    assert_has(text(&refusal, "cure"), "XFS");
    assert_eq!(target.run("ls /run/xfs/*.img ext4/*.img | wc -l"), "4");
}

fn a_snapshot_under_load_has_what_was_acknowledged_and_shares_its_room() {
    let _mount = mount_xfs("/run/xfs");
    let target = Target::serving(Transport::Rdma, POOLS);
    let volume = granted(&target, "one", "--pool xfs --size 256MiB");
    let host = connect_kernel(&target, &volume);
    let disk = host.disk(1);
    // Two copies of this would not fit.
    target.run(&format!("xfs_io -c 'pwrite -q -b 1m 64m 140m' -c fsync {}", text(&volume, "path")));
    let load = Load::start(&disk);
    kernel::verify(&disk, "--offset=32M --size=2M --bs=16k --iodepth=8 --do_verify=0");
    target.call("snapshot create now --volume one");
    target.run(&format!("dd if=/dev/zero of={disk} bs=1M seek=32 count=2 oflag=direct"));
    load.finish();
    let copy = granted(&target, "copy", "--pool xfs --from now --read-only");
    let reader = connect_kernel(&target, &copy);
    kernel::verify(&reader.disk(1), "--offset=32M --size=2M --bs=16k --rw=read");
}
