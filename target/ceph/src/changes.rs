//! Changes to an open image's header, as when it is resized.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::SeqCst};

use crate::library::{Raw, functions};

pub struct Changes {
    image: AtomicPtr<std::ffi::c_void>,
    is_news: AtomicBool,
    most_bytes: AtomicU64,
    has_shrunk: AtomicBool,
}

impl Changes {
    pub(crate) fn new(image: Raw, bytes: u64) -> Self {
        let (is_news, has_shrunk) = Default::default();
        Self { image: image.into(), is_news, most_bytes: bytes.into(), has_shrunk }
    }

    /// Whether there was any since the last call.
    pub fn take_news(&self) -> bool {
        self.is_news.load(SeqCst) && self.is_news.swap(false, SeqCst)
    }

    /// Even if it has grown again.
    pub fn has_shrunk(&self) -> bool {
        self.has_shrunk.load(SeqCst)
    }
}

/// A resize waits for this, so each size is seen, however soon the next follows.
pub(crate) extern "C" fn on_change(changes: Raw) {
    // SAFETY: the image keeps them until it is closed, which waits for this call.
    let (changes, mut bytes) = (unsafe { &*changes.cast::<Changes>() }, 0);
    // SAFETY: for the same reason, the image has not been freed.
    let result = unsafe { (functions().rbd_get_size)(changes.image.load(SeqCst), &mut bytes) };
    if result == 0 && bytes < changes.most_bytes.fetch_max(bytes, SeqCst) {
        changes.has_shrunk.store(true, SeqCst);
    }
    changes.is_news.store(true, SeqCst);
}
