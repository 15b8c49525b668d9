//! Which addresses to test. Only this machine's own are ever connected to.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use config::{Diagnostic, Listener};
use controller::Transport;
use verbs::{Channel, Id};

use crate::doctor::Machine;

const PORT_TRIES: usize = 16;

/// An address of this machine.
pub struct Place {
    pub transport: Transport,
    pub address: IpAddr,
    pub tos: Option<u8>,
    pub device: Option<String>,
}

/// The flags' addresses, or else the file's, or else all.
pub fn wanted(file: &[Listener], flags: &[IpAddr], transport: Option<Transport>) -> Vec<Listener> {
    let at = |&ip: &IpAddr| Listener::new(transport.unwrap_or(Transport::Rdma), (ip, 0).into());
    let suits = |own: &&Listener| transport.is_none_or(|transport| own.transport == transport);
    let all = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    let choices: [Vec<_>; 2] =
        [flags.iter().map(at).collect(), file.iter().filter(suits).cloned().collect()];
    choices.into_iter().find(|own| !own.is_empty()).unwrap_or_else(|| all.iter().map(at).collect())
}

/// Never empty. A wildcard stands for one address of each RDMA interface, or for loopback over TCP.
pub fn find(wanted: &[Listener]) -> Vec<Result<Place, Diagnostic>> {
    let machine = Machine::this();
    let (mut places, mut seen, mut covered) = (Vec::new(), HashSet::new(), HashSet::new());
    for listener in wanted {
        let (transport, ip) = (listener.transport, listener.address.ip());
        let mut add = |address| {
            if seen.insert((transport, address)) {
                let device = device_of(&machine, transport, address);
                places.push(device.map(|device| Place {
                    transport,
                    address,
                    tos: listener.tos,
                    device,
                }));
            }
        };
        if !ip.is_unspecified() {
            add(ip);
            continue;
        }
        for (interface, own) in &machine.interfaces {
            let suits = || match transport {
                Transport::Rdma => matches!(device_of(&machine, transport, *own), Ok(Some(_))),
                Transport::Tcp => own.is_loopback(),
            };
            if own.is_ipv4() == ip.is_ipv4() && suits() && covered.insert((transport, interface)) {
                add(*own);
            }
        }
    }
    let lacks = |transport| {
        wanted.iter().any(|own| own.transport == transport)
            && !seen.iter().any(|(own, _)| *own == transport)
    };
    places.extend(lacks(Transport::Rdma).then(|| Err(why_no_rdma(&machine))));
    places.extend(lacks(Transport::Tcp).then(|| {
        Err(Diagnostic::new("there is no loopback address", "name another with --address"))
    }));
    places
}

fn why_no_rdma(machine: &Machine) -> Diagnostic {
    unusable(machine).unwrap_or_else(|| {
        let cure = "give the RDMA interface one with `ip address add`, and bring it up";
        Diagnostic::new("no RDMA device has an IP address", cure)
    })
}

fn unusable(machine: &Machine) -> Option<Diagnostic> {
    machine.lacks_device().and_then(|finding| finding.into_error()).or_else(|| {
        let cause = format!("cannot open the RDMA connection manager: {}", Channel::new().err()?);
        let cure = "run `modprobe rdma_ucm`, install ibverbs-providers, and give this user access \
                    to /dev/infiniband";
        Some(Diagnostic::new(cause, cure))
    })
}

/// `None` for TCP.
fn device_of(
    machine: &Machine,
    transport: Transport,
    address: IpAddr,
) -> Result<Option<String>, Diagnostic> {
    // A bind is no proof: `ip_nonlocal_bind` lets it take any address.
    if machine.interfaces.iter().all(|(_, own)| *own != address) {
        let cause = format!("{address} is not an address of this machine");
        return Err(Diagnostic::new(cause, "give --address one that `ip address` shows"));
    }
    if transport == Transport::Tcp {
        return Ok(None);
    }
    let device = bind_rdma((address, 0).into()).ok().and_then(|id| id.device_name());
    device.map(Some).ok_or_else(|| {
        let found = unusable(machine).or_else(|| machine.address(transport, address).into_error());
        found.unwrap_or_else(|| {
            let cause = format!("{address} is on no RDMA device that can be opened");
            Diagnostic::new(cause, "install ibverbs-providers, and bring the interface up")
        })
    })
}

fn bind_rdma(address: SocketAddr) -> io::Result<Id> {
    let id = Channel::new()?.create_id()?;
    id.bind(address).map(|()| id)
}

impl Place {
    pub fn listener(&self) -> Listener {
        Listener::new(self.transport, (self.address, 0).into())
    }

    /// RoCE has ports of its own, and iWARP takes TCP's, so it must be free in both.
    pub fn free_port(&self) -> io::Result<u16> {
        for _ in 0..PORT_TRIES {
            let address = TcpListener::bind((self.address, 0))?.local_addr()?;
            if self.transport == Transport::Tcp || bind_rdma(address).is_ok() {
                return Ok(address.port());
            }
        }
        Err(io::ErrorKind::AddrInUse.into())
    }
}
