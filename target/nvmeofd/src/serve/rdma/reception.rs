//! Takes connection requests in turn, has their queue pairs made, and gives those to the reactors.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};

use controller::{HOST_CLOSED, QueueId};
use engine::limits::DEEP_QUEUES;
use engine::{DeviceId, RdmaQueue, monotonic};
use nvme::rdma::Reject;
use verbs::{Id, IdKey, QueuePair};
use zerocopy::IntoBytes;

use super::connections::Connections;
use super::crew::THREADS;
use super::devices::{Device, REMOVED};
use super::line::Line;
use super::request::{Asked, Receives, Rejection, Terms};
use crate::serve::journal::Journal;
use crate::serve::reactors::Reactors;
use crate::shortage::Shortages;

/// A Linux host has one request out for each controller, and another host may have one a queue.
const MAX_WAITING: usize = 1 << 17;
/// Enough that no thread waits for its next. The rest stay in line, where no deadline runs.
const MAX_BEING_MADE: usize = 2 * THREADS;
/// Even requests that are refused at once must not keep a Keep Alive waiting.
const MAX_TAKEN_AT_ONCE: usize = 256;

struct Waiting {
    id: Id,
    device: Weak<Device>,
    asked: Asked,
}

pub struct Reception {
    reactors: Rc<Reactors>,
    connections: Rc<Connections>,
    journal: Rc<Journal>,
    shortages: Rc<Shortages>,
    line: RefCell<Line<IdKey, Waiting>>,
    being_made: Cell<usize>,
}

impl Reception {
    pub fn new(
        reactors: &Rc<Reactors>,
        connections: &Rc<Connections>,
        journal: &Rc<Journal>,
        shortages: &Rc<Shortages>,
    ) -> Self {
        Self {
            reactors: reactors.clone(),
            connections: connections.clone(),
            journal: journal.clone(),
            shortages: shortages.clone(),
            line: RefCell::new(Line::new()),
            being_made: Cell::new(0),
        }
    }

    pub fn receive(self: &Rc<Self>, id: Id, device: &Rc<Device>, asked: Asked) {
        if self.line.borrow().count() >= MAX_WAITING {
            let rejection = Rejection::no_resources("too many requests wait for a queue pair");
            return self.refuse(id, asked.origin().peer, rejection);
        }
        let (key, qid, device) = (id.key(), asked.qid(), Rc::downgrade(device));
        self.line.borrow_mut().join(key, qid, Waiting { id, device, asked });
        self.advance();
    }

    /// If this is a request that waits, its host has given up.
    pub fn withdraw(&self, key: IdKey) {
        if let Some(Waiting { id, .. }) = self.line.borrow_mut().leave(key) {
            self.discard(id);
        }
    }

    pub fn discard(&self, id: Id) {
        self.connections.opening().run(move || drop(id));
    }

    pub fn refuse(&self, id: Id, from: SocketAddr, Rejection { status, reason }: Rejection) {
        self.connections.opening().run(move || drop(id.reject(Reject::from(status).as_bytes())));
        self.journal.refused(from, reason);
    }

    fn advance(self: &Rc<Self>) {
        for _ in 0..MAX_TAKEN_AT_ONCE {
            if self.being_made.get() >= MAX_BEING_MADE {
                return;
            }
            let Some(waiting) = self.line.borrow_mut().take_next() else { return };
            self.begin(waiting);
        }
        let reception = self.clone();
        self.connections.opening().run_then(|| (), move |()| reception.advance());
    }

    fn begin(self: &Rc<Self>, Waiting { id, device, asked }: Waiting) {
        let from = asked.origin().peer;
        let Some(device) = device.upgrade() else {
            return self.refuse(id, from, Rejection::no_resources(REMOVED));
        };
        let terms = asked.terms(&device, self.connections.count() < self.deep_queues());
        let (queue, reactor) = match self.admit(&device, &asked, terms) {
            Ok(place) => place,
            Err(rejection) => return self.refuse(id, from, rejection),
        };
        let (link, port) = (self.connections.add(queue, id, terms), device.port(reactor).clone());
        let (reception, device) = (self.clone(), device.id());
        self.being_made.set(self.being_made.get() + 1);
        self.connections.opening().run_then(
            move || link.make_pair(&port, queue, terms),
            move |made| {
                reception.finish((queue, reactor, device), from, terms, made);
                reception.being_made.set(reception.being_made.get() - 1);
                reception.advance();
            },
        );
    }

    fn deep_queues(&self) -> usize {
        // The first reactor has only admin queues.
        DEEP_QUEUES * (self.reactors.pools().len() - 1)
    }

    fn admit(
        &self,
        device: &Device,
        asked: &Asked,
        terms: Terms,
    ) -> Result<(QueueId, usize), Rejection> {
        self.shortages.check_memory(self.reactors.queue_count())?;
        let near = |reactor: usize| self.reactors.pools()[reactor].numa_node == device.numa_node();
        let claim = terms.claim();
        self.reactors.ask(|control| {
            let full = "the completion queues are full; add processors to engine.cpus";
            let reactor = control.place(device.id(), asked.qid(), claim, near);
            let reactor = reactor.ok_or_else(|| Rejection::no_resources(full))?;
            let queue = control.target.admit(asked.origin(), monotonic())?;
            if let Receives::Commands(_) = terms.receives {
                control.target.forbid_in_capsule_data(queue);
            }
            control.reserve_rdma(queue, reactor, device.id(), claim);
            Ok((queue, reactor))
        })
    }

    fn finish(
        &self,
        (queue, reactor, device): (QueueId, usize, DeviceId),
        from: SocketAddr,
        terms @ Terms { entries, send_entries, max_reads, .. }: Terms,
        made: io::Result<Option<QueuePair>>,
    ) {
        match made {
            Ok(Some(qp)) => {
                let receives = terms.pool_receives();
                let pair = RdmaQueue { device, qp, entries, send_entries, receives, max_reads };
                return self.reactors.ask(|control| control.open_rdma(queue, reactor, pair));
            }
            Ok(None) => {}
            Err(error) => self.journal.refused(from, Rejection::from(error).reason),
        }
        self.connections.hang_up(queue);
        // This reason is not logged, and the real one has been.
        self.reactors.queue_closed(queue, HOST_CLOSED);
        self.reactors.ask(|control| control.pair_destroyed(queue));
    }
}
