//! Each queue's place on a reactor, and its taking apart in the order that devices need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use backend::Store;
use controller::{ControllerId, QueueId, Time};

use super::output::Output;
use super::reactors::Reactors;
use crate::limits::LAST_WQE_DEADLINE;
use crate::message::{DeviceId, Message, Order, RdmaQueue};
use crate::platform::Platform;
use crate::ring::Ring;

#[derive(Default)]
pub struct Connections {
    all: BTreeMap<QueueId, Connection>,
    /// The closed RDMA queues that await their last receive.
    draining: BTreeMap<QueueId, Time>,
    /// Devices that go with their last queues.
    leaving: BTreeSet<DeviceId>,
}

#[derive(Default)]
struct Connection {
    reactor: usize,
    /// Its device, and the completion queue entries that it claims there.
    rdma: Option<(DeviceId, u32)>,
    is_admin: bool,
    controller: Option<ControllerId>,
    closing: bool,
    last_wqe: bool,
    /// Held until its reactor has closed it, and has fenced what it really has in flight.
    fenced: Vec<Arc<Store>>,
}

impl Connections {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn on(&self, device: DeviceId) -> impl Iterator<Item = QueueId> {
        let uses = move |own: &Connection| own.rdma.is_some_and(|(id, _)| id == device);
        self.all.iter().filter(move |(_, own)| uses(own)).map(|(&queue, _)| queue)
    }

    pub fn controller(&self, queue: QueueId) -> Option<ControllerId> {
        self.all.get(&queue)?.controller
    }

    pub fn is_open(&self, queue: QueueId) -> bool {
        self.all.get(&queue).is_some_and(|own| !own.closing)
    }

    pub fn open_rdma<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
        reactor: usize,
        terms: RdmaQueue<P>,
    ) {
        let (device, claim) = (terms.device, terms.send_entries + terms.receives);
        reactors.claim_room(reactor, device, claim);
        reactors.add_load(reactor);
        reactors.send(reactor, Message::OpenRdma(queue, terms));
        let rdma = Some((device, claim));
        self.all.insert(queue, Connection { reactor, rdma, ..Connection::default() });
    }

    pub fn open_tcp<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
        socket: <P::Ring as Ring>::Socket,
    ) {
        let reactor = reactors.place_tcp();
        reactors.add_load(reactor);
        reactors.send(reactor, Message::OpenTcp(queue, socket));
        self.all.insert(queue, Connection { reactor, ..Connection::default() });
    }

    pub(crate) fn order<P: Platform>(&self, all: &mut Reactors<P>, queue: QueueId, order: Order) {
        self.all.get(&queue).inspect(|own| all.order(own.reactor, order));
    }

    /// An admin queue is no load.
    pub fn became_admin<P: Platform>(&mut self, reactors: &mut Reactors<P>, queue: QueueId) {
        if let Some(own) = self.all.get_mut(&queue) {
            own.is_admin = true;
            reactors.remove_load(own.reactor);
        }
    }

    pub fn serve<P: Platform>(&mut self, all: &mut Reactors<P>, queue: QueueId, id: ControllerId) {
        self.all.entry(queue).and_modify(|own| own.controller = Some(id));
        self.order(all, queue, Order::Serve(queue, id));
    }

    /// `stores` are those that it may be writing to.
    pub fn close<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
        stores: Vec<Arc<Store>>,
    ) -> Option<Output> {
        let own = self.all.get_mut(&queue)?;
        stores.iter().for_each(|store| store.fence());
        (own.closing, own.fenced) = (true, stores);
        reactors.order(own.reactor, Order::Close(queue));
        own.rdma.map(|_| Output::HangUp(queue))
    }

    pub fn closed<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
        now: Time,
    ) -> Option<Output> {
        let own = self.all.get_mut(&queue)?;
        let free: Arc<[_]> =
            own.fenced.drain(..).filter(|own| own.unfence()).map(|own| own.id).collect();
        if !free.is_empty() {
            reactors.broadcast(Order::Recheck(free));
        }
        match (own.rdma, own.last_wqe) {
            (None, _) => return self.forget(reactors, queue),
            (_, true) => reactors.send(own.reactor, Message::Drain(queue)),
            (_, false) => drop(self.draining.insert(queue, now + LAST_WQE_DEADLINE)),
        }
        None
    }

    pub fn last_wqe_reached<P: Platform>(&mut self, reactors: &mut Reactors<P>, queue: QueueId) {
        let Some(own) = self.all.get_mut(&queue) else { return };
        own.last_wqe = true;
        if self.draining.remove(&queue).is_some() {
            reactors.send(own.reactor, Message::Drain(queue));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.draining.values().copied().min()
    }

    pub fn expire<P: Platform>(&mut self, reactors: &mut Reactors<P>, now: Time) {
        let late = self.draining.iter().filter(|(_, deadline)| **deadline <= now);
        let late: Vec<_> = late.map(|(&queue, _)| queue).collect();
        late.into_iter().for_each(|queue| self.last_wqe_reached(reactors, queue));
    }

    pub fn destroyed<P: Platform>(
        &mut self,
        all: &mut Reactors<P>,
        queue: QueueId,
    ) -> Option<Output> {
        all.send(self.all.get(&queue)?.reactor, Message::Release(queue));
        self.forget(all, queue)
    }

    fn forget<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
    ) -> Option<Output> {
        let own = self.all.remove(&queue)?;
        self.draining.remove(&queue);
        if !own.is_admin {
            reactors.remove_load(own.reactor);
        }
        if let Some((device, claim)) = own.rdma {
            reactors.return_room(own.reactor, device, claim);
            if self.leaving.contains(&device) {
                self.remove_device(reactors, device);
            }
        }
        Some(Output::Gone(queue))
    }

    /// Now, or when its last queue has gone.
    pub fn remove_device<P: Platform>(&mut self, reactors: &mut Reactors<P>, device: DeviceId) {
        if self.on(device).next().is_some() {
            self.leaving.insert(device);
        } else {
            self.leaving.remove(&device);
            reactors.remove_device(device);
        }
    }
}
