//! Where each host can reach which subsystem: the matter of the discovery log.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;

use nvme::Nqn;

use super::subsystem::ServedSubsystem;
use crate::action::Origin;
use crate::topology::{Port, PortId, Referral, Transport};

#[derive(Default)]
pub struct Directory {
    /// A wildcard listener is listed only to hosts that came by its own address family.
    for_ipv4: Listings,
    for_ipv6: Listings,
    referrals: Vec<Referral>,
}

#[derive(Default)]
pub struct Listings {
    for_any_host: Vec<Listing>,
    by_host: HashMap<Nqn, Vec<Listing>>,
}

/// One subsystem through one listener.
#[derive(Clone, PartialEq)]
pub struct Listing {
    pub subsystem: Nqn,
    pub port: PortId,
    pub transport: Transport,
    /// May be a wildcard.
    pub address: SocketAddr,
}

impl Directory {
    pub(super) fn new(
        subsystems: &BTreeMap<Nqn, ServedSubsystem>,
        ports: &BTreeMap<PortId, Port>,
        waiting_ports: &BTreeSet<PortId>,
        referrals: Vec<Referral>,
    ) -> Self {
        let mut directory = Self { referrals, ..Self::default() };
        for (nqn, subsystem) in subsystems {
            let listening = subsystem.ports().iter().filter(|id| !waiting_ports.contains(id));
            for &Port { id, transport, address, .. } in listening.filter_map(|id| ports.get(id)) {
                let listing = Listing { subsystem: nqn.clone(), port: id, transport, address };
                let is_wildcard = address.ip().is_unspecified();
                if !is_wildcard || address.is_ipv4() {
                    directory.for_ipv4.add(&listing, subsystem);
                }
                if !is_wildcard || address.is_ipv6() {
                    directory.for_ipv6.add(&listing, subsystem);
                }
            }
        }
        directory
    }

    pub fn listings(&self, family: Family) -> &Listings {
        match family {
            Family::Ipv4 => &self.for_ipv4,
            Family::Ipv6 => &self.for_ipv6,
        }
    }

    pub fn referrals(&self) -> &[Referral] {
        &self.referrals
    }
}

impl Listings {
    fn add(&mut self, listing: &Listing, subsystem: &ServedSubsystem) {
        let Some(hosts) = subsystem.hosts().listed() else {
            return self.for_any_host.push(listing.clone());
        };
        for host in hosts {
            self.by_host.entry(host.clone()).or_default().push(listing.clone());
        }
    }

    pub fn for_any_host(&self) -> &[Listing] {
        &self.for_any_host
    }

    /// Those of the subsystems that name the host.
    pub fn for_host(&self, host: &Nqn) -> &[Listing] {
        self.by_host.get(host).map_or(&[], Vec::as_slice)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    pub fn of(origin: &Origin) -> Self {
        if origin.local.ip().to_canonical().is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }
}
