//! Checks of RDMA devices, from sysfs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use controller::Transport;

use super::finding::Finding;
use super::numa::{self, Home};
use super::sysfs::{children, text};

/// The Ethernet MTU that holds a 4096-byte RDMA packet with its headers.
const FULL_MTU: u64 = 4200;
const SLOW_GBITS: f64 = 10.0;
const ERROR_COUNTERS: &[&str] = &[
    "counters/symbol_error",
    "counters/link_error_recovery",
    "counters/link_downed",
    "counters/port_rcv_errors",
    "counters/port_xmit_discards",
    "counters/local_link_integrity_errors",
    "counters/excessive_buffer_overrun_errors",
    "hw_counters/out_of_buffer",
    "hw_counters/out_of_sequence",
    "hw_counters/packet_seq_err",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/out_of_seq_request",
    "hw_counters/retry_exceeded_err",
];

/// A sysfs tree, and the addresses of the network interfaces.
pub struct Machine {
    pub sysfs: PathBuf,
    pub interfaces: Vec<(String, IpAddr)>,
}

/// The number that a value such as `16.0 GT/s PCIe` starts with.
fn leading(text: &str) -> Option<f64> {
    text.split(' ').next()?.parse().ok()
}

fn is_iwarp(device: &Path) -> bool {
    text(device.join("node_type")).contains("RNIC")
}

/// rxe names the interface that it runs on; siw only lacks hardware.
fn is_software(device: &Path) -> bool {
    device.join("parent").exists() || is_iwarp(device) && !device.join("device").exists()
}

impl Machine {
    pub fn this() -> Self {
        let all = if_addrs::get_if_addrs().unwrap_or_default();
        Self {
            sysfs: "/sys".into(),
            interfaces: all.into_iter().map(|own| (own.name.clone(), own.ip())).collect(),
        }
    }

    pub(super) fn all(&self) -> Vec<(String, PathBuf)> {
        children(self.sysfs.join("class/infiniband"))
    }

    fn ports(&self) -> impl Iterator<Item = (String, PathBuf)> {
        self.all().into_iter().flat_map(|(name, device)| {
            children(device.join("ports"))
                .into_iter()
                .map(move |(number, port)| (format!("{name} port {number}"), port))
        })
    }

    /// `None` if there is one.
    pub fn lacks_device(&self) -> Option<Finding> {
        self.all().is_empty().then(|| {
            let cure = "load your NIC's driver; or use Soft-RoCE: `modprobe rdma_rxe && rdma link add rxe0 type rxe \
                        netdev eth0`; or serve over TCP with `--transport tcp` (in YAML, `transport: tcp`)";
            Finding::error("this machine has no RDMA device".into(), cure)
        })
    }

    /// Each device's kind, firmware and PCIe link, and each port's state, rate and MTU.
    pub fn devices(&self) -> Vec<Finding> {
        let mut findings: Vec<_> = self.lacks_device().into_iter().collect();
        let mut firmware: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (name, device) in self.all() {
            let (board, version) = (text(device.join("board_id")), text(device.join("fw_ver")));
            findings.push(if is_software(&device) {
                let kind = if is_iwarp(&device) { "Soft-iWARP" } else { "Soft-RoCE" };
                Finding::warning(
                    format!("{name} is {kind}, which is slow"),
                    "use an RDMA NIC for production",
                )
            } else {
                Finding::ok(format!("{name} has firmware {version}"))
            });
            findings.extend(pcie(&name, &device.join("device")));
            firmware.entry(board).or_default().insert(version);
        }
        for (board, versions) in
            firmware.into_iter().filter(|(board, all)| !board.is_empty() && all.len() > 1)
        {
            let text = format!(
                "adapters of type {board} run different firmware: {}",
                Vec::from_iter(versions).join(", ")
            );
            findings.push(Finding::warning(text, "bring them to one version"));
        }
        self.ports().for_each(|(name, port)| findings.extend(self.port(&name, &port)));
        findings
    }

    fn port(&self, name: &str, port: &Path) -> Vec<Finding> {
        let (state, layer, rate) =
            (text(port.join("state")), text(port.join("link_layer")), text(port.join("rate")));
        if !state.ends_with("ACTIVE") {
            let cure = match state.ends_with("INIT") && layer == "InfiniBand" {
                true => "start a subnet manager, such as opensm",
                false => "check the cable and the switch port, and that the interface is up",
            };
            let state = state.rsplit(' ').next().unwrap_or_default();
            return vec![Finding::warning(
                format!("{name} ({layer}) is {state}, not ACTIVE"),
                cure,
            )];
        }
        let mut findings = vec![Finding::ok(format!("{name} is active: {layer}, {rate}"))];
        let software = is_software(&port.join("../.."));
        if !software
            && (leading(&rate).is_some_and(|gbits| gbits <= SLOW_GBITS)
                || layer == "InfiniBand" && rate.contains("(1X"))
        {
            findings.push(Finding::warning(
                format!("{name} runs at only {rate}"),
                "reseat or replace the cable, and check the switch port's speed",
            ));
        }
        let interfaces: BTreeSet<_> =
            children(port.join("gid_attrs/ndevs")).into_iter().map(|(_, own)| text(own)).collect();
        for interface in interfaces.into_iter().filter(|_| layer == "Ethernet") {
            let mtu = text(self.sysfs.join("class/net").join(&interface).join("mtu"))
                .parse()
                .unwrap_or(FULL_MTU);
            findings.extend((mtu < FULL_MTU).then(|| {
                let cure = format!(
                    "run `ip link set {interface} mtu 9000`, and the same on the hosts and switches"
                );
                Finding::warning(
                    format!("{interface} has MTU {mtu}, too small for 4096-byte RDMA packets"),
                    cure,
                )
            }));
        }
        findings
    }

    /// The error counters that rise during `pause`.
    pub fn counters(&self, pause: impl FnOnce()) -> Vec<Finding> {
        let read = || {
            let all = self.ports().flat_map(|(name, port)| {
                ERROR_COUNTERS.iter().filter_map(move |own| {
                    Some(((name.clone(), own), text(port.join(own)).parse::<u64>().ok()?))
                })
            });
            all.collect::<BTreeMap<_, _>>()
        };
        let before = read();
        if before.is_empty() {
            return Vec::new();
        }
        pause();
        let risen = read().into_iter().filter_map(|(key, now)| {
            let rise = now.checked_sub(*before.get(&key)?).filter(|&rise| rise > 0)?;
            let cure = match key.1.starts_with("hw_") {
                true => "packets are being dropped: check flow control (PFC or ECN) on the switches and NICs",
                false => "reseat or replace the cable or transceiver",
            };
            Some(Finding::warning(format!("{}: {} rose by {rise}", key.0, key.1), cure))
        });
        risen.collect()
    }

    /// The device that has an address, and the types of its GIDs for it; none but on RoCE.
    pub(super) fn device_with(&self, address: IpAddr) -> Option<(String, Vec<String>)> {
        let gid = match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped(),
            IpAddr::V6(v6) => v6,
        };
        let interface =
            self.interfaces.iter().find(|(_, own)| *own == address).map(|(name, _)| name);
        self.all().into_iter().find_map(|(name, device)| {
            let ports = children(device.join("ports"));
            let types = ports.iter().flat_map(|(_, port)| {
                let matching = children(port.join("gids"))
                    .into_iter()
                    .filter(|(_, own)| text(own).parse::<Ipv6Addr>() == Ok(gid));
                matching.map(|(index, _)| text(port.join("gid_attrs/types").join(index)))
            });
            let types: Vec<_> = types.collect();
            let iwarp = is_iwarp(&device);
            let is_parent = interface.is_some_and(|own| {
                device.join("device/net").join(own).exists()
                    || text(device.join("parent")) == *own
                    || iwarp && text(device.join("ports/1/gid_attrs/ndevs/0")) == *own
            });
            let infiniband =
                ports.iter().any(|(_, port)| text(port.join("link_layer")) == "InfiniBand");
            match (types.is_empty(), is_parent) {
                (true, false) => None,
                (true, true) if !infiniband && !iwarp => Some((name, vec![String::new()])),
                _ => Some((name, types)),
            }
        })
    }

    pub fn device_node(&self, name: &str) -> Option<u32> {
        numa::device_node(&self.sysfs, name)
    }

    pub fn cpu_node(&self, cpu: usize) -> Option<u32> {
        numa::cpu_node(&self.sysfs, cpu)
    }

    /// Where up to `count` reactors belong, to be near the NICs that have these addresses.
    pub(crate) fn homes(
        &self,
        addresses: &[IpAddr],
        count: usize,
        allowed: impl Fn(usize) -> bool,
    ) -> Vec<Home> {
        let nodes = addresses.iter().flat_map(|&own| self.nic_nodes(own)).collect();
        numa::homes(&self.sysfs, nodes, count, allowed)
    }

    fn nic_nodes(&self, address: IpAddr) -> Vec<u32> {
        let reached = |own: IpAddr| own == address || address.is_unspecified();
        let interfaces = self.interfaces.iter().filter(|(_, own)| reached(*own));
        let node = |(name, own): &(String, IpAddr)| match self.device_with(*own) {
            Some((device, _)) => self.device_node(&device),
            None => numa::numa_node(&self.sysfs.join("class/net").join(name).join("device")),
        };
        interfaces.filter_map(node).collect()
    }

    /// Whether the NICs of these addresses, these disks and these processors share a NUMA node.
    pub fn numa(
        &self,
        addresses: &[IpAddr],
        disks: &[u64],
        cpus: Option<&[usize]>,
    ) -> Option<Finding> {
        let nics = addresses.iter().filter_map(|&address| Some(self.device_with(address)?.0));
        numa::crossing(&self.sysfs, nics, disks, cpus)
    }

    pub fn address(&self, transport: Transport, address: IpAddr) -> Finding {
        let interface =
            self.interfaces.iter().find(|(_, own)| *own == address).map(|(name, _)| name);
        match (interface, self.device_with(address)) {
            _ if address.is_unspecified() => {
                Finding::ok(format!("{address} stands for every address"))
            }
            (None, _) if !address.is_loopback() => Finding::error(
                format!("{address} is not an address of this machine"),
                "correct it, or add it with `ip address add`; the listener starts when it appears",
            ),
            _ if transport == Transport::Tcp => {
                Finding::ok(format!("{address} is an address of this machine"))
            }
            (interface, None) => {
                let interface = interface.map_or("lo", String::as_str);
                let cure = format!(
                    "use an RDMA interface's address, or run `rdma link add rxe0 type rxe netdev {interface}`, or use TCP"
                );
                Finding::error(
                    format!("{address} is on {interface}, which has no RDMA device"),
                    cure,
                )
            }
            (_, Some((name, types)))
                if !types.is_empty() && !types.iter().any(|kind| kind == "RoCE v2") =>
            {
                Finding::warning(
                    format!("{address} has no RoCE v2 GID on {name}, so it cannot be routed"),
                    "enable RoCE v2 on the adapter, and check that the interface is up",
                )
            }
            (_, Some((name, _))) => Finding::ok(format!("{address} is on {name}")),
        }
    }
}

fn pcie(name: &str, device: &Path) -> Option<Finding> {
    let link = |which| {
        Some((
            leading(&text(device.join(format!("{which}_link_speed"))))?,
            leading(&text(device.join(format!("{which}_link_width"))))?,
        ))
    };
    let ((speed, width), (best_speed, best_width)) = (link("current")?, link("max")?);
    (speed < best_speed || width < best_width).then(|| {
        let text = format!("{name}'s PCIe link runs at {speed} GT/s x{width}, below its {best_speed} GT/s x{best_width}");
        Finding::warning(text, "move it to a slot with all its lanes, and check the slot's speed in the firmware settings")
    })
}
