//! An open device and its main protection domain, which outlive all that is made from them.

use std::io;
use std::ptr::{NonNull, null_mut};

use rdma_sys::*;

use crate::made;

pub(crate) struct Context {
    raw: NonNull<ibv_context>,
    pub pd: *mut ibv_pd,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// # Safety
    /// `device` must be valid.
    pub unsafe fn open(device: *mut ibv_device) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        let mut context = Self { raw: made(unsafe { ibv_open_device(device) })?, pd: null_mut() };
        // SAFETY: the context is open.
        context.pd = made(unsafe { ibv_alloc_pd(context.as_ptr()) })?.as_ptr();
        Ok(context)
    }

    pub fn as_ptr(&self) -> *mut ibv_context {
        self.raw.as_ptr()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything made from it holds a reference to it, and so is gone.
        unsafe {
            if !self.pd.is_null() {
                ibv_dealloc_pd(self.pd);
            }
            ibv_close_device(self.as_ptr());
        }
    }
}
