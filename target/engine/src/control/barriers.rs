//! Barriers. Each store has one at a time; the others wait in order, each with its deadline.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use controller::io::Extent;
use controller::limits::BARRIER_DEADLINE;
use controller::{StoreId, Ticket, Time};

use super::reactors::Reactors;
use crate::message::{JobId, Order};
use crate::platform::Platform;

/// No reactor has this store, so each answers as soon as it has read that far.
const NO_STORE: StoreId = StoreId(u64::MAX);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Reservation(Ticket),
    Fused(JobId),
    /// A change of topology, which only needs to see it reached.
    Change(u64),
    /// The caller's, on several stores at once, until it withdraws them.
    Hold(u64),
}

/// A purpose that waits no longer, and whether its barriers were reached in time.
pub type Verdict = (Purpose, bool);

struct Barrier {
    number: u64,
    purpose: Purpose,
    extent: Extent,
    deadline: Time,
    /// Reactors that have yet to answer; zero once it is reached.
    awaited: usize,
}

#[derive(Default)]
pub struct Barriers {
    /// The first of each line is raised.
    lines: BTreeMap<StoreId, VecDeque<Barrier>>,
    /// For each change or hold, what it still waits for, and whether all was in time.
    changes: BTreeMap<u64, (usize, bool)>,
    last_number: u64,
}

impl Barriers {
    pub fn want<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        purpose: Purpose,
        (store, extent): (StoreId, Extent),
        now: Time,
    ) {
        self.last_number += 1;
        let (number, deadline) = (self.last_number, now + BARRIER_DEADLINE);
        let (line, awaited) = (self.lines.entry(store).or_default(), reactors.for_io().len());
        line.push_back(Barrier { number, purpose, extent, deadline, awaited });
        if line.len() == 1 {
            reactors.broadcast(Order::Raise { barrier: number, store, extent });
        }
    }

    /// Waits until every reactor has its orders, and these stores have no command from before.
    /// Returns the change's number.
    pub fn settle<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        stores: BTreeSet<StoreId>,
        now: Time,
    ) -> u64 {
        self.last_number += 1;
        let number = self.last_number;
        self.changes.insert(number, (stores.len() + 1, true));
        for store in stores.into_iter().chain([NO_STORE]) {
            self.want(reactors, Purpose::Change(number), (store, Extent::ALL), now);
        }
        number
    }

    /// Returns the hold's number.
    pub fn hold<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        stores: BTreeSet<StoreId>,
        now: Time,
    ) -> u64 {
        self.last_number += 1;
        let number = self.last_number;
        self.changes.insert(number, (stores.len(), true));
        for store in stores {
            self.want(reactors, Purpose::Hold(number), (store, Extent::ALL), now);
        }
        number
    }

    /// Returns whether it had no verdict yet.
    pub fn release<P: Platform>(&mut self, reactors: &mut Reactors<P>, number: u64) -> bool {
        while self.withdraw(reactors, Purpose::Hold(number)) {}
        self.changes.remove(&number).is_some()
    }

    /// The first in its line must be reached.
    pub fn pass_line_on(&mut self, from: StoreId, to: StoreId) {
        let line = self.lines.remove(&from);
        self.lines.extend(line.map(|line| (to, line)));
    }

    /// One reactor has reached a barrier.
    pub fn reached<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        number: u64,
        store: StoreId,
    ) -> Option<Verdict> {
        let barrier = self.lines.get_mut(&store)?.front_mut().filter(|own| own.number == number)?;
        barrier.awaited -= 1;
        let purpose = (barrier.awaited == 0).then_some(barrier.purpose)?;
        if matches!(purpose, Purpose::Change(_)) {
            self.lift(reactors, store);
        }
        self.verdict(purpose, true)
    }

    fn verdict(&mut self, purpose: Purpose, in_time: bool) -> Option<Verdict> {
        let (Purpose::Change(number) | Purpose::Hold(number)) = purpose else {
            return Some((purpose, in_time));
        };
        let (left, all_in_time) = self.changes.get_mut(&number)?;
        (*left, *all_in_time) = (*left - 1, *all_in_time && in_time);
        let (_, all_in_time) =
            (*left == 0).then_some(number).and_then(|own| self.changes.remove(&own))?;
        Some((purpose, all_in_time))
    }

    pub fn lift<P: Platform>(&mut self, reactors: &mut Reactors<P>, store: StoreId) {
        self.remove(reactors, store, 0);
    }

    /// Raised or not. Returns whether there was one.
    pub fn withdraw<P: Platform>(&mut self, reactors: &mut Reactors<P>, purpose: Purpose) -> bool {
        let place = |line: &VecDeque<Barrier>| line.iter().position(|own| own.purpose == purpose);
        let found = self.lines.iter().find_map(|(&store, line)| Some((store, place(line)?)));
        found.inspect(|&(store, place)| self.remove(reactors, store, place)).is_some()
    }

    fn remove<P: Platform>(&mut self, reactors: &mut Reactors<P>, store: StoreId, place: usize) {
        let Some(line) = self.lines.get_mut(&store) else { return };
        line.remove(place);
        if place == 0 {
            reactors.broadcast(Order::Lift(store));
            if let Some(&Barrier { number: barrier, extent, .. }) = line.front() {
                reactors.broadcast(Order::Raise { barrier, store, extent });
            }
        }
        if line.is_empty() {
            self.lines.remove(&store);
        }
    }

    /// Deadlines rise along a line, so only its first unreached barrier matters.
    fn unreached(&self) -> impl Iterator<Item = (StoreId, usize, &Barrier)> {
        self.lines.iter().filter_map(|(&store, line)| {
            let place = line.iter().position(|own| own.awaited > 0)?;
            Some((store, place, &line[place]))
        })
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.unreached().map(|(.., barrier)| barrier.deadline).min()
    }

    /// Gives up barriers that are late, until one has a verdict.
    pub fn expire<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        now: Time,
    ) -> Option<Verdict> {
        loop {
            let (store, place, barrier) = self.unreached().find(|(.., own)| own.deadline <= now)?;
            let purpose = barrier.purpose;
            self.remove(reactors, store, place);
            if let Some(verdict) = self.verdict(purpose, false) {
                return Some(verdict);
            }
        }
    }
}
