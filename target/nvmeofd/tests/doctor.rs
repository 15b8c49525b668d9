//! The hardware checks, on trees laid out as the kernel's sysfs ABI documents describe them.

use std::path::Path;

use controller::Transport;
use nvmeofd::doctor::{Finding, Level, Machine};

const PORT: &str = "class/infiniband/mlx5_0/ports/1";
const PCI: &str = "class/infiniband/mlx5_0/device";
const HEALTHY: &[(&str, &str, &str)] = &[
    ("class/infiniband/mlx5_0", "fw_ver", "22.39.1002"),
    ("class/infiniband/mlx5_0", "board_id", "MT_0000000359"),
    ("class/infiniband/mlx5_0", "node_type", "1: CA"),
    (PORT, "state", "4: ACTIVE"),
    (PORT, "link_layer", "Ethernet"),
    (PORT, "rate", "100 Gb/sec (2X HDR)"),
    (PORT, "gids/3", "0000:0000:0000:0000:0000:ffff:c000:0201"),
    (PORT, "gid_attrs/types/3", "RoCE v2"),
    (PORT, "gid_attrs/ndevs/3", "ens1"),
    (PORT, "counters/symbol_error", "7"),
    (PCI, "net/ens1/mtu", "9000"),
    (PCI, "current_link_speed", "16.0 GT/s PCIe"),
    (PCI, "max_link_speed", "16.0 GT/s PCIe"),
    (PCI, "current_link_width", "16"),
    (PCI, "max_link_width", "16"),
    (PCI, "numa_node", "0"),
    ("class/net/ens1", "mtu", "9000"),
    ("devices/system/node", "node0/cpulist", "0-3"),
    ("devices/system/node", "node1/cpulist", "4-7"),
    ("devices/pci0/nvme0", "numa_node", "0"),
    ("devices/pci0/nvme0", "nvme0n1/dev", "259:0"),
    ("dev/block", "259:0", "/devices/pci0/nvme0/nvme0n1"),
];

/// A text that starts with `/` makes a link to that folder of the tree.
fn lay_out(root: &Path, files: &[(&str, &str, &str)]) {
    for (folder, name, text) in files {
        let path = root.join(folder).join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        match text.strip_prefix('/') {
            Some(target) => std::os::unix::fs::symlink(root.join(target), path).unwrap(),
            None => std::fs::write(path, format!("{text}\n")).unwrap(),
        }
    }
}

fn examine(changes: &[(&str, &str, &str)], during_pause: &[(&str, &str, &str)]) -> Vec<Finding> {
    let root = tempfile::tempdir().unwrap();
    let write = |files| lay_out(root.path(), files);
    write(HEALTHY);
    write(changes);
    let address = [192, 0, 2, 1].into();
    let machine = Machine { sysfs: root.path().into(), interfaces: vec![("ens1".into(), address)] };
    let mut findings = [machine.devices(), machine.counters(|| write(during_pause))].concat();
    findings.push(machine.address(Transport::Rdma, address));
    findings.extend(machine.numa(&[address], &[rustix::fs::makedev(259, 0)], Some(&[2, 3])));
    findings
}

fn complaints(findings: Vec<Finding>) -> Vec<String> {
    findings.iter().filter(|finding| finding.level != Level::Ok).map(Finding::to_string).collect()
}

#[test]
fn a_healthy_machine_shows_its_firmware_link_layer_and_rate() {
    let findings = examine(&[], &[]);
    let text = format!("{findings:?}");
    assert!(
        ["22.39.1002", "Ethernet, 100 Gb/sec", "192.0.2.1 is on mlx5_0"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    assert_eq!(complaints(findings), [""; 0]);
    let infiniband = [
        (PORT, "link_layer", "InfiniBand"),
        (PORT, "gids/3", "fe80:0000:0000:0000:0002:c903:0000:0001"),
        ("class/net/ens1", "mtu", "2044"),
    ];
    assert_eq!(complaints(examine(&infiniband, &[])), [""; 0]);
    let iwarp = [
        ("class/infiniband/mlx5_0", "node_type", "4: RNIC"),
        (PORT, "gids/3", "0007:4300:0001:0000:0000:0000:0000:0000"),
    ];
    assert_eq!(complaints(examine(&iwarp, &[])), [""; 0]);
}

#[test]
fn each_fault_is_found_alone_with_its_cure() {
    let other = "class/infiniband/mlx5_1";
    let cases: &[(&[_], &str, &str)] = &[
        (&[(PORT, "state", "1: DOWN")], "is DOWN", "cable"),
        (&[(PORT, "state", "2: INIT"), (PORT, "link_layer", "InfiniBand")], "is INIT", "opensm"),
        (&[(PORT, "rate", "2.5 Gb/sec (1X SDR)")], "only 2.5 Gb/sec", "cable"),
        (
            &[(other, "board_id", "MT_0000000359"), (other, "fw_ver", "22.31.1014")],
            "different firmware",
            "one version",
        ),
        (&[("class/net/ens1", "mtu", "1500")], "MTU 1500", "ip link set ens1 mtu 9000"),
        (&[(PORT, "gid_attrs/types/3", "IB/RoCE v1")], "no RoCE v2 GID", "enable RoCE v2"),
        (&[(PCI, "current_link_width", "8")], "x8, below its 16 GT/s x16", "slot"),
        (&[(PCI, "current_link_speed", "8.0 GT/s PCIe")], "runs at 8 GT/s", "slot"),
        (
            &[(PCI, "numa_node", "1")],
            "nvme0n1, CPU 2, CPU 3 on node 0; mlx5_0 on node 1",
            "engine.cpus",
        ),
    ];
    for (changes, cause, cure) in cases {
        let found = complaints(examine(changes, &[]));
        assert!(
            matches!(&found[..], [one] if one.split_once("help:").is_some_and(|(a, b)| a.contains(cause) && b.contains(cure))),
            "{found:?}"
        );
    }
    let risen = complaints(examine(&[], &[(PORT, "counters/symbol_error", "12")]));
    assert!(matches!(&risen[..], [one] if one.contains("symbol_error rose by 5")), "{risen:?}");
}

#[test]
fn a_drive_is_placed_through_multipath_raid_and_partitions() {
    const SUBSYSTEM: &str = "devices/virtual/nvme-subsystem/nvme-subsys1";
    const HEAD: &str = "/devices/virtual/nvme-subsystem/nvme-subsys1/nvme1n1";
    const RAID: &str = "devices/virtual/block/md0";
    let root = tempfile::tempdir().unwrap();
    lay_out(root.path(), HEALTHY);
    let stack = [
        ("devices/pci1/nvme1", "numa_node", "1"),
        (SUBSYSTEM, "subsysnqn", "nqn.2026-12.org.example:drive"),
        (SUBSYSTEM, "nvme1", "/devices/pci1/nvme1"),
        (SUBSYSTEM, "nvme1n1/dev", "259:1"),
        (RAID, "slaves/nvme0n1", "/devices/pci0/nvme0/nvme0n1"),
        (RAID, "slaves/nvme1n1", HEAD),
        (RAID, "md0p1/dev", "259:2"),
        ("dev/block", "259:1", HEAD),
        ("dev/block", "259:2", "/devices/virtual/block/md0/md0p1"),
    ];
    lay_out(root.path(), &stack);
    let machine = Machine { sysfs: root.path().into(), interfaces: Vec::new() };
    let crossing = |minors: &[u32]| {
        let disks: Vec<_> = minors.iter().map(|&minor| rustix::fs::makedev(259, minor)).collect();
        machine.numa(&[], &disks, Some(&[0])).map(|finding| finding.text)
    };
    let across = |places| Some(format!("I/O crosses NUMA nodes: {places}"));
    assert_eq!(crossing(&[1]), across("CPU 0 on node 0; nvme1n1 on node 1"));
    assert_eq!(crossing(&[0, 2]), across("nvme0n1, CPU 0 on node 0; nvme1n1 on node 1"));

    let second_port =
        [("devices/pci0/nvme2", "numa_node", "0"), (SUBSYSTEM, "nvme2", "/devices/pci0/nvme2")];
    lay_out(root.path(), &second_port);
    assert_eq!(crossing(&[1]), None);
}

#[test]
fn no_device_gets_the_soft_roce_commands() {
    let machine = Machine {
        sysfs: "/nonexistent".into(),
        interfaces: vec![("eth0".into(), [192, 0, 2, 1].into())],
    };
    assert!(complaints(machine.devices())[0].contains("rdma link add rxe0 type rxe"));
    assert!(
        machine
            .address(Transport::Rdma, [192, 0, 2, 1].into())
            .text
            .contains("is on eth0, which has no RDMA device")
    );
    assert_eq!(machine.address(Transport::Tcp, [192, 0, 2, 1].into()).level, Level::Ok);
}
