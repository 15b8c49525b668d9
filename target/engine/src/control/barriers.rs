//! Barriers. Each volume has one at a time; the others wait in order, each with its deadline.

use controller::io::Extent;
use controller::limits::BARRIER_DEADLINE;

use super::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Target(Ticket),
    Fused(JobId),
    /// A change of topology, which only needs to see it reached.
    Change(u64),
}

struct Barrier {
    number: u64,
    owner: Owner,
    extent: Extent,
    deadline: Time,
    /// Reactors that have yet to answer; zero once it is reached.
    awaited: usize,
}

#[derive(Default)]
pub struct Barriers {
    /// The first of each line is raised.
    lines: BTreeMap<VolumeId, VecDeque<Barrier>>,
    /// For each change, what it still waits for, and whether all was in time.
    changes: BTreeMap<u64, (usize, bool)>,
}

impl Barriers {
    fn unreached(&self) -> impl Iterator<Item = (VolumeId, &Barrier)> {
        // Deadlines rise along a line, so only its first unreached barrier matters.
        self.lines
            .iter()
            .filter_map(|(&volume, line)| Some((volume, line.iter().find(|b| b.awaited > 0)?)))
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.unreached().map(|(_, barrier)| barrier.deadline).min()
    }
}

impl<P: Platform> Control<P> {
    pub(super) fn want_barrier(&mut self, owner: Owner, volume: VolumeId, extent: Extent) {
        let (number, awaited) = (self.number(), self.reactors.len() - 1);
        let line = self.barriers.lines.entry(volume).or_default();
        line.push_back(Barrier {
            number,
            owner,
            extent,
            deadline: self.now + BARRIER_DEADLINE,
            awaited,
        });
        if line.len() == 1 {
            self.broadcast(Order::Raise { barrier: number, volume, extent });
        }
    }

    pub(super) fn reached(&mut self, number: u64, volume: VolumeId) {
        let raised = self.barriers.lines.get_mut(&volume).and_then(VecDeque::front_mut);
        let Some(barrier) = raised.filter(|barrier| barrier.number == number) else { return };
        barrier.awaited -= 1;
        if barrier.awaited == 0 {
            let owner = barrier.owner;
            if matches!(owner, Owner::Change(_)) {
                self.lift(volume);
            }
            self.tell(owner, true);
        }
    }

    fn tell(&mut self, owner: Owner, in_time: bool) {
        match owner {
            Owner::Target(ticket) => self.target.barrier_reached(ticket, in_time),
            Owner::Fused(job) => {
                self.reactors[job.reactor].send(Message::Order(Order::Grant(job.request, in_time)))
            }
            Owner::Change(number) => self.change_step(number, in_time),
        }
    }

    pub(super) fn lift(&mut self, volume: VolumeId) {
        self.remove(volume, 0);
    }

    fn remove(&mut self, volume: VolumeId, index: usize) {
        let Some(line) = self.barriers.lines.get_mut(&volume) else { return };
        line.remove(index);
        let next = line.front().map(|next| Order::Raise {
            barrier: next.number,
            volume,
            extent: next.extent,
        });
        if next.is_none() {
            self.barriers.lines.remove(&volume);
        }
        if index == 0 {
            self.broadcast(Order::Lift(volume));
            next.into_iter().for_each(|order| self.broadcast(order));
        }
    }

    fn remove_where(&mut self, chosen: impl Fn(&Barrier) -> bool) {
        let found = self
            .barriers
            .lines
            .iter()
            .find_map(|(&v, line)| Some((v, line.iter().position(&chosen)?)));
        found.into_iter().for_each(|(volume, index)| self.remove(volume, index));
    }

    pub(super) fn withdraw(&mut self, ticket: Ticket) {
        self.remove_where(|barrier| barrier.owner == Owner::Target(ticket));
    }

    pub(super) fn expire_barriers(&mut self) {
        loop {
            let late = self.barriers.unreached().find(|(_, barrier)| barrier.deadline <= self.now);
            let Some((number, owner)) = late.map(|(_, barrier)| (barrier.number, barrier.owner))
            else {
                return;
            };
            self.remove_where(|barrier| barrier.number == number);
            self.tell(owner, false);
        }
    }

    /// Waits until every reactor has its orders, and these volumes have no command from before.
    pub(super) fn settle(&mut self, volumes: BTreeSet<VolumeId>) -> u64 {
        let number = self.number();
        self.barriers.changes.insert(number, (volumes.len() + 1, true));
        // No reactor has this volume, so each answers as soon as it has read this far.
        for volume in volumes.into_iter().chain([VolumeId(u64::MAX)]) {
            self.want_barrier(Owner::Change(number), volume, Extent::ALL);
        }
        number
    }

    fn change_step(&mut self, number: u64, in_time: bool) {
        let Some((left, all_in_time)) = self.barriers.changes.get_mut(&number) else { return };
        (*left, *all_in_time) = (*left - 1, *all_in_time && in_time);
        if *left == 0 {
            self.outputs.push_back(Output::Settled(number, *all_in_time));
            self.barriers.changes.remove(&number);
        }
    }
}
