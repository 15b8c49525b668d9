//! The discovery log page, and the event that tells of its change.

use std::net::{IpAddr, SocketAddr};

use nvme::Nqn;
use nvme::admin::AsyncEvent;
use nvme::fabrics::{ConnectData, DiscoveryEntry, DiscoveryHeader};
use nvme::identify::ascii;
use zerocopy::IntoBytes;

use crate::action::{ControllerId, Origin};
use crate::connections::Connections;
use crate::controller::Controller;
use crate::outbox::Outbox;
use crate::served::Served;
use crate::topology::{Port, Transport};

/// The admin queue size to suggest: the specification's minimum.
const ADMIN_ENTRIES: u16 = 32;

/// The discovery controllers, each with its entries from before a change.
pub struct Watchers(Vec<(ControllerId, Vec<DiscoveryEntry>)>);

impl Watchers {
    pub fn before_change(served: &Served, connections: &Connections) -> Self {
        let watchers = connections.controllers().iter().filter(|own| own.is_discovery());
        Self(watchers.map(|watcher| (watcher.id(), entries(served, watcher))).collect())
    }

    /// Tells the hosts whose entries differ now.
    pub fn tell(self, served: &Served, connections: &mut Connections, outbox: &mut Outbox) {
        for (id, before) in self.0 {
            if connections.controllers().get(id).is_some_and(|own| entries(served, own) != before) {
                let events = connections.controller_mut(id).events_mut();
                events.raise(AsyncEvent::DISCOVERY_CHANGED, outbox);
            }
        }
    }
}

pub fn log_page(served: &Served, controller: &Controller) -> Vec<u8> {
    let entries = entries(served, controller);
    let header = DiscoveryHeader {
        genctr: served.generation().into(),
        numrec: (entries.len() as u64).into(),
        ..DiscoveryHeader::default()
    };
    [header.as_bytes(), entries.as_bytes()].concat()
}

/// What this host may use, through every listener that listens.
fn entries(served: &Served, controller: &Controller) -> Vec<DiscoveryEntry> {
    let mut entries = Vec::new();
    let allowed = served.subsystems().iter().filter(|(_, own)| own.allows(controller.host()));
    for (nqn, subsystem) in allowed {
        let listening = subsystem.ports().iter().filter(|id| !served.waiting_ports().contains(id));
        for port in listening.filter_map(|&id| served.port(id)) {
            let Some(address) = reachable(port, controller.origin()) else { continue };
            let mut entry = entry(nqn, port.transport, address);
            entry.portid = port.id.0.into();
            if nqn.is_discovery() {
                entry.subtype = DiscoveryEntry::SUBTYPE_CURRENT_DISCOVERY;
                entry.eflags.set(DiscoveryEntry::EFLAGS_DUPRETINFO);
                entry.eflags |= DiscoveryEntry::EFLAGS_EPCSD;
            }
            entries.push(entry);
        }
    }
    entries.extend(served.referrals().iter().map(|referral| DiscoveryEntry {
        subtype: DiscoveryEntry::SUBTYPE_REFERRAL,
        ..entry(controller.subsystem(), referral.transport, referral.address)
    }));
    entries
}

/// A wildcard listener is reported at the address that the host reached, if it listens there.
fn reachable(port: &Port, origin: &Origin) -> Option<SocketAddr> {
    if !port.address.ip().is_unspecified() {
        return Some(port.address);
    }
    let reached = origin.local.ip().to_canonical();
    (reached.is_ipv4() == port.address.is_ipv4()).then_some((reached, port.address.port()).into())
}

fn entry(nqn: &Nqn, transport: Transport, address: SocketAddr) -> DiscoveryEntry {
    let mut entry = DiscoveryEntry {
        trtype: DiscoveryEntry::TRTYPE_TCP,
        adrfam: match address.ip() {
            IpAddr::V4(_) => DiscoveryEntry::ADRFAM_IPV4,
            IpAddr::V6(_) => DiscoveryEntry::ADRFAM_IPV6,
        },
        subtype: DiscoveryEntry::SUBTYPE_NVM,
        treq: DiscoveryEntry::TREQ_SQ_FLOW_CONTROL_OPTIONAL,
        cntlid: ConnectData::DYNAMIC.into(),
        asqsz: ADMIN_ENTRIES.into(),
        trsvcid: ascii(&address.port().to_string()),
        subnqn: nqn.to_field(),
        traddr: ascii(&address.ip().to_string()),
        ..DiscoveryEntry::default()
    };
    if transport == Transport::Rdma {
        entry.trtype = DiscoveryEntry::TRTYPE_RDMA;
        entry.tsas[..3].copy_from_slice(&DiscoveryEntry::TSAS_RDMA);
    }
    entry
}
