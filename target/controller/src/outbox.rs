//! The actions that the caller has yet to take, and the tickets that it has yet to bring back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use nvme::{Nqn, Nsid, Status};

use crate::action::{Action, ControllerId, Event, Tag, Ticket, Time};
use crate::limits::RECORD_DEADLINE;
use crate::request::Reply;
use crate::timers::Timers;

/// What goes on when a ticket comes back.
pub enum Awaited {
    Shutdown(ControllerId),
    /// For one namespace, or for the whole controller.
    Smart(ControllerId, Option<Nsid>),
    Reservation(Nqn, Nsid),
    /// The write of a record for the namespace with this UUID, which has gone since.
    StrayRecord([u8; 16]),
}

#[derive(Default)]
pub struct Outbox {
    actions: VecDeque<Action>,
    awaited: BTreeMap<Ticket, Awaited>,
    /// Timers that start at the next tick, since the call that asked for them did not say the time.
    unstarted: BTreeSet<Ticket>,
    timers: Timers<Ticket>,
    last_ticket: u64,
}

impl Outbox {
    pub fn push(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn pop(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn report(&mut self, event: Event) {
        self.push(Action::Report(event));
    }

    /// The command's queue must still be open.
    pub fn reply(&mut self, tag: Tag, reply: Result<Reply, Status>) {
        let (status, result, data) = match reply {
            Ok(Reply::Apart) => return,
            Ok(Reply::Result(result)) => (Status::SUCCESS, result, Vec::new()),
            Ok(Reply::Data(data)) => (Status::SUCCESS, 0, data),
            Err(status) => (status, 0, Vec::new()),
        };
        self.push(Action::Complete { tag, status, result, data });
    }

    pub fn ticket(&mut self, awaited: Awaited) -> Ticket {
        self.last_ticket += 1;
        self.awaited.insert(Ticket(self.last_ticket), awaited);
        Ticket(self.last_ticket)
    }

    pub fn awaited(&self, ticket: Ticket) -> Option<&Awaited> {
        self.awaited.get(&ticket)
    }

    pub fn redeem(&mut self, ticket: Ticket) -> Option<Awaited> {
        self.stop_timer(ticket);
        self.awaited.remove(&ticket)
    }

    pub fn reassign(&mut self, ticket: Ticket, awaited: Awaited) {
        self.awaited.insert(ticket, awaited);
    }

    /// Makes the ticket overdue after [`RECORD_DEADLINE`].
    pub fn start_timer(&mut self, ticket: Ticket) {
        self.unstarted.insert(ticket);
    }

    pub fn stop_timer(&mut self, ticket: Ticket) {
        self.unstarted.remove(&ticket);
        self.timers.set(ticket, None);
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        if self.unstarted.is_empty() { self.timers.next_deadline() } else { Some(now) }
    }

    pub fn take_overdue(&mut self, now: Time) -> Option<Ticket> {
        for ticket in std::mem::take(&mut self.unstarted) {
            self.timers.set(ticket, Some(now + RECORD_DEADLINE));
        }
        self.timers.take_due(now)
    }
}
