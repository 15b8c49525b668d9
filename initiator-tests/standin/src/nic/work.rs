//! A work request of a send queue.

use rdma_sys::{ibv_sge, ibv_wc_opcode};

/// A host's memory.
#[derive(Clone, Copy)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Write(Remote),
    Read(Remote),
    Send { invalidate: Option<u32> },
}

impl Operation {
    #[inline]
    pub fn completion_opcode(self) -> u8 {
        (match self {
            Self::Write(_) => ibv_wc_opcode::IBV_WC_RDMA_WRITE,
            Self::Read(_) => ibv_wc_opcode::IBV_WC_RDMA_READ,
            Self::Send { .. } => ibv_wc_opcode::IBV_WC_SEND,
        }) as u8
    }
}

/// A response capsule, which is all that a target sends.
pub type Message = [u8; 16];

#[derive(Clone, Copy)]
pub struct Work<Sges> {
    pub id: u64,
    pub operation: Operation,
    pub signalled: bool,
    pub inline: Option<Message>,
    pub sges: Sges,
}

impl Work<&[ibv_sge]> {
    pub fn keep(self) -> Work<Vec<ibv_sge>> {
        let Self { id, operation, signalled, inline, sges } = self;
        Work { id, operation, signalled, inline, sges: sges.into() }
    }
}
