//! Domains beside a device's own: one that keeps a connection apart, and one that a thread has.

use std::io;
use std::mem::offset_of;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rdma_sys::*;

use crate::context::Context;
use crate::{made, zeroed};

/// Queue pairs are made in it.
pub struct Domain {
    pub(crate) pd: NonNull<ibv_pd>,
    /// Dropped after the domain that names it.
    _thread: Option<Thread>,
    _device: Arc<Context>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    /// Its pairs can use, and their peers can reach, only what is registered in it.
    pub(crate) fn apart(device: &Arc<Context>) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let pd = made(unsafe { ibv_alloc_pd(device.as_ptr()) })?;
        Ok(Arc::new(Self { pd, _thread: None, _device: device.clone() }))
    }

    /// Its pairs use the device's regions, and share a doorbell that has no lock. So only one thread
    /// may post sends to them. `None` if the device has no more of those.
    pub(crate) fn for_thread(device: &Arc<Context>) -> Option<Arc<Self>> {
        let thread = Thread::new(device)?;
        // SAFETY: the structure holds only numbers and pointers.
        let mut init: ibv_parent_domain_init_attr = unsafe { zeroed() };
        (init.pd, init.td) = (device.pd, thread.td.as_ptr());
        let allocate = extended(device)?.alloc_parent_domain?;
        // SAFETY: the context and both domains are valid, and outlive this one.
        let pd = NonNull::new(unsafe { allocate(device.as_ptr(), &mut init) })?;
        Some(Arc::new(Self { pd, _thread: Some(thread), _device: device.clone() }))
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: its pairs and regions hold a reference to it, and so are gone.
        unsafe { ibv_dealloc_pd(self.pd.as_ptr()) };
    }
}

/// It must be dropped before its device.
pub(crate) struct Thread {
    td: NonNull<ibv_td>,
    free: unsafe extern "C" fn(*mut ibv_td) -> i32,
}

impl Thread {
    pub(crate) fn new(device: &Context) -> Option<Self> {
        let calls = extended(device)?;
        let (allocate, free) = calls.alloc_td.zip(calls.dealloc_td)?;
        let mut init = ibv_td_init_attr { comp_mask: 0 };
        // SAFETY: the context is open.
        NonNull::new(unsafe { allocate(device.as_ptr(), &mut init) }).map(|td| Self { td, free })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: nothing names it any more.
        unsafe { (self.free)(self.td.as_ptr()) };
    }
}

/// The provider's further calls. rdma-sys cannot find them: it tests a marker of 32 bits.
fn extended(device: &Context) -> Option<&verbs_context> {
    let context = device.as_ptr();
    // SAFETY: a context with the marker ends a `verbs_context`, whose size stands just before it.
    // That structure grows at its front, and is read only if it has all that ours has.
    unsafe {
        if (*context).abi_compat != null_mut::<libc::c_void>().with_addr(usize::MAX) {
            return None;
        }
        let whole = context.byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
        ((&raw const (*whole).sz).read() >= size_of::<verbs_context>()).then(|| &*whole)
    }
}
