//! The actions that the caller has yet to take, and the tickets that it has yet to bring back.

use std::collections::{BTreeMap, VecDeque};

use nvme::log::GetLogPage;
use nvme::{Nqn, Nsid, Status};

use crate::action::{Action, ControllerId, Event, Tag, Ticket};
use crate::request::Reply;

/// What goes on when a ticket comes back.
pub enum Awaited {
    Shutdown(ControllerId),
    Smart(Tag, ControllerId, GetLogPage),
    Reservation(Nqn, Nsid),
}

#[derive(Default)]
pub struct Outbox {
    actions: VecDeque<Action>,
    awaited: BTreeMap<Ticket, Awaited>,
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
        self.awaited.remove(&ticket)
    }
}
