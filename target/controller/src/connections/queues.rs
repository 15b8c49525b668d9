//! The open queues, and how far each has come.

use std::collections::BTreeMap;
use std::time::Duration;

use nvme::{Fingerprint, Qid};

use super::channels::Channel;
use super::lobby::Lobby;
use crate::action::{ControllerId, Origin, QueueId, Tag, Time};
use crate::auth::exchange::Exchange;
use crate::limits::{AUTHENTICATION_DEADLINE, CONNECT_DEADLINE};
use crate::timers::Timers;

/// How long a queue that failed stays, so that the host can read why.
const FAILURE_LINGER: Duration = Duration::from_secs(1);

pub struct Queue {
    origin: Origin,
    /// Whether its transport can receive data in a capsule.
    pub in_capsule_data: bool,
    /// Set until the queue is established, and again once its authentication has failed.
    has_deadline: bool,
    established: bool,
    binding: Option<(ControllerId, Qid)>,
    exchange: Exchange,
    channel: Option<Box<Channel>>,
    /// The turn of its authentication message, if it has one waiting.
    turn: Option<u64>,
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

    /// `None` in the clear.
    pub fn channel(&self) -> Option<&Channel> {
        self.channel.as_deref()
    }

    /// The key of DH-HMAC-CHAP that its host has last proved.
    pub fn dhchap_key(&self) -> Option<Fingerprint> {
        let generated = self.channel().filter(|own| own.is_generated).map(|own| own.key);
        self.exchange.key().or(generated)
    }

    /// It connected, and authenticated if it was asked to. A later failure does not undo this:
    /// reactors serve an I/O queue until it closes.
    pub fn is_established(&self) -> bool {
        self.established
    }

    /// Whether it takes commands other than Connect and authentication.
    pub fn is_ready(&self) -> bool {
        !self.has_deadline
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
    open: BTreeMap<QueueId, Box<Queue>>,
    deadlines: Timers<QueueId>,
    lobby: Lobby,
    /// Authentication messages, which are slow to work through and so take one tick each. An open
    /// queue has at most one.
    messages: BTreeMap<u64, (Tag, Vec<u8>)>,
    last_turn: u64,
    last_id: u64,
}

impl Queues {
    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.open.get(&id).map(Box::as_ref)
    }

    pub fn forbid_in_capsule_data(&mut self, id: QueueId) {
        self.open.entry(id).and_modify(|queue| queue.in_capsule_data = false);
    }

    pub fn secure(&mut self, id: QueueId, channel: Channel) {
        self.open.entry(id).and_modify(|queue| queue.channel = Some(channel.into()));
    }

    /// The queues that have a deadline.
    pub fn pending(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.deadlines.keys().map(|id| (id, &*self.open[&id]))
    }

    pub fn take_overdue(&mut self, now: Time) -> Option<QueueId> {
        self.deadlines.take_due(now)
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let work = (!self.messages.is_empty()).then_some(now);
        self.deadlines.next_deadline().into_iter().chain(work).min()
    }

    /// The queue that must make way for a new one, if `limit` are not yet established.
    pub fn first_to_go(&self, limit: usize) -> Option<QueueId> {
        self.lobby.first_to_go().filter(|_| self.lobby.count() >= limit)
    }

    pub fn admit(&mut self, origin: Origin, now: Time) -> QueueId {
        self.last_id += 1;
        let id = QueueId(self.last_id);
        let queue = Queue {
            origin,
            in_capsule_data: true,
            has_deadline: false,
            established: false,
            binding: None,
            exchange: Exchange::default(),
            channel: None,
            turn: None,
        };
        self.open.insert(id, Box::new(queue));
        self.lobby.enter(origin.peer.ip(), id);
        self.set_deadline(id, Some(now + CONNECT_DEADLINE));
        id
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
        let address = queue.origin.peer.ip();
        self.lobby.leave(address, id);
        self.set_deadline(id, None);
        Some(binding)
    }

    /// Makes a queue overdue shortly, even one that had authenticated before.
    pub fn doom(&mut self, id: QueueId, now: Time) {
        self.set_deadline(id, Some(now + FAILURE_LINGER));
    }

    pub fn remove(&mut self, id: QueueId) -> Option<Queue> {
        let queue = *self.open.remove(&id)?;
        self.deadlines.set(id, None);
        self.lobby.leave(queue.origin.peer.ip(), id);
        if let Some(turn) = queue.turn {
            self.messages.remove(&turn);
        }
        Some(queue)
    }

    pub fn exchange_mut(&mut self, id: QueueId) -> &mut Exchange {
        &mut self.open_mut(id).exchange
    }

    /// False if the queue has a message waiting already.
    pub fn hold_message(&mut self, tag: Tag, message: &[u8]) -> bool {
        if self.open_mut(tag.queue).turn.is_some() {
            return false;
        }
        self.last_turn += 1;
        self.open_mut(tag.queue).turn = Some(self.last_turn);
        self.messages.insert(self.last_turn, (tag, message.into()));
        true
    }

    pub fn next_message(&mut self) -> Option<(Tag, Vec<u8>)> {
        let (_, (tag, message)) = self.messages.pop_first()?;
        self.open_mut(tag.queue).turn = None;
        Some((tag, message))
    }

    fn set_deadline(&mut self, id: QueueId, deadline: Option<Time>) {
        self.open_mut(id).has_deadline = deadline.is_some();
        self.deadlines.set(id, deadline);
    }

    fn open_mut(&mut self, id: QueueId) -> &mut Queue {
        self.open.get_mut(&id).expect("a closed queue has no commands")
    }
}
