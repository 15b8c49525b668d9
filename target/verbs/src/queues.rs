//! Completion queues and shared receive queues.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rdma_sys::*;

use memory::Span;

use crate::{Device, Region, check, made, set_nonblocking, zeroed};

/// The outcome of one work request. If it failed, its length means nothing.
#[repr(transparent)]
pub struct WorkCompletion(ibv_wc);

impl WorkCompletion {
    /// The status of work that never ran because its queue pair had failed.
    pub const FLUSHED: u32 = ibv_wc_status::IBV_WC_WR_FLUSH_ERR;

    #[inline]
    pub fn new(id: u64, status: u32, qp_number: u32, length: u32) -> Self {
        // SAFETY: the structure holds only numbers.
        Self(ibv_wc {
            wr_id: id,
            status,
            qp_num: qp_number,
            byte_len: length,
            ..unsafe { zeroed() }
        })
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.0.wr_id
    }

    /// Zero for success.
    #[inline]
    pub fn status(&self) -> u32 {
        self.0.status
    }

    #[inline]
    pub fn qp_number(&self) -> u32 {
        self.0.qp_num
    }

    #[inline]
    pub fn length(&self) -> u32 {
        self.0.byte_len
    }

    pub fn status_text(&self) -> &'static str {
        // SAFETY: the library returns a static string for any value.
        unsafe { CStr::from_ptr(ibv_wc_status_str(self.0.status)) }.to_str().unwrap_or("unknown")
    }
}

/// Carries the notifications of one or more completion queues.
struct Notifications {
    channel: NonNull<ibv_comp_channel>,
    _device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Notifications {}
// SAFETY: as above.
unsafe impl Sync for Notifications {}

impl AsRawFd for Notifications {
    fn as_raw_fd(&self) -> RawFd {
        // SAFETY: the channel is valid.
        unsafe { self.channel.as_ref().fd }
    }
}

impl Drop for Notifications {
    fn drop(&mut self) {
        // SAFETY: its queues are gone.
        unsafe { ibv_destroy_comp_channel(self.channel.as_ptr()) };
    }
}

/// Entries of a completion queue that are set aside for one pair, until this is dropped.
pub(crate) struct Room {
    queue: Arc<CompletionQueue>,
    entries: u32,
}

impl Room {
    pub(crate) fn queue(&self) -> &Arc<CompletionQueue> {
        &self.queue
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.queue.claimed.fetch_sub(self.entries, Relaxed);
    }
}

/// A completion queue. Its descriptor becomes readable at the first completion after `arm`.
pub struct CompletionQueue {
    pub(crate) cq: *mut ibv_cq,
    notifications: Arc<Notifications>,
    pub(crate) device: Arc<Device>,
    entries: u32,
    claimed: AtomicU32,
    vector: u32,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    /// `vector` picks an interrupt, modulo those that the device has.
    pub fn new(device: &Arc<Device>, entries: u32, vector: u32) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let channel = made(unsafe { ibv_create_comp_channel(device.context.as_ptr()) })?;
        let notifications = Arc::new(Notifications { channel, _device: device.clone() });
        set_nonblocking(notifications.as_raw_fd())?;
        let vector = vector % device.limits().completion_vectors;
        Self::create(device.clone(), notifications, entries, vector)
    }

    /// Another queue, with the same descriptor and interrupt.
    pub(crate) fn sibling(&self, entries: u32) -> io::Result<Arc<Self>> {
        Self::create(self.device.clone(), self.notifications.clone(), entries, self.vector)
    }

    fn create(
        device: Arc<Device>,
        notifications: Arc<Notifications>,
        entries: u32,
        vector: u32,
    ) -> io::Result<Arc<Self>> {
        let (context, channel) = (device.context.as_ptr(), notifications.channel.as_ptr());
        // SAFETY: the channel belongs to the context, and outlives the queue.
        let cq =
            unsafe { ibv_create_cq(context, entries as i32, null_mut(), channel, vector as i32) };
        let (cq, claimed) = (made(cq)?.as_ptr(), AtomicU32::new(0));
        Ok(Arc::new(Self { cq, notifications, device, entries, claimed, vector }))
    }

    pub fn entries(&self) -> u32 {
        self.entries
    }

    /// `None` if that would leave fewer than `spare`.
    pub(crate) fn claim(self: &Arc<Self>, entries: u32, spare: u32) -> Option<Room> {
        let before = self.claimed.fetch_add(entries, Relaxed);
        let room = Room { queue: self.clone(), entries };
        (before + entries + spare <= self.entries).then_some(room)
    }

    /// Replaces the contents of `into` with as many completions as its capacity holds.
    #[inline]
    pub fn poll(&self, into: &mut Vec<WorkCompletion>) {
        // SAFETY: the library fills at most `capacity` entries, and says how many.
        unsafe {
            let count = ibv_poll_cq(self.cq, into.capacity() as i32, into.as_mut_ptr().cast());
            into.set_len(count.max(0) as usize);
        }
    }

    /// As [`poll`](Self::poll), but keeps what `into` has.
    pub fn poll_more(&self, into: &mut Vec<WorkCompletion>) {
        let spare = into.spare_capacity_mut();
        if spare.is_empty() {
            return;
        }
        // SAFETY: the library fills at most the spare entries, and says how many.
        unsafe {
            let count = ibv_poll_cq(self.cq, spare.len() as i32, spare.as_mut_ptr().cast());
            into.set_len(into.len() + count.max(0) as usize);
        }
    }

    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the queue is valid.
        check(unsafe { ibv_req_notify_cq(self.cq, 0) })
    }

    /// Takes a notification that made the descriptor readable, of any queue that shares it.
    pub fn acknowledge(&self) -> bool {
        let (mut cq, mut context) = (null_mut(), null_mut());
        let channel = self.notifications.channel.as_ptr();
        // SAFETY: a queue cannot be destroyed between its event and the acknowledgement.
        unsafe {
            let taken = ibv_get_cq_event(channel, &mut cq, &mut context) == 0;
            if taken {
                ibv_ack_cq_events(cq, 1);
            }
            taken
        }
    }
}

impl AsRawFd for CompletionQueue {
    fn as_raw_fd(&self) -> RawFd {
        self.notifications.as_raw_fd()
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs are gone, and every event was acknowledged when it was taken.
        unsafe { ibv_destroy_cq(self.cq) };
    }
}

/// Receives that any of several queue pairs may take.
pub struct SharedReceiveQueue {
    pub(crate) srq: NonNull<ibv_srq>,
    _device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for SharedReceiveQueue {}
// SAFETY: as above.
unsafe impl Sync for SharedReceiveQueue {}

impl SharedReceiveQueue {
    pub fn new(device: &Arc<Device>, entries: u32) -> io::Result<Arc<Self>> {
        let attr = ibv_srq_attr { max_wr: entries, max_sge: 2, srq_limit: 0 };
        let mut init = ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the domain is valid, and outlives the queue.
        let srq = made(unsafe { ibv_create_srq(device.context.pd, &mut init) })?;
        Ok(Arc::new(Self { srq, _device: device.clone() }))
    }

    /// Posts receives that each scatter into two spans.
    #[inline]
    pub fn post(
        &self,
        region: &Region,
        receives: impl Iterator<Item = (u64, [Span; 2])>,
    ) -> io::Result<()> {
        self.post_in(receives.map(|(id, spans)| (id, region, spans)))
    }

    /// The same, each in a region of its own.
    #[inline]
    pub fn post_in<'a>(
        &self,
        receives: impl Iterator<Item = (u64, &'a Region, [Span; 2])>,
    ) -> io::Result<()> {
        let receives = receives.map(|(id, region, spans)| (id, spans.map(|own| region.sge(own))));
        // SAFETY: the chain is valid for the call, and the queue copies it.
        post_receives(receives, |wr, bad| unsafe { ibv_post_srq_recv(self.srq.as_ptr(), wr, bad) })
    }
}

impl Drop for SharedReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs are gone.
        unsafe { ibv_destroy_srq(self.srq.as_ptr()) };
    }
}

/// Hands `post` the receives in chains, so that one doorbell serves many.
#[inline]
pub(crate) fn post_receives<const SPANS: usize>(
    mut receives: impl Iterator<Item = (u64, [ibv_sge; SPANS])>,
    mut post: impl FnMut(*mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> i32,
) -> io::Result<()> {
    const CHAIN: usize = 64;
    let mut storage = std::mem::MaybeUninit::<[(ibv_recv_wr, [ibv_sge; SPANS]); CHAIN]>::uninit();
    let requests = storage.as_mut_ptr().cast::<(ibv_recv_wr, [ibv_sge; SPANS])>();
    loop {
        let (mut first, mut count) = (null_mut(), 0);
        let mut link: *mut *mut ibv_recv_wr = &raw mut first;
        for (wr_id, sges) in receives.by_ref().take(CHAIN) {
            // SAFETY: `count` is below `CHAIN`, and `link` points at `first` or a written request.
            unsafe {
                let request = requests.add(count);
                let sg_list = (&raw mut (*request).1).cast();
                let wr = ibv_recv_wr { wr_id, next: null_mut(), sg_list, num_sge: SPANS as i32 };
                request.write((wr, sges));
                link.write(&raw mut (*request).0);
                link = &raw mut (*request).0.next;
            }
            count += 1;
        }
        if count == 0 {
            return Ok(());
        }
        check(post(first, &mut null_mut()))?;
    }
}
