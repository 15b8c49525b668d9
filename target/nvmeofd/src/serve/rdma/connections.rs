//! The RDMA connections, each from its admission until nothing of its queue is left.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use controller::QueueId;
use engine::{Chore, Verbs, monotonic};
use verbs::{Id, IdKey};

use super::crew::Crew;
use super::link::Link;
use super::request::Terms;
use crate::serve::reactors::Reactors;

struct Connection {
    key: IdKey,
    link: Link,
    terms: Terms,
}

pub struct Connections {
    reactors: Rc<Reactors>,
    by_queue: RefCell<HashMap<QueueId, Connection>>,
    queues: RefCell<HashMap<IdKey, QueueId>>,
    /// Two crews, so that thousands of hosts that leave keep none waiting that comes.
    opening: Crew,
    closing: Crew,
}

impl Connections {
    pub(super) fn new(reactors: &Rc<Reactors>) -> Self {
        reactors.ask(|control| control.delegate_chores());
        Self {
            reactors: reactors.clone(),
            by_queue: RefCell::default(),
            queues: RefCell::default(),
            opening: Crew::new("rdma-opening"),
            closing: Crew::new("rdma-closing"),
        }
    }

    pub(super) fn start_crews(&self) -> io::Result<()> {
        self.opening.start().and_then(|()| self.closing.start())
    }

    pub(super) fn opening(&self) -> &Crew {
        &self.opening
    }

    pub(super) fn add(&self, queue: QueueId, id: Id, terms: Terms) -> Link {
        let (key, link) = (id.key(), Link::new(id));
        self.queues.borrow_mut().insert(key, queue);
        self.by_queue.borrow_mut().insert(queue, Connection { key, link: link.clone(), terms });
        link
    }

    pub(super) fn count(&self) -> usize {
        self.by_queue.borrow().len()
    }

    pub(super) fn queue(&self, key: IdKey) -> Option<QueueId> {
        self.queues.borrow().get(&key).copied()
    }

    pub fn accept(&self, queue: QueueId) {
        let Some((link, terms)) = self.get(queue) else { return };
        let reactors = self.reactors.clone();
        let check = move |sent: io::Result<()>| {
            if let Err(error) = sent {
                reactors.queue_closed(queue, &format!("cannot accept the connection: {error}"));
            }
        };
        self.opening.run_then(move || link.accept(terms), check);
    }

    pub fn hang_up(&self, queue: QueueId) {
        let Some((link, terms)) = self.get(queue) else { return };
        self.closing.run(move || link.hang_up());
        if !terms.shares_receives() {
            self.reactors.ask(|control| control.last_wqe_reached(queue));
        }
    }

    pub fn carry_out(&self, chore: Chore<Verbs>) {
        let reactors = self.reactors.clone();
        match chore {
            // That fails only on a device that has gone, and then so has the pair's work.
            Chore::Fail(queue, qp) => self.closing.run_then(
                move || (qp.fail(), qp),
                move |(_, qp)| reactors.ask(|control| control.pair_failed(queue, qp, monotonic())),
            ),
            // First, since buffers wait for it.
            Chore::Destroy(queue, qp) => self.closing.run_first_then(
                move || drop(qp),
                move |()| reactors.ask(|control| control.pair_destroyed(queue)),
            ),
            other => self.closing.run(move || drop(other)),
        }
    }

    pub fn forget(&self, queue: QueueId) {
        if let Some(Connection { key, link, .. }) = self.by_queue.borrow_mut().remove(&queue) {
            self.queues.borrow_mut().remove(&key);
            self.closing.run(move || drop(link));
        }
    }

    fn get(&self, queue: QueueId) -> Option<(Link, Terms)> {
        self.by_queue.borrow().get(&queue).map(|own| (own.link.clone(), own.terms))
    }
}
