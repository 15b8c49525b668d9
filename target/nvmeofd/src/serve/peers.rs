//! What the rest of the group adds to the topology: its listeners, and limits on controller IDs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use catalog::Group;
use catalog::volumes::Front;
use controller::{Port, PortId, TlsMode, Transport};
use group::{Entry, Listener, Roster, SLOTS};
use nvme::{Cntlid, Nqn};

/// Above those of this target's own listeners.
const FIRST_PORT: u16 = 0x8000;
const PORTS_PER_SLOT: u16 = FIRST_PORT / SLOTS;

pub struct Peers<'a, W> {
    group: &'a Group<W>,
    roster: Arc<Roster>,
}

impl<'a, W: Front> Peers<'a, W> {
    pub fn of(group: &'a Group<W>) -> Self {
        Self { group, roster: group.roster() }
    }

    /// `None` before this target has joined.
    pub fn cntlids(&self) -> Option<RangeInclusive<u16>> {
        const EACH: u16 = Cntlid::MAX / SLOTS;
        self.group.slot().map(|slot| slot * EACH + 1..=(slot + 1) * EACH)
    }

    pub fn ports(&self) -> impl Iterator<Item = (Port, Option<TlsMode>)> {
        self.group.others(&self.roster).flat_map(|entry| {
            listeners(entry).map(|(id, listener)| {
                let transport = if listener.is_tcp { Transport::Tcp } else { Transport::Rdma };
                let tls =
                    listener.tls.map(|own| if own { TlsMode::Required } else { TlsMode::Optional });
                (
                    Port {
                        id,
                        transport,
                        address: entry.address_of(listener),
                        ana: BTreeMap::new(),
                    },
                    tls,
                )
            })
        })
    }

    /// Every target has the subsystems of the group's volumes, and those that its papers name.
    pub fn ports_of(&self, nqn: &Nqn, has_volumes: bool) -> impl Iterator<Item = PortId> {
        let has_it =
            move |own: &&Entry| has_volumes || own.papers.subsystems.contains_key(nqn.as_str());
        self.group.others(&self.roster).filter(has_it).flat_map(|entry| {
            listeners(entry).filter(|own| entry.papers.is_on(nqn.as_str(), own.1)).map(|own| own.0)
        })
    }
}

fn listeners(entry: &Entry) -> impl Iterator<Item = (PortId, &Listener)> {
    let ids = (0..PORTS_PER_SLOT)
        .map(|own| PortId(FIRST_PORT + entry.slot % SLOTS * PORTS_PER_SLOT + own));
    ids.zip(&entry.papers.listeners)
}
