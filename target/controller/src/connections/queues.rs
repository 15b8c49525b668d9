//! The open queues, and how far each has come.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use nvme::Qid;

use crate::action::{ControllerId, Origin, QueueId, Refusal, Tag, Time};
use crate::auth::exchange::Exchange;
use crate::limits::{AUTHENTICATION_DEADLINE, CONNECT_DEADLINE};

/// How long a queue that failed stays, so that the host can read why.
const FAILURE_LINGER: Duration = Duration::from_secs(1);

pub struct Queue {
    origin: Origin,
    /// Set until the queue is established, and again once its authentication has failed.
    deadline: Option<Time>,
    established: bool,
    binding: Option<(ControllerId, Qid)>,
    exchange: Exchange,
}

impl Queue {
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// What Connect has made of it.
    pub fn binding(&self) -> Option<(ControllerId, Qid)> {
        self.binding
    }

    pub fn exchange(&self) -> &Exchange {
        &self.exchange
    }

    /// It connected, and authenticated if it was asked to. A later failure does not undo this:
    /// reactors serve an I/O queue until it closes.
    pub fn is_established(&self) -> bool {
        self.established
    }

    /// Whether it takes commands other than Connect and authentication.
    pub fn is_ready(&self) -> bool {
        self.deadline.is_none()
    }

    /// What to tell the operator if the host closes this queue in place of authenticating.
    pub(super) fn why_given_up(&self) -> Option<&'static str> {
        if self.established || self.binding.is_none() || self.exchange.has_failed() {
            None
        } else if self.exchange.has_begun() {
            Some("the host left while authenticating; check its key and its log")
        } else {
            Some("the host left when asked to authenticate; give it its key with `--dhchap-secret`")
        }
    }
}

#[derive(Default)]
pub struct Queues {
    open: BTreeMap<QueueId, Queue>,
    /// The queues that have a deadline.
    pending: BTreeSet<QueueId>,
    /// Authentication messages, which are slow to work through and so take one tick each. An open
    /// queue has at most one.
    messages: VecDeque<(Tag, Vec<u8>)>,
    last_id: u64,
}

impl Queues {
    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.open.get(&id)
    }

    pub fn pending(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.pending.iter().map(|&id| (id, &self.open[&id]))
    }

    pub fn overdue(&self, now: Time) -> Vec<QueueId> {
        let late = self.pending().filter(|(_, queue)| queue.deadline.is_some_and(|at| at <= now));
        late.map(|(id, _)| id).collect()
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let deadlines = self.pending().filter_map(|(_, queue)| queue.deadline);
        deadlines.chain(self.messages.front().map(|_| now)).min()
    }

    pub fn admit(&mut self, origin: Origin, limit: usize, now: Time) -> Result<QueueId, Refusal> {
        // One address may take only half the places, so it cannot lock the others out.
        let places = || self.pending().filter(|(_, queue)| !queue.established);
        let own = places().filter(|(_, queue)| queue.origin.peer.ip() == origin.peer.ip());
        if places().count() >= limit || own.count() * 2 >= limit {
            return Err(Refusal::TooManyPendingQueues);
        }
        self.last_id += 1;
        let (id, exchange) = (QueueId(self.last_id), Exchange::default());
        let queue = Queue { origin, deadline: None, established: false, binding: None, exchange };
        self.open.insert(id, queue);
        self.set_deadline(id, Some(now + CONNECT_DEADLINE));
        Ok(id)
    }

    pub fn bind(&mut self, id: QueueId, controller: ControllerId, qid: Qid, now: Time) {
        self.open_mut(id).binding = Some((controller, qid));
        self.set_deadline(id, Some(now + AUTHENTICATION_DEADLINE));
    }

    /// Returns the queue's binding, the first time.
    pub fn establish(&mut self, id: QueueId) -> Option<(ControllerId, Qid)> {
        let queue = self.open_mut(id);
        let binding = queue.binding.filter(|_| !queue.established)?;
        queue.established = true;
        self.set_deadline(id, None);
        Some(binding)
    }

    /// Makes a queue overdue shortly, even one that had authenticated before.
    pub fn doom(&mut self, id: QueueId, now: Time) {
        self.set_deadline(id, Some(now + FAILURE_LINGER));
    }

    pub fn remove(&mut self, id: QueueId) -> Option<Queue> {
        let queue = self.open.remove(&id)?;
        self.pending.remove(&id);
        self.messages.retain(|(tag, _)| tag.queue != id);
        Some(queue)
    }

    pub fn exchange_mut(&mut self, id: QueueId) -> &mut Exchange {
        &mut self.open_mut(id).exchange
    }

    /// False if the queue has a message waiting already.
    pub fn hold_message(&mut self, tag: Tag, message: &[u8]) -> bool {
        let free = self.messages.iter().all(|(held, _)| held.queue != tag.queue);
        self.messages.extend(free.then(|| (tag, message.into())));
        free
    }

    pub fn next_message(&mut self) -> Option<(Tag, Vec<u8>)> {
        self.messages.pop_front()
    }

    fn set_deadline(&mut self, id: QueueId, deadline: Option<Time>) {
        self.open_mut(id).deadline = deadline;
        match deadline {
            Some(_) => self.pending.insert(id),
            None => self.pending.remove(&id),
        };
    }

    fn open_mut(&mut self, id: QueueId) -> &mut Queue {
        self.open.get_mut(&id).expect("a closed queue has no commands")
    }
}
