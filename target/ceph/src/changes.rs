//! Changes to an open image's header, as when it is resized.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::SeqCst};

use crate::image::Image;
use crate::library::{Raw, check, functions};

pub struct Changes {
    image: AtomicPtr<std::ffi::c_void>,
    is_news: AtomicBool,
    most_bytes: AtomicU64,
    has_shrunk: AtomicBool,
}

impl Changes {
    /// From now on, until the image is closed.
    pub fn of(image: &mut Image) -> io::Result<Arc<Self>> {
        let (is_news, most_bytes, has_shrunk) = Default::default();
        let changes = Arc::new(Self { image: image.raw.into(), is_news, most_bytes, has_shrunk });
        image.changes.push(changes.clone());
        let argument = Arc::as_ptr(&changes).cast_mut().cast();
        // SAFETY: the image is open, and closing it ends the watch.
        check(unsafe { (functions().rbd_update_watch)(image.raw, &mut 0, on_change, argument) })?;
        changes.most_bytes.fetch_max(image.size()?, SeqCst);
        Ok(changes)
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
extern "C" fn on_change(changes: Raw) {
    // SAFETY: the image keeps them until it is closed, which waits for this call.
    let (changes, mut bytes) = (unsafe { &*changes.cast::<Changes>() }, 0);
    // SAFETY: for the same reason, the image has not been freed.
    let result = unsafe { (functions().rbd_get_size)(changes.image.load(SeqCst), &mut bytes) };
    if result == 0 && bytes < changes.most_bytes.fetch_max(bytes, SeqCst) {
        changes.has_shrunk.store(true, SeqCst);
    }
    changes.is_news.store(true, SeqCst);
}
