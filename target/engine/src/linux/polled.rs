//! Rings for drives with poll queues, whose commands raise no interrupt.
//!
//! Each drive has its own, since a ring hands back nothing that came after a command that stalls.
#![allow(unsafe_code)]

use std::os::fd::RawFd;

use io_uring::squeue::Entry128;
use io_uring::{IoUring, cqueue};

use crate::limits::{MAX_POLLED_DRIVES, POLL_NAP_NS, POLL_PATIENCE_NS};

const SUBMISSION_ENTRIES: u32 = 256;
const COMPLETION_ENTRIES: u32 = 2048;
const ENTER_GETEVENTS: u32 = 1;

pub struct Drive {
    ring: IoUring<Entry128, cqueue::Entry32>,
    domain: u64,
    stores: u32,
    in_flight: u32,
    /// It shares the registered pool of the reactor's ring, which needs Linux 6.12.
    pub has_pool: bool,
}

#[derive(Default)]
pub struct Polled {
    drives: Vec<Option<Drive>>,
    in_flight: u32,
    /// When a sleep was first put off since a command last ended; 0 if none was.
    waiting_since_ns: u64,
}

impl Polled {
    /// Returns the drive's number, or `None` if it has to do with interrupts.
    pub fn add_store(&mut self, domain: u64, main_ring: RawFd) -> Option<u8> {
        let is_own = |own: &Option<Drive>| own.as_ref().is_some_and(|own| own.domain == domain);
        self.drives.resize_with(MAX_POLLED_DRIVES, || None);
        let place = self.drives.iter().position(is_own);
        let place = place.or_else(|| self.drives.iter().position(Option::is_none))?;
        if self.drives[place].is_none() {
            let mut builder = IoUring::builder();
            builder.setup_iopoll().setup_cqsize(COMPLETION_ENTRIES).setup_submit_all();
            builder.setup_single_issuer().setup_defer_taskrun();
            let ring: IoUring<_, _> = builder.build(SUBMISSION_ENTRIES).ok()?;
            let has_pool = ring.submitter().register_buffers_clone(main_ring).is_ok();
            self.drives[place] = Some(Drive { ring, domain, stores: 0, in_flight: 0, has_pool });
        }
        self.drive(place as u8).stores += 1;
        Some(place as u8)
    }

    /// The store has no command left.
    pub fn remove_store(&mut self, number: u8) {
        self.drive(number).stores -= 1;
        self.drives[usize::from(number)].take_if(|own| own.stores == 0);
    }

    pub fn drive(&mut self, number: u8) -> &mut Drive {
        self.drives[usize::from(number)].as_mut().expect("it has a store")
    }

    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.in_flight > 0
    }

    /// # Safety
    ///
    /// The entry may point only into the pool.
    pub unsafe fn queue(&mut self, number: u8, entry: &Entry128) {
        self.in_flight += 1;
        let drive = self.drive(number);
        drive.in_flight += 1;
        // SAFETY: the reactor's ring keeps the pool.
        while unsafe { drive.ring.submission().push(entry) }.is_err() {
            let _ = drive.ring.submit();
        }
    }

    /// Starts what was queued, and polls once. Returns the system calls that it made.
    #[inline(never)]
    pub fn poll(&mut self) -> u64 {
        let busy = self.drives.iter_mut().flatten().filter(|own| own.in_flight > 0);
        let enter = |drive: &mut Drive| {
            let count = drive.ring.submission().len() as u32;
            // SAFETY: passes no argument. An error is a signal or a passing lack of memory.
            let _ = unsafe {
                drive.ring.submitter().enter::<libc::sigset_t>(count, 0, ENTER_GETEVENTS, None)
            };
            if !drive.ring.completion().is_empty() {
                self.waiting_since_ns = 0;
            }
            1
        };
        busy.map(enter).sum()
    }

    /// Nothing would wake a reactor for these commands, so it naps only once they are slow.
    pub fn may_sleep_until(&mut self, now_ns: u64) -> Option<u64> {
        if self.waiting_since_ns == 0 {
            self.waiting_since_ns = now_ns;
        }
        let waited_ns = now_ns - self.waiting_since_ns;
        (waited_ns > POLL_PATIENCE_NS).then(|| now_ns + (waited_ns / 8).min(POLL_NAP_NS))
    }

    #[inline(never)]
    pub fn take_ended(&mut self) -> Option<cqueue::Entry32> {
        let mut busy = self.drives.iter_mut().flatten().filter(|own| own.in_flight > 0);
        let entry = busy.find_map(|drive| {
            let entry = drive.ring.completion().next()?;
            drive.in_flight -= 1;
            Some(entry)
        })?;
        self.in_flight -= 1;
        Some(entry)
    }
}
