//! The controllers, with their queues, and the ways to find them in each subsystem.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use nvme::{Cntlid, Nqn, Nsid, Qid};

use super::cntlids::Cntlids;
use super::index::Index;
use crate::action::{ControllerId, HostId, QueueId};
use crate::controller::Controller;
use crate::controller::namespaces::Seen;

#[derive(Default)]
pub struct Controllers {
    all: BTreeMap<ControllerId, Box<Controller>>,
    queues: BTreeMap<(ControllerId, Qid), QueueId>,
    rosters: BTreeMap<Nqn, Roster>,
    last_id: u64,
}

/// The controllers of one subsystem.
#[derive(Default)]
struct Roster {
    cntlids: Cntlids,
    by_cntlid: BTreeMap<u16, ControllerId>,
    by_host: Index<HostName, ControllerId>,
    by_host_id: Index<HostId, ControllerId>,
    by_attached: Index<Nsid, ControllerId>,
}

/// A host that has no NQN goes by its address.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum HostName {
    Nqn(Nqn),
    Address(IpAddr),
}

impl HostName {
    fn new(host: &Nqn, address: IpAddr) -> Self {
        if host.is_unnamed() { Self::Address(address) } else { Self::Nqn(host.clone()) }
    }

    fn of(controller: &Controller) -> Self {
        Self::new(controller.host(), controller.origin().peer.ip())
    }
}

impl Controllers {
    pub fn add(
        &mut self,
        subsystem: &Nqn,
        cntlids: RangeInclusive<u16>,
        make: impl FnOnce(ControllerId, Cntlid) -> Controller,
    ) -> Option<ControllerId> {
        let roster = self.rosters.entry(subsystem.clone()).or_default();
        let cntlid = roster.cntlids.take(cntlids)?;
        self.last_id += 1;
        let id = ControllerId(self.last_id);
        let controller = make(id, cntlid);
        roster.by_cntlid.insert(cntlid.get(), id);
        roster.by_host.insert(HostName::of(&controller), id);
        roster.by_host_id.insert(controller.host_id(), id);
        self.all.insert(id, Box::new(controller));
        Some(id)
    }

    pub fn remove(&mut self, id: ControllerId) -> Option<Controller> {
        let controller = *self.all.remove(&id)?;
        if let Some(roster) = self.rosters.get_mut(controller.subsystem()) {
            roster.cntlids.give_back(controller.cntlid());
            roster.by_cntlid.remove(&controller.cntlid().get());
            roster.by_host.remove(&HostName::of(&controller), id);
            roster.by_host_id.remove(&controller.host_id(), id);
            for nsid in controller.namespaces().attached().keys() {
                roster.by_attached.remove(nsid, id);
            }
        }
        Some(controller)
    }

    pub fn retain_subsystems(&mut self, is_served: impl Fn(&Nqn) -> bool) {
        self.rosters.retain(|nqn, _| is_served(nqn));
    }

    pub fn forget_subsystem(&mut self, nqn: &Nqn) {
        self.rosters.remove(nqn);
    }

    pub fn set_attached(&mut self, id: ControllerId, nsid: Nsid, seen: Option<Seen>) {
        let Some(controller) = self.all.get_mut(&id) else { return };
        let Some(roster) = self.rosters.get_mut(controller.subsystem()) else { return };
        match seen {
            Some(_) => roster.by_attached.insert(nsid, id),
            None => drop(roster.by_attached.remove(&nsid, id)),
        }
        controller.set_attached(nsid, seen);
    }

    pub fn get(&self, id: ControllerId) -> Option<&Controller> {
        self.all.get(&id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: ControllerId) -> Option<&mut Controller> {
        self.all.get_mut(&id).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Controller> {
        self.all.values().map(Box::as_ref)
    }

    /// In the order of their controller IDs.
    pub fn of_subsystem(&self, nqn: &Nqn) -> impl Iterator<Item = &Controller> + use<'_> {
        self.with_cntlids_from(nqn, 0)
    }

    /// In the order of their controller IDs.
    pub fn with_cntlids_from(
        &self,
        subsystem: &Nqn,
        first: u16,
    ) -> impl Iterator<Item = &Controller> + use<'_> {
        let roster = self.rosters.get(subsystem).into_iter();
        roster.flat_map(move |own| own.by_cntlid.range(first..)).map(|(_, id)| &*self.all[id])
    }

    pub fn by_cntlid(&self, subsystem: &Nqn, cntlid: Cntlid) -> Option<&Controller> {
        self.get(*self.rosters.get(subsystem)?.by_cntlid.get(&cntlid.get())?)
    }

    /// Those that gave this NQN or, if it is no name, that gave none and came from this address.
    pub fn of_host(
        &self,
        subsystem: &Nqn,
        host: &Nqn,
        address: IpAddr,
    ) -> impl Iterator<Item = &Controller> + use<'_> {
        let name = HostName::new(host, address);
        let ids = self.rosters.get(subsystem).map(|roster| roster.by_host.get(&name));
        ids.into_iter().flatten().map(|id| &*self.all[&id])
    }

    /// The oldest first.
    pub fn of_host_id(
        &self,
        subsystem: &Nqn,
        host: &HostId,
    ) -> impl Iterator<Item = ControllerId> + use<'_> {
        self.rosters.get(subsystem).map(|roster| roster.by_host_id.get(host)).into_iter().flatten()
    }

    pub fn attached_to(
        &self,
        subsystem: &Nqn,
        nsid: Nsid,
    ) -> impl Iterator<Item = ControllerId> + use<'_> {
        self.rosters
            .get(subsystem)
            .map(|roster| roster.by_attached.get(&nsid))
            .into_iter()
            .flatten()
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
