//! The NUMA nodes of NICs, drives and processors, from sysfs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::finding::Finding;
use super::sysfs::{children, text};

/// A node, and its processors that a reactor may run on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Home {
    pub node: u32,
    pub cpus: Vec<usize>,
}

pub fn device_node(sysfs: &Path, name: &str) -> Option<u32> {
    numa_node(&sysfs.join("class/infiniband").join(name).join("device"))
}

pub fn cpu_node(sysfs: &Path, cpu: usize) -> Option<u32> {
    children(sysfs.join("devices/system/node")).into_iter().find_map(|(name, node)| {
        config::parse_cpus(&text(node.join("cpulist"))).ok().filter(|cpus| cpus.contains(&cpu))?;
        name.strip_prefix("node")?.parse().ok()
    })
}

/// Where up to `count` reactors belong: in turn on each of these nodes, and no more on one than
/// it has processors that are `allowed`.
pub fn homes(
    sysfs: &Path,
    nodes: BTreeSet<u32>,
    count: usize,
    allowed: impl Fn(usize) -> bool,
) -> Vec<Home> {
    let home = |node| {
        let list = text(sysfs.join(format!("devices/system/node/node{node}/cpulist")));
        let cpus = config::parse_cpus(&list).unwrap_or_default();
        Home { node, cpus: cpus.into_iter().filter(|&cpu| allowed(cpu)).collect() }
    };
    let homes: Vec<_> = nodes.into_iter().map(home).collect();
    let round = |round| homes.iter().filter(move |home| home.cpus.len() > round);
    (0..count).flat_map(round).take(count).cloned().collect()
}

/// Whether these NICs, these disks and these processors share a NUMA node.
pub fn crossing(
    sysfs: &Path,
    nics: impl Iterator<Item = String>,
    disks: &[u64],
    cpus: Option<&[usize]>,
) -> Option<Finding> {
    let nics = nics.filter_map(|name| Some((device_node(sysfs, &name)?, name)));
    let disks = disks.iter().flat_map(|&disk| {
        let (major, minor) = (rustix::fs::major(disk), rustix::fs::minor(disk));
        drive_nodes(&sysfs.join(format!("dev/block/{major}:{minor}")))
    });
    let cpus = cpus
        .unwrap_or_default()
        .iter()
        .filter_map(|&cpu| Some((cpu_node(sysfs, cpu)?, format!("CPU {cpu}"))));
    let mut nodes: BTreeMap<u32, Vec<String>> = BTreeMap::new();
    for (node, name) in nics.chain(disks).chain(cpus) {
        let names = nodes.entry(node).or_default();
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let places: Vec<_> =
        nodes.iter().map(|(node, names)| format!("{} on node {node}", names.join(", "))).collect();
    (places.len() > 1).then(|| {
        let cure = "set engine.cpus to the NIC's node, and serve the disks of that node through it";
        Finding::warning(format!("I/O crosses NUMA nodes: {}", places.join("; ")), cure)
    })
}

pub fn numa_node(device: &Path) -> Option<u32> {
    text(device.join("numa_node")).parse().ok()
}

/// The NUMA node and the name of each drive that holds a block device.
fn drive_nodes(link: &Path) -> Vec<(u32, String)> {
    let Ok(own) = link.canonicalize() else { return Vec::new() };
    // RAID or the device mapper, or a partition of either.
    let below: Vec<_> =
        own.ancestors().take(2).flat_map(|disk| children(disk.join("slaves"))).collect();
    if !below.is_empty() {
        return below.iter().flat_map(|(_, link)| drive_nodes(link)).collect();
    }
    // A multipath namespace hangs from its subsystem. With controllers on several nodes it is
    // near to each, since the kernel takes the nearest path.
    let of_controllers = || {
        let subsystem = own.ancestors().find(|above| above.join("subsysnqn").exists())?;
        let controllers = children(subsystem.into());
        let nodes: BTreeSet<_> = controllers.iter().filter_map(|(_, own)| numa_node(own)).collect();
        nodes.first().copied().filter(|_| nodes.len() == 1)
    };
    let name = own.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let node = own.ancestors().find_map(numa_node).or_else(of_controllers);
    Vec::from_iter(node.map(|node| (node, name)))
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;
    use crate::doctor::Machine;

    #[test]
    fn reactors_go_to_the_nodes_of_the_nics_as_far_as_those_have_processors() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("devices/system/node/node0/cpulist", "0-3"),
            ("devices/system/node/node1/cpulist", "4-7"),
            ("class/infiniband/mlx5_0/device/numa_node", "1"),
            ("class/infiniband/mlx5_0/device/net/rdma/mtu", "9000"),
            ("class/net/plain/device/numa_node", "0"),
            ("class/net/anywhere/device/numa_node", "-1"),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let address = |last: u8| IpAddr::from([192, 0, 2, last]);
        let interfaces = ["rdma", "plain", "anywhere"].into_iter().zip(1..);
        let interfaces = interfaces.map(|(name, last)| (name.into(), address(last))).collect();
        let machine = Machine { sysfs: root.path().into(), interfaces };
        let homes = |own: IpAddr, count| machine.homes(&[own], count, |cpu| cpu < 6);
        let nodes = |own, count| Vec::from_iter(homes(own, count).iter().map(|home| home.node));
        assert_eq!(homes(address(1), 1), [Home { node: 1, cpus: vec![4, 5] }]);
        assert_eq!(nodes(address(1), 4), [1, 1]);
        assert_eq!(nodes(address(2), 2), [0, 0]);
        assert_eq!(nodes(address(3), 2), [0; 0]);
        assert_eq!(nodes([0; 4].into(), 6), [0, 1, 0, 1, 0, 0]);
    }
}
