//! The RDMA connections, each from its request until nothing of its queue is left.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use controller::QueueId;
use nvme::rdma::{Accept, Reject, RejectStatus};
use verbs::{Id, IdKey};
use zerocopy::IntoBytes;

use crate::serve::reactors::Reactors;

/// What the host is told once a reactor is ready for it.
pub struct Offer {
    pub qp_number: u32,
    pub shared_receives: bool,
    pub max_reads: u8,
    pub entries: u16,
}

struct Connection {
    id: Id,
    offer: Offer,
    accepted: bool,
}

pub struct Connections {
    reactors: Rc<Reactors>,
    by_queue: RefCell<HashMap<QueueId, Connection>>,
    queues: RefCell<HashMap<IdKey, QueueId>>,
}

impl Connections {
    pub(super) fn new(reactors: &Rc<Reactors>) -> Self {
        Self {
            reactors: reactors.clone(),
            by_queue: RefCell::default(),
            queues: RefCell::default(),
        }
    }

    pub(super) fn add(&self, queue: QueueId, id: Id, offer: Offer) {
        self.queues.borrow_mut().insert(id.key(), queue);
        self.by_queue.borrow_mut().insert(queue, Connection { id, offer, accepted: false });
    }

    pub(super) fn queue(&self, key: IdKey) -> Option<QueueId> {
        self.queues.borrow().get(&key).copied()
    }

    pub fn accept(&self, queue: QueueId) {
        let mut by_queue = self.by_queue.borrow_mut();
        let Some(connection) = by_queue.get_mut(&queue).filter(|own| !own.accepted) else { return };
        connection.accepted = true;
        let Offer { qp_number, shared_receives, max_reads, entries } = connection.offer;
        let data = Accept { crqsize: entries.into(), ..Accept::default() };
        let sent = connection.id.accept(qp_number, shared_receives, max_reads, data.as_bytes());
        if let Err(error) = sent {
            self.reactors.queue_closed(queue, &format!("cannot accept the connection: {error}"));
        }
    }

    pub fn hang_up(&self, queue: QueueId) {
        let by_queue = self.by_queue.borrow();
        let Some(Connection { id, offer, accepted }) = by_queue.get(&queue) else { return };
        // Either fails if the host has gone already.
        let _ = match accepted {
            true => id.disconnect(),
            false => id.reject(Reject::from(RejectStatus::NO_RESOURCES).as_bytes()),
        };
        if !offer.shared_receives {
            self.reactors.ask(|control| control.last_wqe_reached(queue));
        }
    }

    pub fn forget(&self, queue: QueueId) {
        if let Some(connection) = self.by_queue.borrow_mut().remove(&queue) {
            self.queues.borrow_mut().remove(&connection.id.key());
        }
    }
}
