//! Each queue's place on a reactor, from its admission until nothing of it is left.

use std::collections::BTreeMap;
use std::sync::Arc;

use backend::Store;
use controller::{ControllerId, QueueId, Time};

use super::output::Output;
use super::pairs::{Pairs, Qp};
use super::reactors::Reactors;
use crate::message::{DeviceId, Message, Order, RdmaQueue};
use crate::platform::Platform;
use crate::ring::{Ring, Tls};

pub struct Connections<P: Platform> {
    /// In order, so that queues that come and go together are near in memory.
    all: BTreeMap<QueueId, Connection>,
    pub pairs: Pairs<P>,
}

#[derive(Default)]
struct Connection {
    reactor: usize,
    is_admin: bool,
    controller: Option<ControllerId>,
    closing: bool,
    /// Held until its reactor has closed it, and has fenced what it really has in flight.
    fenced: Vec<Arc<Store>>,
}

impl<P: Platform> Connections<P> {
    pub fn new() -> Self {
        Self { all: BTreeMap::new(), pairs: Pairs::new() }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn controller(&self, queue: QueueId) -> Option<ControllerId> {
        self.all.get(&queue)?.controller
    }

    pub fn is_open(&self, queue: QueueId) -> bool {
        self.all.get(&queue).is_some_and(|own| !own.closing)
    }

    pub fn reserve_rdma(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
        reactor: usize,
        room: (DeviceId, u32),
    ) {
        reactors.add_load(reactor);
        self.pairs.reserve(reactors, queue, reactor, room);
        self.all.insert(queue, Connection { reactor, ..Connection::default() });
    }

    pub fn open_rdma(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
        reactor: usize,
        terms: RdmaQueue<P>,
    ) -> Option<Output> {
        if !self.all.contains_key(&queue) {
            let room = (terms.device, terms.send_entries + terms.receives);
            self.reserve_rdma(reactors, queue, reactor, room);
        }
        if !self.is_open(queue) {
            return self.drained(reactors, queue, Some(terms.qp));
        }
        self.pairs.open(reactors, queue, terms);
        None
    }

    pub fn open_tcp(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
        socket: <P::Ring as Ring>::Socket,
        tls: Option<Box<dyn Tls>>,
    ) {
        let reactor = reactors.place_tcp();
        reactors.add_load(reactor);
        reactors.send(reactor, Message::OpenTcp(queue, socket, tls));
        self.all.insert(queue, Connection { reactor, ..Connection::default() });
    }

    pub(crate) fn order(&self, all: &mut Reactors<P>, queue: QueueId, order: Order) {
        self.all.get(&queue).inspect(|own| all.order(own.reactor, order));
    }

    /// An admin queue is no load.
    pub fn became_admin(&mut self, reactors: &mut Reactors<P>, queue: QueueId) {
        if let Some(own) = self.all.get_mut(&queue) {
            own.is_admin = true;
            reactors.remove_load(own.reactor);
        }
    }

    pub fn serve(&mut self, all: &mut Reactors<P>, queue: QueueId, id: ControllerId) {
        self.all.entry(queue).and_modify(|own| own.controller = Some(id));
        self.order(all, queue, Order::Serve(queue, id));
    }

    /// `stores` are those that it may be writing to.
    pub fn close(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
        stores: Vec<Arc<Store>>,
    ) -> Option<Output> {
        let own = self.all.get_mut(&queue)?;
        stores.iter().for_each(|store| store.fence());
        (own.closing, own.fenced) = (true, stores);
        if !self.pairs.is_being_made(queue) {
            reactors.order(own.reactor, Order::Close(queue));
        }
        self.pairs.contains(queue).then_some(Output::HangUp(queue))
    }

    pub fn closed(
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
        if !self.pairs.contains(queue) {
            return self.forget(reactors, queue);
        }
        self.pairs.closed(reactors, queue, now);
        None
    }

    /// No reactor uses its pair, if it has one.
    pub fn drained(
        &mut self,
        reactors: &mut Reactors<P>,
        queue: QueueId,
        qp: Option<Qp<P>>,
    ) -> Option<Output> {
        let destroyed = qp.is_none_or(|qp| self.pairs.destroy(queue, qp));
        if destroyed { self.forget(reactors, queue) } else { None }
    }

    /// Its socket is closed, or its pair destroyed.
    pub fn forget(&mut self, reactors: &mut Reactors<P>, queue: QueueId) -> Option<Output> {
        let own = self.all.remove(&queue)?;
        if !own.is_admin {
            reactors.remove_load(own.reactor);
        }
        self.pairs.destroyed(reactors, queue);
        Some(Output::Gone(queue))
    }
}
