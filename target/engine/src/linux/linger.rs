//! Keeps a closed queue's socket until its host has closed too.
//!
//! A socket that is gone answers the host's next bytes with a reset. Linux's host sends from the
//! thread that submits I/O, and a send that follows a reset kills that program with SIGPIPE.

use std::os::fd::{IntoRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use io_uring::opcode;
use io_uring::squeue::Entry;
use io_uring::types::{Fd, Timespec};

use crate::limits::{LINGER_NS, MAX_LINGERING};

static PATIENCE: Timespec = Timespec::new().nsec(LINGER_NS);

pub struct Lingering {
    /// A stop waits for it to reach zero.
    count: Arc<AtomicUsize>,
    last_number: u32,
}

/// Three entries, for the ring in this order. The watch holds the socket, so it needs no descriptor.
/// Whichever of the first two ends must cancel the other.
pub struct Linger {
    pub number: u32,
    pub watch: Entry,
    pub timer: Entry,
    pub close: Entry,
}

impl Lingering {
    pub fn new(count: Arc<AtomicUsize>) -> Self {
        Self { count, last_number: 0 }
    }

    /// With too many, it closes the socket at once.
    pub fn begin(&mut self, socket: OwnedFd) -> Option<Linger> {
        if self.count.load(Relaxed) >= MAX_LINGERING {
            return None;
        }
        self.count.fetch_add(1, Relaxed);
        self.last_number = self.last_number.wrapping_add(1);
        let fd = Fd(socket.into_raw_fd());
        Some(Linger {
            number: self.last_number,
            watch: opcode::PollAdd::new(fd, libc::POLLRDHUP as u32).build(),
            timer: opcode::Timeout::new(&PATIENCE).build(),
            close: opcode::Close::new(fd).build(),
        })
    }

    /// A watch has ended.
    pub fn end(&self) {
        self.count.fetch_sub(1, Relaxed);
    }
}
