//! Where each host can reach which subsystem: the matter of the discovery log.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::ops::Range;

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
            directory.add(nqn, subsystem, ports, waiting_ports);
        }
        directory
    }

    pub(super) fn add(
        &mut self,
        nqn: &Nqn,
        subsystem: &ServedSubsystem,
        ports: &BTreeMap<PortId, Port>,
        waiting_ports: &BTreeSet<PortId>,
    ) {
        let listening = subsystem.ports().iter().filter(|id| !waiting_ports.contains(id));
        for &Port { id, transport, address, .. } in listening.filter_map(|id| ports.get(id)) {
            let listing = Listing { subsystem: nqn.clone(), port: id, transport, address };
            let is_wildcard = address.ip().is_unspecified();
            if !is_wildcard || address.is_ipv4() {
                self.for_ipv4.add(&listing, subsystem);
            }
            if !is_wildcard || address.is_ipv6() {
                self.for_ipv6.add(&listing, subsystem);
            }
        }
    }

    pub(super) fn remove(&mut self, nqn: &Nqn, subsystem: &ServedSubsystem) {
        self.for_ipv4.remove(nqn, subsystem);
        self.for_ipv6.remove(nqn, subsystem);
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
            return insert(&mut self.for_any_host, listing);
        };
        for host in hosts {
            insert(self.by_host.entry(host.clone()).or_default(), listing);
        }
    }

    fn remove(&mut self, nqn: &Nqn, subsystem: &ServedSubsystem) {
        let Some(hosts) = subsystem.hosts().listed() else {
            return drop(self.for_any_host.drain(places(&self.for_any_host, nqn)));
        };
        for host in hosts {
            let Some(listings) = self.by_host.get_mut(host) else { continue };
            listings.drain(places(listings, nqn));
            if listings.is_empty() {
                self.by_host.remove(host);
            }
        }
    }

    /// What a host is shown of one subsystem.
    pub fn of_subsystem(&self, nqn: &Nqn, host: &Nqn) -> Vec<Listing> {
        [self.for_any_host(), self.for_host(host)].map(|all| &all[places(all, nqn)]).concat()
    }

    pub fn for_any_host(&self) -> &[Listing] {
        &self.for_any_host
    }

    /// Those of the subsystems that name the host.
    pub fn for_host(&self, host: &Nqn) -> &[Listing] {
        self.by_host.get(host).map_or(&[], Vec::as_slice)
    }
}

/// Listings are in the order of their subsystems.
fn places(all: &[Listing], nqn: &Nqn) -> Range<usize> {
    all.partition_point(|own| own.subsystem < *nqn)
        ..all.partition_point(|own| own.subsystem <= *nqn)
}

fn insert(all: &mut Vec<Listing>, listing: &Listing) {
    all.insert(places(all, &listing.subsystem).end, listing.clone());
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
