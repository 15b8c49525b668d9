//! Reliable connected queue pairs.

use std::io;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rdma_sys::*;

use crate::queues::{Room, post_receives};
use memory::{Memory, Span};

use crate::{CompletionQueue, Region, SharedReceiveQueue, check, made, zeroed};

/// The size of a message that [`Chain::send_short`](crate::Chain::send_short) sends.
pub(crate) const SHORT_BYTES: u32 = 16;

/// Where a queue pair's receives come from.
pub enum Receives {
    Shared(Arc<SharedReceiveQueue>),
    Own(u32),
}

pub struct QueuePair {
    pub(crate) qp: NonNull<ibv_qp>,
    /// On a device without inline sends, room for each send's message.
    pub(crate) short_messages: Option<Region>,
    pub(crate) next_message: u32,
    pub(crate) send_entries: u32,
    /// Given back only once the pair is destroyed.
    pub(crate) room: Option<Room>,
    _receives: Receives,
    cq: Arc<CompletionQueue>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// `name` comes back in this pair's [`DeviceEvent`](crate::DeviceEvent)s.
    pub fn new(
        cq: &Arc<CompletionQueue>,
        sends: u32,
        receives: Receives,
        name: u64,
    ) -> io::Result<Self> {
        let create = |max_inline_data| {
            // SAFETY: the structure holds only numbers and pointers.
            let mut init: ibv_qp_init_attr = unsafe { zeroed() };
            (init.send_cq, init.recv_cq, init.qp_context) = (cq.cq, cq.cq, name as *mut _);
            init.qp_type = ibv_qp_type::IBV_QPT_RC;
            (init.cap.max_send_wr, init.cap.max_send_sge) = (sends, 1);
            init.cap.max_inline_data = max_inline_data;
            match &receives {
                Receives::Shared(shared) => init.srq = shared.srq.as_ptr(),
                Receives::Own(count) => (init.cap.max_recv_wr, init.cap.max_recv_sge) = (*count, 2),
            }
            // SAFETY: the pair keeps the queues, and through them the domain, alive.
            made(unsafe { ibv_create_qp(cq.device.pd, &mut init) })
        };
        // No attribute tells whether a device has inline sends; asking for them does.
        let (qp, short_messages) = match create(SHORT_BYTES) {
            Ok(qp) => (qp, None),
            Err(_) => {
                let region =
                    cq.device.register(&Memory::new((2 * sends * SHORT_BYTES) as usize)?)?;
                (create(0)?, Some(region))
            }
        };
        let (send_entries, _receives, cq) = (sends, receives, cq.clone());
        Ok(Self { qp, short_messages, next_message: 0, send_entries, room: None, _receives, cq })
    }

    pub fn completion_queue(&self) -> &Arc<CompletionQueue> {
        &self.cq
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the pair is valid.
        unsafe { self.qp.as_ref().qp_num }
    }

    /// Posts receives of its own that each scatter into two spans.
    pub fn post_receives(
        &self,
        region: &Region,
        receives: impl Iterator<Item = (u64, [Span; 2])>,
    ) -> io::Result<()> {
        // SAFETY: the chain is valid for the call, and the queue copies it.
        post_receives(region, receives, |wr, bad| unsafe {
            ibv_post_recv(self.qp.as_ptr(), wr, bad)
        })
    }

    /// Moves to the error state, in which all work completes as flushed.
    pub fn fail(&self) -> io::Result<()> {
        // SAFETY: the structure holds only numbers.
        let mut attr: ibv_qp_attr = unsafe { zeroed() };
        attr.qp_state = ibv_qp_state::IBV_QPS_ERR;
        self.modify(&mut attr, ibv_qp_attr_mask::IBV_QP_STATE.0 as i32)
    }

    pub(crate) fn modify(&self, attr: &mut ibv_qp_attr, mask: i32) -> io::Result<()> {
        // SAFETY: the pair is valid.
        check(unsafe { ibv_modify_qp(self.qp.as_ptr(), attr, mask) })
    }

    /// # Safety
    /// `first` must start a valid chain.
    #[inline]
    pub(crate) unsafe fn post_send(&self, first: *mut ibv_send_wr) -> io::Result<()> {
        // SAFETY: the caller's promise.
        check(unsafe { ibv_post_send(self.qp.as_ptr(), first, &mut null_mut()) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: every event was acknowledged when it was taken.
        unsafe { ibv_destroy_qp(self.qp.as_ptr()) };
    }
}
