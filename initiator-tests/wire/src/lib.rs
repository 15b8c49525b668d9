//! What a test host puts on the wire, for the real one and the simulated one alike.

pub mod auth;
pub mod commands;
pub mod tcp;

use nvme::{Completion, Status};

pub const NQN: &str = "nqn.2026-12.org.example:test";

/// The NQN of host number `n`.
pub fn host_nqn(n: u8) -> String {
    format!("nqn.2026-12.org.example:host{n}")
}

/// A command's data.
#[derive(Clone, Copy)]
pub enum Data<'a> {
    None,
    /// To the controller, which fetches it.
    Out(&'a [u8]),
    InCapsule(&'a [u8]),
    In(usize),
}

#[derive(Debug)]
pub struct Answer {
    pub completion: Completion,
    pub data: Vec<u8>,
}

impl Answer {
    /// The status code type and code.
    pub fn code(&self) -> u16 {
        self.completion.status().code()
    }

    pub fn result(&self) -> u64 {
        self.completion.result.get()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.completion.status(), Status::SUCCESS);
        self
    }
}
