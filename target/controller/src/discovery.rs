//! The discovery log page, and the event that tells of its change.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use nvme::admin::AsyncEvent;
use nvme::fabrics::{ConnectData, DiscoveryEntry, DiscoveryHeader};
use nvme::identify::ascii;
use nvme::log::GetLogPage;
use nvme::{Nqn, Status};
use zerocopy::IntoBytes;

use crate::action::{ControllerId, Origin};
use crate::connections::Connections;
use crate::controller::Controller;
use crate::outbox::Outbox;
use crate::request::Reply;
use crate::served::Served;
use crate::served::directory::{Directory, Family, Listing};
use crate::topology::Transport;

/// The admin queue size to suggest: the specification's minimum.
const ADMIN_ENTRIES: u16 = 32;
/// The header is as long as an entry.
const RECORD_BYTES: usize = size_of::<DiscoveryEntry>();
const _: () = assert!(size_of::<DiscoveryHeader>() == RECORD_BYTES);

type Shown = BTreeMap<ControllerId, Vec<Listing>>;

/// Tells the hosts whose entries differ from those in `old`.
pub fn tell(old: &Directory, served: &Served, connections: &mut Connections, outbox: &mut Outbox) {
    let (new, mut differs_for_all) = (served.directory(), BTreeMap::new());
    let watchers = connections.controllers().iter().filter(|own| own.is_discovery());
    let affected = watchers.filter(|watcher| {
        let (family, host) = (Family::of(watcher.origin()), watcher.host());
        let (before, after) = (old.listings(family), new.listings(family));
        let differs = differs_for_all.entry(family).or_insert_with(|| {
            before.for_any_host() != after.for_any_host() || old.referrals() != new.referrals()
        });
        *differs || before.for_host(host) != after.for_host(host)
    });
    for id in affected.map(Controller::id).collect::<Vec<_>>() {
        connections.controller_mut(id).events_mut().raise(AsyncEvent::DISCOVERY_CHANGED, outbox);
    }
}

/// What each discovery controller is shown of one subsystem.
pub fn shown(served: &Served, connections: &Connections, nqn: &Nqn) -> Shown {
    let discovery = Nqn::DISCOVERY.parse().expect("the well-known NQN is valid");
    let listings = |watcher: &Controller| {
        served.directory().listings(Family::of(watcher.origin())).of_subsystem(nqn, watcher.host())
    };
    connections
        .controllers()
        .of_subsystem(&discovery)
        .map(|own| (own.id(), listings(own)))
        .collect()
}

/// Tells the hosts whose entries for one subsystem differ from those in `old`.
pub fn tell_of(
    (nqn, old): (&Nqn, Shown),
    served: &Served,
    connections: &mut Connections,
    outbox: &mut Outbox,
) {
    for (id, new) in shown(served, connections, nqn) {
        if old.get(&id) != Some(&new) {
            let events = connections.controller_mut(id).events_mut();
            events.raise(AsyncEvent::DISCOVERY_CHANGED, outbox);
        }
    }
}

/// What this host may use, through every listener that listens. Hosts read a long log in small
/// pieces, so only the records that are asked for are made.
pub fn read(served: &Served, controller: &Controller, get: &GetLogPage) -> Result<Reply, Status> {
    let (directory, origin) = (served.directory(), controller.origin());
    let listings = directory.listings(Family::of(origin));
    let (open, own) = (listings.for_any_host(), listings.for_host(controller.host()));
    let entries = open.len() + own.len() + directory.referrals().len();
    let entry_at = |index: usize| match index.checked_sub(open.len() + own.len()) {
        None => {
            let listing = open.get(index).unwrap_or_else(|| &own[index - open.len()]);
            with_security(listed(listing, origin), served, listing, controller.host())
        }
        Some(index) => {
            let referral = &directory.referrals()[index];
            let entry = entry(controller.subsystem(), referral.transport, referral.address);
            DiscoveryEntry { subtype: DiscoveryEntry::SUBTYPE_REFERRAL, ..entry }
        }
    };
    let header = DiscoveryHeader {
        genctr: served.generation().into(),
        numrec: (entries as u64).into(),
        ..DiscoveryHeader::default()
    };
    let page_bytes = (1 + entries) * RECORD_BYTES;
    if get.offset > page_bytes as u64 {
        return Err(Status::INVALID_FIELD);
    }
    let start = get.offset as usize;
    let end = page_bytes.min(start + get.bytes as usize);
    let mut records = Vec::new();
    for record in start / RECORD_BYTES..end.div_ceil(RECORD_BYTES) {
        match record.checked_sub(1) {
            None => records.extend_from_slice(header.as_bytes()),
            Some(index) => records.extend_from_slice(entry_at(index).as_bytes()),
        }
    }
    Ok(Reply::page(&records[start % RECORD_BYTES..], end - start))
}

/// A wildcard listener is reported at the address that the host reached.
fn listed(listing: &Listing, origin: &Origin) -> DiscoveryEntry {
    let mut address = listing.address;
    if address.ip().is_unspecified() {
        address.set_ip(origin.local.ip().to_canonical());
    }
    let mut entry = entry(&listing.subsystem, listing.transport, address);
    entry.portid = listing.port.0.into();
    if listing.subsystem.is_discovery() {
        entry.subtype = DiscoveryEntry::SUBTYPE_CURRENT_DISCOVERY;
        entry.eflags.set(DiscoveryEntry::EFLAGS_DUPRETINFO);
        entry.eflags |= DiscoveryEntry::EFLAGS_EPCSD;
    }
    entry
}

/// nvme-cli turns TLS on wherever an entry has a type of security, so only those who need it get one.
fn with_security(
    mut entry: DiscoveryEntry,
    served: &Served,
    listing: &Listing,
    host: &Nqn,
) -> DiscoveryEntry {
    if served.encryption.ports.contains_key(&listing.port) {
        match served.encryption.is_required(listing.port, &listing.subsystem, host) {
            true => {
                entry.treq |= DiscoveryEntry::TREQ_SECURE_CHANNEL_REQUIRED;
                entry.tsas[0] = DiscoveryEntry::SECTYPE_TLS13;
            }
            false => entry.treq |= DiscoveryEntry::TREQ_SECURE_CHANNEL_NOT_REQUIRED,
        }
    }
    entry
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
