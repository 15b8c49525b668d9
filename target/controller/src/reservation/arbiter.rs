//! One namespace's reservations, and the commands that would change them, one at a time.

use std::collections::VecDeque;

use nvme::Status;

use super::record;
use super::rules::{Operation, Outcome, State};
use crate::action::{ControllerId, Tag, Ticket};
use crate::limits::MAX_WAITING_RESERVATIONS;
use crate::topology::{Namespace, StoreId};

pub struct Arbiter {
    uuid: [u8; 16],
    shared: bool,
    state: State,
    waiting: VecDeque<Waiting>,
    running: Option<Running>,
}

pub struct Waiting {
    pub tag: Tag,
    pub issuer: ControllerId,
    pub operation: Operation,
}

pub struct Running {
    pub tag: Tag,
    pub issuer: ControllerId,
    pub outcome: Outcome,
    /// Names both the barrier and the record.
    pub ticket: Ticket,
    pub barrier: Option<StoreId>,
}

/// What must be durable before the running command takes effect.
pub enum RecordChange {
    Write(Vec<u8>),
    Remove,
}

impl Arbiter {
    pub fn new(namespace: &Namespace) -> Self {
        let bytes = namespace.stored_reservations.as_deref();
        let stored = bytes.and_then(|bytes| record::decode(bytes).ok());
        let state = stored.filter(|(uuid, _)| *uuid == namespace.uuid && !namespace.shared);
        Self {
            uuid: namespace.uuid,
            shared: namespace.shared,
            state: state.map(|(_, state)| state).unwrap_or_default(),
            waiting: VecDeque::new(),
            running: None,
        }
    }

    /// An untouched arbiter is made anew, since its record may have become readable only now.
    pub fn belongs_to(&self, namespace: &Namespace) -> bool {
        let used = self.state != State::default() || self.running.is_some();
        used && (self.uuid, self.shared) == (namespace.uuid, namespace.shared)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn running(&self) -> Option<&Running> {
        self.running.as_ref()
    }

    pub fn enqueue(&mut self, command: Waiting) -> Result<(), Status> {
        if self.waiting.len() >= MAX_WAITING_RESERVATIONS {
            return Err(Status::COMMAND_INTERRUPTED);
        }
        self.waiting.push_back(command);
        Ok(())
    }

    /// `None` while a command runs.
    pub fn next_waiting(&mut self) -> Option<Waiting> {
        if self.running.is_some() { None } else { self.waiting.pop_front() }
    }

    pub fn start(&mut self, command: Running) {
        assert!(self.running.replace(command).is_none(), "commands run one at a time");
    }

    pub fn record_change(&self) -> Option<RecordChange> {
        let new = &self.running.as_ref()?.outcome.state;
        match (self.state.ptpl, new.ptpl) {
            (_, true) if *new != self.state => {
                Some(RecordChange::Write(record::encode(self.uuid, new)))
            }
            (true, false) => Some(RecordChange::Remove),
            _ => None,
        }
    }

    /// Returns the ticket of the running command's barrier, if that was on another store.
    pub fn move_barrier(&mut self, store: StoreId) -> Option<Ticket> {
        let running = self.running.as_mut()?;
        (std::mem::replace(running.barrier.as_mut()?, store) != store).then_some(running.ticket)
    }

    /// Puts the running command into effect. Also returns the state before it.
    pub fn commit(&mut self) -> Option<(Running, State)> {
        let running = self.running.take()?;
        let old = std::mem::replace(&mut self.state, running.outcome.state.clone());
        Some((running, old))
    }

    /// Ends the running command without effect.
    pub fn cancel(&mut self) -> Option<Running> {
        self.running.take()
    }
}
