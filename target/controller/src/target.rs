//! The root state machine.
#![allow(unused_variables)]

use nvme::{Command, Status};

use crate::*;

/// Every subsystem and controller of one process.
pub struct Target {}

impl Target {
    /// `seed` must be secret and random: authentication draws its challenges from it.
    pub fn new(seed: [u8; 32]) -> Self {
        Self {}
    }

    /// Serves `topology` from now on, and tells or cuts off the hosts that it affects.
    pub fn apply(&mut self, topology: Topology, now: Time) {}

    /// Takes a new connection, which must finish Connect and authentication in time.
    pub fn admit(&mut self, origin: Origin, now: Time) -> Result<QueueId, Refusal> {
        Err(Refusal::NoSuchPort)
    }

    /// Takes any command but a block command on a served I/O queue. `length` is the size of the
    /// transfer that its SGL describes, and `data` is what the host sent, if it sent any.
    pub fn command(&mut self, tag: Tag, command: &Command, length: u32, data: &[u8], now: Time) {}

    /// The transport lost a connection. A queue that is already forgotten is ignored.
    pub fn queue_closed(&mut self, queue: QueueId, reason: &str, now: Time) {}

    /// Notes a command that a reactor failed, for the error log.
    pub fn command_failed(&mut self, queue: QueueId, command: &Command, status: Status) {}

    /// `in_time` is false if commands were still at the disk at the barrier's deadline.
    pub fn barrier_reached(&mut self, ticket: Ticket, in_time: bool, now: Time) {}

    pub fn stored(&mut self, ticket: Ticket, success: bool, now: Time) {}

    pub fn flushed(&mut self, ticket: Ticket, success: bool, now: Time) {}

    pub fn health(&mut self, ticket: Ticket, health: &Health, now: Time) {}

    /// Expires what is due.
    pub fn tick(&mut self, now: Time) {}

    /// When [`tick`](Self::tick) next has work.
    pub fn next_deadline(&self) -> Option<Time> {
        None
    }

    pub fn next_action(&mut self) -> Option<Action> {
        None
    }

    pub fn controllers(&self) -> Vec<ControllerView> {
        Vec::new()
    }
}
