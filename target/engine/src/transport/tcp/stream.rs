//! What a connection's two directions share.

use std::io;

use memory::{Confined, Memory};

use super::pdu::Terms;
use super::solicited::Solicited;
use crate::path::index::QueueIndex;

/// Its staging memory: what has come in, then the headers that are going out.
pub const RECEIVE_BYTES: u32 = 128 << 10;
pub const SEND_BYTES: u32 = 8 << 10;

pub struct Stream {
    pub queue: QueueIndex,
    pub staging: Confined,
    /// `None` before ICReq.
    pub terms: Option<Terms>,
    pub solicited: Solicited,
}

pub fn staging() -> io::Result<Confined> {
    Memory::new((RECEIVE_BYTES + SEND_BYTES) as usize).map(Confined::new)
}
