//! A queue of events, with a descriptor that is readable while it has one.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Mutex;

use rustix::event::{EventfdFlags, eventfd};

use super::lock;

pub struct Events<T> {
    waiting: Mutex<VecDeque<T>>,
    signal: OwnedFd,
}

impl<T> Events<T> {
    pub fn new() -> Self {
        let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Self { waiting: Mutex::default(), signal: signal.expect("there is a free descriptor") }
    }

    pub fn descriptor(&self) -> RawFd {
        self.signal.as_raw_fd()
    }

    pub fn raise(&self, event: T) {
        let mut waiting = lock(&self.waiting);
        waiting.push_back(event);
        rustix::io::write(&self.signal, &1u64.to_ne_bytes()).expect("the count has room");
    }

    pub fn take(&self) -> Option<T> {
        self.remove(VecDeque::pop_front)
    }

    /// The kernel drops the unread events of an object that is destroyed.
    pub fn withdraw(&self, unwanted: impl Fn(&T) -> bool) {
        self.remove(|waiting| waiting.retain(|event| !unwanted(event)));
    }

    fn remove<R>(&self, remove: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let mut waiting = lock(&self.waiting);
        let removed = remove(&mut waiting);
        if waiting.is_empty() {
            // That fails if the count is zero already.
            let _ = rustix::io::read(&self.signal, &mut [0; 8]);
        }
        removed
    }
}
