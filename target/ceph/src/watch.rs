//! Notices on an object: hearing them, and sending them.

use std::ffi::{CString, c_int};
use std::io;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::context::Context;
use crate::library::{Raw, c_text, check, functions};

/// A notice to a dead watcher lasts this long.
const NOTICE_MILLISECONDS: u64 = 1000;
const MOST_NOTICES: usize = 4096;

struct Listener {
    context: Arc<Context>,
    object: CString,
    heard: Box<dyn Fn() + Send + Sync>,
    broken: AtomicBool,
}

/// Hears an object's notices until it is dropped.
pub struct Watch {
    listener: Arc<Listener>,
    cookie: u64,
}

impl Watch {
    pub(crate) fn start(
        context: Arc<Context>,
        object: &str,
        heard: Box<dyn Fn() + Send + Sync>,
    ) -> io::Result<Self> {
        let (ceph, object, broken) = (functions(), c_text(object)?, AtomicBool::new(false));
        let (listener, mut cookie) = (Arc::new(Listener { context, object, heard, broken }), 0);
        // SAFETY: the listener is kept until the watch has ended and its callbacks have run.
        let result = unsafe {
            let result = (ceph.rados_watch3)(
                listener.context.raw,
                listener.object.as_ptr(),
                &mut cookie,
                on_notice,
                on_error,
                0,
                Arc::as_ptr(&listener).cast_mut().cast(),
            );
            if result < 0 {
                (ceph.rados_watch_flush)(listener.context.client.connection.0);
            }
            result
        };
        check(result).map(|_| Self { listener, cookie })
    }

    /// Whether notices may have been missed. Such a watch must be replaced. This does not block.
    pub fn is_broken(&self) -> bool {
        // SAFETY: the cookie is that of a watch which has not been ended.
        let age =
            unsafe { (functions().rados_watch_check)(self.listener.context.raw, self.cookie) };
        age < 0 || self.listener.broken.load(Ordering::Relaxed)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let (ceph, context) = (functions(), &self.listener.context);
        // SAFETY: the watch ends here whatever the result, and the flush waits for its callbacks.
        unsafe {
            (ceph.rados_unwatch2)(context.raw, self.cookie);
            (ceph.rados_watch_flush)(context.client.connection.0);
        }
    }
}

extern "C" fn on_notice(listener: Raw, notice: u64, cookie: u64, _: u64, _: Raw, _: usize) {
    // SAFETY: this is the listener of `start`, which outlives its callbacks.
    let listener = unsafe { &*listener.cast::<Listener>() };
    let (context, object) = (listener.context.raw, listener.object.as_ptr());
    // SAFETY: the listener holds both, and the reply is empty.
    unsafe { (functions().rados_notify_ack)(context, object, notice, cookie, null(), 0) };
    (listener.heard)();
}

extern "C" fn on_error(listener: Raw, _: u64, _: c_int) {
    // SAFETY: this is the listener of `start`, which outlives its callbacks.
    unsafe { &*listener.cast::<Listener>() }.broken.store(true, Ordering::Relaxed);
}

struct Notice(Raw);

// SAFETY: a completion has a lock of its own.
unsafe impl Send for Notice {}

impl Notice {
    fn has_ended(&self) -> bool {
        // SAFETY: the completion is live.
        unsafe { (functions().rados_aio_is_complete)(self.0) != 0 }
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        // SAFETY: this gives up our reference. An operation under way has its own.
        unsafe { (functions().rados_aio_release)(self.0) }
    }
}

/// The notices that are on their way, each of which uses the context until it ends.
pub(crate) struct Notices {
    context: Arc<Context>,
    sent: Mutex<Vec<Notice>>,
}

impl Notices {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, sent: Mutex::default() }
    }

    pub fn send(&self, object: &str) -> io::Result<()> {
        let (ceph, object, mut raw) = (functions(), c_text(object)?, null_mut());
        let mut sent = self.sent.lock().unwrap_or_else(PoisonError::into_inner);
        sent.retain(|notice| !notice.has_ended());
        if sent.len() >= MOST_NOTICES {
            return Err(io::Error::from_raw_os_error(libc::EAGAIN));
        }
        // SAFETY: there is no callback.
        check(unsafe { (ceph.rados_aio_create_completion2)(null_mut(), None, &mut raw) })?;
        let notice = Notice(raw);
        // SAFETY: the name is copied, no reply is asked for, and `drop` keeps the context.
        check(unsafe {
            (ceph.rados_aio_notify)(
                self.context.raw,
                object.as_ptr(),
                raw,
                null(),
                0,
                NOTICE_MILLISECONDS,
                null_mut(),
                null_mut(),
            )
        })?;
        sent.push(notice);
        Ok(())
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        let sent = self.sent.get_mut().unwrap_or_else(PoisonError::into_inner);
        while !sent.iter().all(Notice::has_ended) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}
