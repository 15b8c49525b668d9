//! The controllers, with their queues and their IDs in each subsystem.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use nvme::{Cntlid, Nqn, Qid};

use crate::action::{ControllerId, QueueId};
use crate::controller::Controller;

#[derive(Default)]
pub struct Controllers {
    all: BTreeMap<ControllerId, Controller>,
    queues: BTreeMap<(ControllerId, Qid), QueueId>,
    rosters: BTreeMap<Nqn, Roster>,
    last_id: u64,
}

/// The controller IDs of one subsystem.
#[derive(Default)]
struct Roster {
    taken: BTreeMap<Cntlid, ControllerId>,
    last: u16,
}

impl Controllers {
    /// Takes IDs in turn: a host refuses an ID that one of its stale controllers still has.
    pub fn add(
        &mut self,
        subsystem: &Nqn,
        cntlids: RangeInclusive<u16>,
        make: impl FnOnce(ControllerId, Cntlid) -> Controller,
    ) -> Option<ControllerId> {
        let roster = self.rosters.entry(subsystem.clone()).or_default();
        let later = cntlids.clone().filter(|&cntlid| cntlid > roster.last);
        let mut candidates = later.chain(cntlids).filter_map(Cntlid::new);
        let cntlid = candidates.find(|cntlid| !roster.taken.contains_key(cntlid))?;
        self.last_id += 1;
        let id = ControllerId(self.last_id);
        roster.last = cntlid.get();
        roster.taken.insert(cntlid, id);
        self.all.insert(id, make(id, cntlid));
        Some(id)
    }

    pub fn remove(&mut self, id: ControllerId) -> Option<Controller> {
        let controller = self.all.remove(&id)?;
        if let Some(roster) = self.rosters.get_mut(controller.subsystem()) {
            roster.taken.remove(&controller.cntlid());
        }
        Some(controller)
    }

    pub fn retain_subsystems(&mut self, is_served: impl Fn(&Nqn) -> bool) {
        self.rosters.retain(|nqn, _| is_served(nqn));
    }

    pub fn get(&self, id: ControllerId) -> Option<&Controller> {
        self.all.get(&id)
    }

    pub fn get_mut(&mut self, id: ControllerId) -> Option<&mut Controller> {
        self.all.get_mut(&id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Controller> {
        self.all.values()
    }

    /// In the order of their controller IDs.
    pub fn of_subsystem(&self, nqn: &Nqn) -> impl Iterator<Item = &Controller> + use<'_> {
        let ids = self.rosters.get(nqn).into_iter().flat_map(|roster| roster.taken.values());
        ids.map(|id| &self.all[id])
    }

    pub fn by_cntlid(&self, subsystem: &Nqn, cntlid: Cntlid) -> Option<&Controller> {
        self.get(*self.rosters.get(subsystem)?.taken.get(&cntlid)?)
    }

    pub fn add_queue(&mut self, id: ControllerId, qid: Qid, queue: QueueId) {
        self.queues.insert((id, qid), queue);
    }

    pub fn remove_queue(&mut self, id: ControllerId, qid: Qid) {
        self.queues.remove(&(id, qid));
    }

    pub fn queue(&self, id: ControllerId, qid: Qid) -> Option<QueueId> {
        self.queues.get(&(id, qid)).copied()
    }

    /// The admin queue comes first.
    pub fn queues(&self, id: ControllerId) -> impl Iterator<Item = QueueId> {
        self.queues.range((id, Qid::ADMIN)..=(id, Qid(u16::MAX))).map(|(_, &queue)| queue)
    }
}
