//! Who is in the group, and who has what. It is stored whole, as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::papers::{Listener, Papers};

/// The most members. Each has a share of the controller IDs.
pub const SLOTS: u16 = 16;

/// By subsystem, the hosts that are connected.
pub type Guests = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Roster {
    /// Counts its own changes.
    pub generation: u64,
    /// By a number that is never used again.
    pub members: BTreeMap<u64, Entry>,
    pub(crate) last_number: u64,
    /// Who had each slot last, the least recent first.
    pub(crate) slots: Vec<(String, u16)>,
    /// By namespace.
    pub seats: BTreeMap<Uuid, Seat>,
    /// The names that a member's calls are at work on.
    pub(crate) turns: BTreeMap<String, u64>,
    /// Counts the changes to the pools' records.
    pub changes: u64,
    /// Counts the members that have been fenced.
    pub(crate) fencings: u64,
    pub last_failover: Option<Failover>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    pub name: String,
    /// Of its client of the cluster.
    pub address: String,
    pub slot: u16,
    pub standing: Standing,
    /// It cannot learn of a fence from the monitors, and so can open nothing new.
    pub is_stalled: bool,
    pub papers: Arc<Papers>,
    /// Those whose volumes it knows.
    pub(crate) loaded_pools: BTreeSet<String>,
    pub guests: Guests,
    /// The seats that its calls need.
    pub(crate) claims: BTreeSet<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Standing {
    Serving,
    Draining,
    /// It can renew its lease no more, and keeps its seats until it is fenced.
    Evicted,
}

/// The right to open one namespace's store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Seat {
    pub owner: Option<u64>,
    pub subsystem: String,
    /// For a volume.
    pub pool: Option<String>,
    /// As its owner last found it, for the others to show.
    pub size: Option<Size>,
}

/// The bytes, and those of a block.
pub type Size = (u64, u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failover {
    /// The member that was fenced, and the one that did it.
    pub from: String,
    pub by: String,
    pub namespaces: usize,
    /// Seconds since 1970.
    pub date: u64,
}

impl Roster {
    /// Those that have not been evicted.
    pub fn live(&self) -> impl Iterator<Item = (u64, &Entry)> {
        let all = self.members.iter().map(|(&number, entry)| (number, entry));
        all.filter(|(_, entry)| entry.standing != Standing::Evicted)
    }

    pub fn owner(&self, uuid: Uuid) -> Option<&Entry> {
        self.members.get(&self.seats.get(&uuid)?.owner?)
    }

    /// The one that this name had, or else the one that has been free for longest: a host refuses a
    /// controller ID that one of its stale controllers still has.
    pub(crate) fn take_slot(&mut self, name: &str) -> Option<u16> {
        let is_free = |slot: &u16| self.members.values().all(|own| own.slot != *slot);
        let own = self.slots.iter().filter(|own| own.0 == name).map(|own| own.1);
        let unused = (0..SLOTS).filter(|slot| self.slots.iter().all(|own| own.1 != *slot));
        let slot = own.chain(unused).chain(self.slots.iter().map(|own| own.1)).find(is_free)?;
        self.slots.retain(|own| own.1 != slot);
        self.slots.push((name.into(), slot));
        Some(slot)
    }

    /// None of its writes can land any more. Returns how many seats it had.
    pub(crate) fn remove(&mut self, number: u64) -> usize {
        self.members.remove(&number);
        self.turns.retain(|_, holder| *holder != number);
        // It may have changed a record, and not said so.
        self.changes += 1;
        self.seats.values_mut().filter_map(|seat| seat.owner.take_if(|own| *own == number)).count()
    }
}

impl Entry {
    /// A wildcard stands for the address from which the target reaches the cluster.
    pub fn address_of(&self, listener: &Listener) -> SocketAddr {
        let client = self.address.split('/').next().and_then(|own| own.parse::<SocketAddr>().ok());
        let client = client.filter(|_| listener.address.ip().is_unspecified());
        SocketAddr::new(client.unwrap_or(listener.address).ip(), listener.address.port())
    }

    pub fn guests_of(&self, subsystem: &str) -> impl Iterator<Item = &String> {
        self.guests.get(subsystem).into_iter().flatten()
    }

    pub fn has_guest(&self, subsystem: &str, host: &str) -> bool {
        self.guests.get(subsystem).is_some_and(|hosts| hosts.contains(host))
    }
}
