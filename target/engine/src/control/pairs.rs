//! Each queue pair's life, as the control plane sees it: made, served, failed, drained, destroyed.

use std::collections::{BTreeMap, BTreeSet};

use controller::{QueueId, Time};
use crossbeam_queue::SegQueue;

use super::reactors::Reactors;
use crate::fabric::{Chore, Fabric};
use crate::limits::LAST_WQE_DEADLINE;
use crate::message::{DeviceId, Failing, Message, RdmaQueue};
use crate::platform::Platform;

pub type Qp<P> = <<P as Platform>::Fabric as Fabric>::Qp;

pub struct Pairs<P: Platform> {
    all: BTreeMap<QueueId, Pair>,
    by_device: BTreeSet<(DeviceId, QueueId)>,
    /// Of those that await their last receive.
    deadlines: BTreeSet<(Time, QueueId)>,
    /// Devices that go with their last pairs.
    leaving: BTreeSet<DeviceId>,
    failing: Failing,
    /// This kind of queue leaves `Control` `Sync`, which a pair need not be.
    chores: SegQueue<Chore<P::Fabric>>,
}

struct Pair {
    reactor: usize,
    device: DeviceId,
    /// The completion queue entries that it may fill.
    claim: u32,
    stage: Stage,
    last_wqe: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    BeingMade,
    /// It moves on once both are so, which may be in either order.
    AtReactor {
        closed: bool,
        failed: bool,
    },
    AwaitingLastReceive(Time),
    /// Being drained, or destroyed.
    Ending,
}

impl<P: Platform> Pairs<P> {
    pub fn new() -> Self {
        let (all, by_device, deadlines, leaving, chores) = Default::default();
        Self { all, by_device, deadlines, leaving, failing: Failing::OnReactor, chores }
    }

    pub fn delegate(&mut self) {
        self.failing = Failing::ByChore;
    }

    /// Returns false if chores are not delegated, and it has dropped this one instead.
    pub fn add_chore(&mut self, chore: Chore<P::Fabric>) -> bool {
        (self.failing == Failing::ByChore).then(|| self.chores.push(chore)).is_some()
    }

    pub fn next_chore(&mut self) -> Option<Chore<P::Fabric>> {
        self.chores.pop()
    }

    pub fn on(&self, device: DeviceId) -> impl Iterator<Item = QueueId> {
        let all = (device, QueueId(0))..=(device, QueueId(u64::MAX));
        self.by_device.range(all).map(|&(_, queue)| queue)
    }

    pub fn contains(&self, queue: QueueId) -> bool {
        self.all.contains_key(&queue)
    }

    pub fn is_being_made(&self, queue: QueueId) -> bool {
        self.all.get(&queue).is_some_and(|own| own.stage == Stage::BeingMade)
    }

    pub fn reserve(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
        reactor: usize,
        (device, claim): (DeviceId, u32),
    ) {
        reactors.claim_room(reactor, device, claim);
        self.by_device.insert((device, queue));
        let pair = Pair { reactor, device, claim, stage: Stage::BeingMade, last_wqe: false };
        self.all.insert(queue, pair);
    }

    pub fn open(&mut self, reactors: &mut Reactors<P>, queue: QueueId, terms: RdmaQueue<P>) {
        let own = self.all.get_mut(&queue).expect("it is reserved");
        // A reactor that fails a pair itself does so in the turn that closes its queue.
        own.stage = Stage::AtReactor { closed: false, failed: self.failing == Failing::OnReactor };
        reactors.send(own.reactor, Message::OpenRdma(queue, terms, self.failing));
    }

    pub fn closed(&mut self, reactors: &mut Reactors<P>, queue: QueueId, now: Time) {
        if let Some(Pair { stage: Stage::AtReactor { closed, .. }, .. }) = self.all.get_mut(&queue)
        {
            *closed = true;
            self.await_last_receive(reactors, queue, now);
        }
    }

    pub fn failed(&mut self, reactors: &mut Reactors<P>, queue: QueueId, qp: Qp<P>, now: Time) {
        let own = self.all.get_mut(&queue).expect("a pair outlives its chores");
        reactors.send(own.reactor, Message::PairFailed(queue, qp));
        if let Stage::AtReactor { failed, .. } = &mut own.stage {
            *failed = true;
            self.await_last_receive(reactors, queue, now);
        }
    }

    fn await_last_receive(&mut self, reactors: &mut Reactors<P>, queue: QueueId, now: Time) {
        let dead = Stage::AtReactor { closed: true, failed: true };
        let Some(own) = self.all.get_mut(&queue).filter(|own| own.stage == dead) else { return };
        own.stage = Stage::AwaitingLastReceive(now + LAST_WQE_DEADLINE);
        self.deadlines.insert((now + LAST_WQE_DEADLINE, queue));
        if own.last_wqe {
            self.last_wqe_reached(reactors, queue);
        }
    }

    pub fn last_wqe_reached(&mut self, reactors: &mut Reactors<P>, queue: QueueId) {
        let Some(own) = self.all.get_mut(&queue) else { return };
        own.last_wqe = true;
        if let Stage::AwaitingLastReceive(deadline) = own.stage {
            own.stage = Stage::Ending;
            self.deadlines.remove(&(deadline, queue));
            reactors.send(own.reactor, Message::Drain(queue));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub fn expire(&mut self, reactors: &mut Reactors<P>, now: Time) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now)
            && let Some((_, queue)) = self.deadlines.pop_first()
        {
            self.last_wqe_reached(reactors, queue);
        }
    }

    /// Returns whether it is destroyed already.
    pub fn destroy(&mut self, queue: QueueId, qp: Qp<P>) -> bool {
        self.all.entry(queue).and_modify(|own| own.stage = Stage::Ending);
        !self.add_chore(Chore::Destroy(queue, qp))
    }

    /// Only now may its buffers return to the pool.
    pub fn destroyed(&mut self, reactors: &mut Reactors<P>, queue: QueueId) {
        let Some(Pair { reactor, device, claim, .. }) = self.all.remove(&queue) else { return };
        self.by_device.remove(&(device, queue));
        reactors.send(reactor, Message::Release(queue));
        reactors.return_room(reactor, device, claim);
        if self.leaving.contains(&device) {
            self.remove_device(reactors, device);
        }
    }

    /// Now, or when its last pair has gone.
    pub fn remove_device(&mut self, reactors: &mut Reactors<P>, device: DeviceId) {
        if self.on(device).next().is_some() {
            self.leaving.insert(device);
        } else {
            self.leaving.remove(&device);
            reactors.remove_device(device);
        }
    }
}
