//! Shares the seats out. Anyone fills an empty one, but only its owner gives one up.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::roster::{Entry, Roster, Seat, Standing};
use crate::wishes::Wishes;

/// What is to become of one of this member's seats, once nothing of it is open.
#[derive(Clone, Copy)]
pub enum Fate {
    Pass(u64),
    Remove,
}

struct Candidate<'a> {
    number: u64,
    entry: &'a Entry,
    declared: BTreeSet<Uuid>,
    load: usize,
}

struct Candidates<'a>(Vec<Candidate<'a>>);

/// `is_current` says that `wishes` has every volume that there is.
pub fn update(
    roster: &mut Roster,
    me: u64,
    wishes: &Wishes,
    is_current: bool,
) -> BTreeMap<Uuid, Fate> {
    let mut seats = std::mem::take(&mut roster.seats);
    for (&uuid, want) in &wishes.wanted {
        let new = |owner, size| Seat {
            owner,
            subsystem: want.subsystem.clone(),
            pool: want.pool.clone(),
            size: want.size.or(size),
        };
        match seats.get(&uuid) {
            Some(seat) if seat.owner == Some(me) => seats.insert(uuid, new(seat.owner, seat.size)),
            None if want.pool.is_none() || is_current || wishes.claims.contains(&uuid) => {
                seats.insert(uuid, new(None, None))
            }
            _ => None,
        };
    }
    let mut candidates = Candidates::new(roster, &seats);
    seats.retain(|&uuid, seat| {
        seat.owner = seat.owner.or_else(|| candidates.fill(uuid, seat));
        seat.owner.is_some() || seat.pool.is_some() || candidates.anyone_offers(uuid, seat)
    });
    let own = seats.iter().filter(|(_, seat)| seat.owner == Some(me));
    let fates = own.filter_map(|(&uuid, seat)| {
        let is_gone = match &seat.pool {
            Some(pool) => is_current && wishes.loaded_pools.contains(pool),
            None => !candidates.anyone_offers(uuid, seat),
        };
        let is_open = wishes.busy.contains(&uuid);
        match is_gone && !wishes.wanted.contains_key(&uuid) {
            true => Some((uuid, Fate::Remove)),
            false => Some((uuid, Fate::Pass(candidates.heir(me, uuid, seat, is_open)?))),
        }
    });
    let fates = fates.collect();
    roster.seats = seats;
    fates
}

impl Candidate<'_> {
    fn offers(&self, uuid: Uuid, seat: &Seat) -> bool {
        match &seat.pool {
            Some(pool) => self.entry.loaded_pools.contains(pool),
            None => self.declared.contains(&uuid),
        }
    }

    fn takes(&self, uuid: Uuid, seat: &Seat) -> bool {
        self.keeps(uuid, seat, false)
    }

    fn keeps(&self, uuid: Uuid, seat: &Seat, is_open: bool) -> bool {
        let can_serve = is_open || !self.entry.is_stalled;
        self.entry.standing == Standing::Serving && can_serve && self.offers(uuid, seat)
    }
}

impl<'a> Candidates<'a> {
    fn new(roster: &'a Roster, seats: &BTreeMap<Uuid, Seat>) -> Self {
        let candidate = |(number, entry): (u64, &'a Entry)| Candidate {
            number,
            entry,
            declared: entry.papers.namespaces().map(|(_, own)| own.uuid).collect(),
            load: seats.values().filter(|seat| seat.owner == Some(number)).count(),
        };
        Self(roster.live().map(candidate).collect())
    }

    fn anyone_offers(&self, uuid: Uuid, seat: &Seat) -> bool {
        self.0.iter().any(|own| own.offers(uuid, seat))
    }

    fn claimant(&self, uuid: Uuid) -> Option<usize> {
        self.0.iter().position(|own| own.entry.claims.contains(&uuid))
    }

    /// The one that the most hosts reach, and of those the one with the least to do.
    fn best(&self, uuid: Uuid, seat: &Seat, suits: impl Fn(&Candidate) -> bool) -> Option<usize> {
        let fit = self.0.iter().enumerate().filter(|(_, own)| own.takes(uuid, seat) && suits(own));
        let guests = |own: &Candidate| own.entry.guests_of(&seat.subsystem).count();
        Some(fit.min_by_key(|(_, own)| (std::cmp::Reverse(guests(own)), own.load))?.0)
    }

    fn give(&mut self, position: usize) -> u64 {
        self.0[position].load += 1;
        self.0[position].number
    }

    fn fill(&mut self, uuid: Uuid, seat: &Seat) -> Option<u64> {
        let position = self.claimant(uuid).or_else(|| self.best(uuid, seat, |_| true))?;
        Some(self.give(position))
    }

    /// `None` if the owner keeps it.
    fn heir(&mut self, me: u64, uuid: Uuid, seat: &Seat, is_open: bool) -> Option<u64> {
        let place = self.0.iter().position(|own| own.number == me)?;
        let owner = &self.0[place];
        // A host that has yet to reconnect to a target that is back would have to wait for that.
        let evens_out = |other: &Candidate| {
            let mut hosts = owner.entry.guests_of(&seat.subsystem);
            other.load + 1 < owner.load
                && hosts.all(|own| other.entry.has_guest(&seat.subsystem, own))
        };
        let position = match self.claimant(uuid) {
            _ if owner.entry.claims.contains(&uuid) => None,
            Some(claimant) => Some(claimant),
            None if owner.keeps(uuid, seat, is_open) => self.best(uuid, seat, evens_out),
            None => self.best(uuid, seat, |_| true),
        }?;
        self.0[place].load -= 1;
        Some(self.give(position))
    }
}
