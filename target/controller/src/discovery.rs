//! The discovery log page.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use nvme::Nqn;
use nvme::admin::AsyncEvent;
use nvme::fabrics::{ConnectData, DiscoveryEntry, DiscoveryHeader};
use nvme::identify::ascii;
use zerocopy::IntoBytes;

use crate::state::Controller;
use crate::*;

/// The admin queue size to suggest: the specification's minimum.
const ADMIN_ENTRIES: u16 = 32;

impl Target {
    /// Leaves these ports out of the discovery log, in this topology and later ones, until the
    /// next call. A host would wait in vain for a listener that does not listen.
    pub fn set_waiting_ports(&mut self, ports: BTreeSet<PortId>) {
        if ports != self.waiting_ports {
            self.change_discovery(|target| target.waiting_ports = ports);
        }
    }

    /// Makes a change, and tells the hosts whose entries differ for it.
    pub(crate) fn change_discovery(&mut self, change: impl FnOnce(&mut Self)) {
        let watchers = self.controllers.iter().filter(|(_, c)| c.is_discovery());
        let watchers: Vec<_> = watchers.map(|(&id, c)| (id, self.discovery_entries(c))).collect();
        change(self);
        self.generation += 1;
        for (id, before) in watchers {
            if self.controllers.get(&id).is_some_and(|c| self.discovery_entries(c) != before) {
                self.notify(id, AsyncEvent::DISCOVERY_CHANGED);
            }
        }
    }

    pub(crate) fn discovery_log(&self, controller: &Controller) -> Vec<u8> {
        let entries = self.discovery_entries(controller);
        let header = DiscoveryHeader {
            genctr: self.generation.into(),
            numrec: (entries.len() as u64).into(),
            ..DiscoveryHeader::default()
        };
        [header.as_bytes(), entries.as_bytes()].concat()
    }

    /// What this host may use, through every listener that listens.
    fn discovery_entries(&self, controller: &Controller) -> Vec<DiscoveryEntry> {
        let mut entries = Vec::new();
        let allowed = self.subsystems.iter().filter(|(_, served)| served.allows(&controller.host));
        for (nqn, served) in allowed {
            let listening = served.ports.iter().filter(|id| !self.waiting_ports.contains(id));
            for port in listening.filter_map(|id| self.ports.get(id)) {
                let Some(address) = reachable(port, &controller.origin) else { continue };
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
        entries.extend(self.referrals.iter().map(|referral| DiscoveryEntry {
            subtype: DiscoveryEntry::SUBTYPE_REFERRAL,
            ..entry(&controller.subsystem, referral.transport, referral.address)
        }));
        entries
    }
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
