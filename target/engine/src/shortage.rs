//! What a reactor has lacked. It cannot log, and these run out for the whole process.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memmap2::MmapOptions;

use crate::limits::{HEADROOM_BYTES, HEADROOM_BYTES_PER_QUEUE};

/// Whether something has run out.
pub struct Shortage(AtomicBool);

/// A new queue was refused.
pub static MEMORY_SHORTAGE: Shortage = Shortage(AtomicBool::new(false));
/// A store's operation had to wait for a thread.
pub static THREAD_SHORTAGE: Shortage = Shortage(AtomicBool::new(false));

impl Shortage {
    pub(crate) fn note(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether it has been met since the last call.
    pub fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

/// A failed allocation would end the process, so a new queue must leave room for all the others.
pub fn check_headroom(queues: usize) -> io::Result<()> {
    let bytes = HEADROOM_BYTES + queues * HEADROOM_BYTES_PER_QUEUE;
    let room = MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
    room.map(drop).inspect_err(|_| MEMORY_SHORTAGE.note())
}
