//! Reliable connected queue pairs.

use std::io;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rdma_sys::*;

use memory::Span;

use crate::domain::Domain;
use crate::pair_memory::PairMemory;
use crate::queues::{Room, post_receives};
use crate::{CompletionQueue, Region, SharedReceiveQueue, Trait, check, made, zeroed};

/// The size of a message that [`Chain::send_short`](crate::Chain::send_short) sends.
pub(crate) const SHORT_BYTES: u32 = 16;
const COMMAND_BYTES: u32 = 64;

/// Where a queue pair's receives come from.
pub enum Receives {
    Shared(Arc<SharedReceiveQueue>),
    Own(u32),
}

/// What a target's pair has beyond its queues.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Fittings {
    /// It posts its [`Receives::Own`] itself, each for one command, with IDs from this one up.
    pub commands_from: Option<u64>,
    /// If not zero, it has a protection domain to itself, and can move data only through a window
    /// of this size, which its peer may write to.
    pub window_bytes: u32,
}

pub struct QueuePair {
    pub(crate) qp: NonNull<ibv_qp>,
    /// Without inline sends, room for each send's message.
    pub(crate) short_messages: Option<PairMemory>,
    pub(crate) next_message: u32,
    pub(crate) send_entries: u32,
    pub(crate) window: Option<PairMemory>,
    commands: Option<Commands>,
    pub(crate) room: Option<Room>,
    _receives: Receives,
    _domain: Option<Arc<Domain>>,
    cq: Arc<CompletionQueue>,
}

struct Commands {
    memory: PairMemory,
    first_id: u64,
    unposted: Vec<u32>,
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
        Self::fitted(cq, None, (sends, receives), name, Fittings::default())
    }

    pub(crate) fn fitted(
        cq: &Arc<CompletionQueue>,
        thread: Option<&Arc<Domain>>,
        (sends, receives): (u32, Receives),
        name: u64,
        Fittings { commands_from, window_bytes }: Fittings,
    ) -> io::Result<Self> {
        let device = &cq.device;
        let apart = (window_bytes > 0).then(|| Domain::apart(&device.context)).transpose()?;
        let domain = apart.as_ref().or(thread);
        let create = |max_inline_data| {
            // SAFETY: the structure holds only numbers and pointers.
            let mut init: ibv_qp_init_attr = unsafe { zeroed() };
            (init.send_cq, init.recv_cq, init.qp_context) = (cq.cq, cq.cq, name as *mut _);
            init.qp_type = ibv_qp_type::IBV_QPT_RC;
            (init.cap.max_send_wr, init.cap.max_send_sge) = (sends, 1);
            init.cap.max_inline_data = max_inline_data;
            let scatter = if commands_from.is_some() { 1 } else { device.limits().max_sge.min(2) };
            match &receives {
                Receives::Shared(shared) => init.srq = shared.srq.as_ptr(),
                Receives::Own(count) => {
                    (init.cap.max_recv_wr, init.cap.max_recv_sge) = (*count, scatter)
                }
            }
            let pd = domain.map_or(device.context.pd, |domain| domain.pd.as_ptr());
            // SAFETY: the pair keeps the queues and the domain alive.
            let qp = made(unsafe { ibv_create_qp(pd, &mut init) })?;
            io::Result::Ok((qp, init.cap.max_inline_data.min(max_inline_data) >= SHORT_BYTES))
        };
        // No attribute tells whether a device has inline sends. It refuses, or grants less.
        let (qp, inline) = match device.traits().has(Trait::InlineSends) {
            true => create(SHORT_BYTES).or_else(|_| create(0))?,
            false => create(0)?,
        };
        let own_receives = if let Receives::Own(count) = receives { count } else { 0 };
        let mut pair = Self {
            qp,
            short_messages: None,
            next_message: 0,
            send_entries: sends,
            window: None,
            commands: None,
            room: None,
            _receives: receives,
            _domain: domain.cloned(),
            cq: cq.clone(),
        };
        let map = |bytes, peer_writes| PairMemory::new(device, apart.as_ref(), bytes, peer_writes);
        pair.short_messages = (!inline).then(|| map(2 * sends * SHORT_BYTES, false)).transpose()?;
        pair.window = apart.is_some().then(|| map(window_bytes, true)).transpose()?;
        if let Some(first_id) = commands_from {
            let memory = map(own_receives * COMMAND_BYTES, false)?;
            let unposted = (0..own_receives).collect();
            pair.commands = Some(Commands { memory, first_id, unposted });
        }
        Ok(pair)
    }

    /// Zero if it has none.
    pub fn window_bytes(&self) -> u32 {
        self.window.as_ref().map_or(0, |window| window.region().memory().bytes() as u32)
    }

    /// Panics if it has no window.
    pub fn copy_from_window(&self, offset: u32, to: &mut [u8]) {
        self.window.as_ref().expect("it has a window").read(offset, to);
    }

    /// What the receive with this ID has brought. It is posted again before the next send, and so
    /// before the peer may send another in its place. Panics if it does not post its own.
    #[inline]
    pub fn take_command(&mut self, id: u64) -> [u8; COMMAND_BYTES as usize] {
        let commands = self.commands.as_mut().expect("it has receives for commands");
        let (place, mut command) = ((id - commands.first_id) as u32, [0; COMMAND_BYTES as usize]);
        commands.memory.read(place * COMMAND_BYTES, &mut command);
        commands.unposted.push(place);
        command
    }

    /// Posts the receives for commands that are not posted. Call it once the pair is prepared.
    #[inline]
    pub fn replenish(&mut self) -> io::Result<()> {
        let Some(Commands { memory, first_id, unposted }) = &mut self.commands else {
            return Ok(());
        };
        let receives = unposted.drain(..).map(|place| {
            let span = Span { offset: place * COMMAND_BYTES, length: COMMAND_BYTES };
            (*first_id + u64::from(place), [memory.region().sge(span)])
        });
        // SAFETY: the chain is valid for the call, and the queue copies it.
        post_receives(receives, |wr, bad| unsafe { ibv_post_recv(self.qp.as_ptr(), wr, bad) })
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
        self.post_receives_in(receives.map(|(id, spans)| (id, region, spans)))
    }

    /// The same, each in a region of its own and with any number of spans.
    pub fn post_receives_in<'a, const SPANS: usize>(
        &self,
        receives: impl Iterator<Item = (u64, &'a Region, [Span; SPANS])>,
    ) -> io::Result<()> {
        let receives = receives.map(|(id, region, spans)| (id, spans.map(|own| region.sge(own))));
        // SAFETY: the chain is valid for the call, and the queue copies it.
        post_receives(receives, |wr, bad| unsafe { ibv_post_recv(self.qp.as_ptr(), wr, bad) })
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
