//! A completion channel: a timer that rings when something reaches an armed queue.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::lock;

pub struct Interrupts {
    /// When each is due, with its queue's name, the earliest last.
    pending: Mutex<Vec<(u64, usize)>>,
    timer: OwnedFd,
}

impl Interrupts {
    pub fn new() -> Self {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        Self { pending: Mutex::default(), timer: timer.expect("there is a free descriptor") }
    }

    pub fn descriptor(&self) -> RawFd {
        self.timer.as_raw_fd()
    }

    pub fn raise(&self, due_ns: u64, queue: usize) {
        let mut pending = lock(&self.pending);
        let place = pending.partition_point(|&(other_ns, _)| other_ns > due_ns);
        pending.insert(place, (due_ns, queue));
        if place + 1 == pending.len() {
            self.ring_at(due_ns);
        }
    }

    /// Waits if the descriptor blocks.
    pub fn take(&self) -> Option<usize> {
        rustix::io::read(&self.timer, &mut [0; 8]).ok()?;
        let mut pending = lock(&self.pending);
        let (_, queue) = pending.pop()?;
        if let Some(&(due_ns, _)) = pending.last() {
            self.ring_at(due_ns);
        }
        Some(queue)
    }

    pub fn withdraw(&self, queue: usize) {
        lock(&self.pending).retain(|own| own.1 != queue);
    }

    fn ring_at(&self, due_ns: u64) {
        // Zero would stop the timer.
        let it_value = Duration::from_nanos(due_ns.max(1)).try_into().expect("it is not far off");
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &once).expect("the time is valid");
    }
}
