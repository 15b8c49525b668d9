//! Work requests, gathered so that one doorbell posts them all.

use std::io;
use std::ptr::null_mut;

use rdma_sys::*;

use crate::queue_pair::SHORT_BYTES;
use memory::Span;

use crate::{QueuePair, Region, zeroed};

/// A peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

struct WorkRequest {
    wr: ibv_send_wr,
    sge: ibv_sge,
    message: [u8; SHORT_BYTES as usize],
}

/// Holds a fixed number of work requests; one more panics. Each is unsignalled until `signal`.
pub struct Chain {
    requests: Box<[WorkRequest]>,
    used: usize,
}

// SAFETY: its pointers lead only into its own requests.
unsafe impl Send for Chain {}

impl Chain {
    pub fn new(capacity: usize) -> Self {
        // SAFETY: a request holds only numbers and pointers.
        Self { requests: (0..capacity).map(|_| unsafe { zeroed() }).collect(), used: 0 }
    }

    #[inline]
    fn push(&mut self, id: u64, opcode: ibv_wr_opcode::Type, sge: ibv_sge) -> &mut WorkRequest {
        let request = &mut self.requests[self.used];
        self.used += 1;
        (request.wr.wr_id, request.wr.opcode, request.wr.send_flags, request.sge) =
            (id, opcode, 0, sge);
        request
    }

    #[inline]
    pub fn write(&mut self, id: u64, region: &Region, from: Span, to: Remote) {
        let request = self.push(id, ibv_wr_opcode::IBV_WR_RDMA_WRITE, region.sge(from));
        request.wr.wr.rdma = rdma_t { remote_addr: to.address, rkey: to.key };
    }

    #[inline]
    pub fn read(&mut self, id: u64, region: &Region, to: Span, from: Remote) {
        let request = self.push(id, ibv_wr_opcode::IBV_WR_RDMA_READ, region.sge(to));
        request.wr.wr.rdma = rdma_t { remote_addr: from.address, rkey: from.key };
    }

    /// Copies `data` to a place in the pair's window, and writes it from there.
    pub fn write_through(
        &mut self,
        id: u64,
        qp: &mut QueuePair,
        (offset, data): (u32, &[u8]),
        to: Remote,
    ) {
        let sge = qp.window.as_mut().expect("it has a window").write(offset, data);
        let request = self.push(id, ibv_wr_opcode::IBV_WR_RDMA_WRITE, sge);
        request.wr.wr.rdma = rdma_t { remote_addr: to.address, rkey: to.key };
    }

    /// Reads into a part of the pair's window.
    pub fn read_through(&mut self, id: u64, qp: &QueuePair, to: Span, from: Remote) {
        self.read(id, qp.window.as_ref().expect("it has a window").region(), to, from);
    }

    pub fn send(&mut self, id: u64, region: &Region, from: Span) {
        self.push(id, ibv_wr_opcode::IBV_WR_SEND, region.sge(from));
    }

    /// Sends a message that needs no buffer of the caller's, and may invalidate a peer's key.
    #[inline]
    pub fn send_short(&mut self, id: u64, message: [u8; 16], invalidate: Option<u32>) {
        let opcode = match invalidate {
            Some(_) => ibv_wr_opcode::IBV_WR_SEND_WITH_INV,
            None => ibv_wr_opcode::IBV_WR_SEND,
        };
        let request = self.push(id, opcode, ibv_sge { addr: 0, length: SHORT_BYTES, lkey: 0 });
        request.wr.imm_data_invalidated_rkey_union.invalidated_rkey = invalidate.unwrap_or(0);
        request.wr.send_flags = ibv_send_flags::IBV_SEND_INLINE.0;
        request.message = message;
    }

    /// Asks for a completion of the last request.
    #[inline]
    pub fn signal(&mut self) {
        self.requests[self.used - 1].wr.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
    }

    /// Posts the chain and empties it.
    #[inline]
    pub fn post(&mut self, qp: &mut QueuePair) -> io::Result<()> {
        let mut next = null_mut();
        for request in self.requests[..std::mem::take(&mut self.used)].iter_mut().rev() {
            if request.wr.send_flags & ibv_send_flags::IBV_SEND_INLINE.0 != 0 {
                place_message(request, qp);
            }
            (request.wr.sg_list, request.wr.num_sge, request.wr.next) =
                (&raw mut request.sge, 1, next);
            next = &raw mut request.wr;
        }
        qp.replenish()?;
        // SAFETY: each request points into itself and at the next. The device checks keys.
        if next.is_null() { Ok(()) } else { unsafe { qp.post_send(next) } }
    }
}

#[inline]
fn place_message(request: &mut WorkRequest, qp: &mut QueuePair) {
    let Some(memory) = &mut qp.short_messages else {
        request.sge.addr = request.message.as_ptr() as u64;
        return;
    };
    // Twice the send queue, since a chain takes its places in reverse.
    qp.next_message = (qp.next_message + 1) % (2 * qp.send_entries);
    request.sge = memory.write(qp.next_message * SHORT_BYTES, &request.message);
    request.wr.send_flags &= !ibv_send_flags::IBV_SEND_INLINE.0;
}
