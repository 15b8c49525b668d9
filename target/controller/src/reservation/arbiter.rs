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
    /// Another target may serve it next, so every state is stored, whether or not it is to persist.
    roams: bool,
    state: State,
    /// What is stored may differ from `state`, so the next command stores its own regardless.
    record_in_doubt: bool,
    waiting: VecDeque<Waiting>,
    running: Option<Box<Running>>,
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
    pub stage: Stage,
    /// Whether it can take effect only under a barrier.
    pub fences: bool,
    pub barrier: Option<StoreId>,
    /// The write of a record is under way, and past its deadline.
    pub is_overdue: bool,
}

#[derive(Clone, Copy)]
pub enum Stage {
    /// It waits for its first barrier.
    Fencing,
    Recording,
    /// It waits for a barrier again.
    Recorded,
    /// The old record is being put back, and then the command fails with this status.
    Undoing(Status),
}

impl Stage {
    pub fn is_writing(self) -> bool {
        matches!(self, Self::Recording | Self::Undoing(_))
    }
}

impl Arbiter {
    pub fn new(namespace: &Namespace) -> Self {
        let bytes = namespace.stored_reservations.as_deref();
        let stored = bytes.and_then(|bytes| record::decode(bytes).ok());
        let state = stored.filter(|(uuid, _)| *uuid == namespace.uuid && !namespace.shared);
        Self {
            uuid: namespace.uuid,
            shared: namespace.shared,
            roams: false,
            state: state.map(|(_, state)| state).unwrap_or_default(),
            record_in_doubt: false,
            waiting: VecDeque::new(),
            running: None,
        }
    }

    /// An untouched arbiter is made anew, since its record may have become readable only now.
    pub fn belongs_to(&self, namespace: &Namespace) -> bool {
        self.is_used() && (self.uuid, self.shared) == (namespace.uuid, namespace.shared)
    }

    pub fn set_roams(&mut self, roams: bool) {
        self.roams = roams;
    }

    pub fn roams(&self) -> bool {
        self.roams
    }

    pub fn is_used(&self) -> bool {
        self.state != State::default() || self.running.is_some() || self.record_in_doubt
    }

    pub fn has_registrants(&self) -> bool {
        !self.state.registrants.is_empty() || self.running.is_some()
    }

    pub fn uuid(&self) -> [u8; 16] {
        self.uuid
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Of reservations that persist or not. `None` if there have been none.
    pub fn record(&self) -> Option<Vec<u8>> {
        (self.state != State::default()).then(|| record::encode(self.uuid, &self.state))
    }

    pub fn running_mut(&mut self) -> Option<&mut Running> {
        self.running.as_deref_mut()
    }

    pub fn enqueue(&mut self, command: Waiting) -> Result<(), Status> {
        if self.running.as_ref().is_some_and(|running| running.is_overdue) {
            return Err(Status::NAMESPACE_NOT_READY);
        }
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

    pub fn take_waiting(&mut self) -> VecDeque<Waiting> {
        std::mem::take(&mut self.waiting)
    }

    pub fn start(&mut self, tag: Tag, issuer: ControllerId, outcome: Outcome, ticket: Ticket) {
        let (stage, fences) = (Stage::Fencing, outcome.fences(&self.state));
        let command = Running {
            tag,
            issuer,
            outcome,
            ticket,
            stage,
            fences,
            barrier: None,
            is_overdue: false,
        };
        assert!(self.running.replace(Box::new(command)).is_none(), "commands run one at a time");
    }

    /// Whether the running command must change what is stored before it takes effect.
    pub fn changes_record(&self) -> bool {
        self.record_in_doubt || self.is_persistent() && self.new_state() != Some(&self.state)
    }

    /// Whether a host counts on the record, before the running command or after it.
    pub fn is_persistent(&self) -> bool {
        self.roams || self.state.ptpl || self.new_state().is_some_and(|new| new.ptpl)
    }

    /// What to store for the running command. `None` removes the record.
    pub fn new_record(&self) -> Option<Vec<u8>> {
        self.record_of(self.new_state()?)
    }

    /// What to store for the state in force.
    pub fn old_record(&self) -> Option<Vec<u8>> {
        self.record_of(&self.state)
    }

    pub fn set_record_in_doubt(&mut self, in_doubt: bool) {
        self.record_in_doubt = in_doubt;
    }

    /// Puts the running command into effect. Also returns the state before it.
    pub fn commit(&mut self) -> Option<(Running, State)> {
        let running = *self.running.take()?;
        let old = std::mem::replace(&mut self.state, running.outcome.state.clone());
        Some((running, old))
    }

    /// Ends the running command without effect.
    pub fn cancel(&mut self) -> Option<Running> {
        self.running.take().map(|running| *running)
    }

    fn new_state(&self) -> Option<&State> {
        self.running.as_ref().map(|running| &running.outcome.state)
    }

    fn record_of(&self, state: &State) -> Option<Vec<u8>> {
        (self.roams || state.ptpl).then(|| record::encode(self.uuid, state))
    }
}
