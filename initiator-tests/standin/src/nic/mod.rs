//! The device. It has no thread: the wire advances when the target polls a completion queue.
//!
//! Each completion queue has its own lock, which also covers its pairs, so reactors share none.
//! Objects are never freed, so that a use after destruction is noticed.

pub mod completion_queue;
pub mod domain;
pub mod events;
pub mod interrupts;
mod isolation;
pub mod ledger;
pub mod manager;
pub mod pair;
pub mod pairs;
pub mod receives;
pub mod wire;
pub mod work;

use std::sync::{Mutex, MutexGuard};

#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panicked")
}

pub fn forever<T>(object: T) -> &'static T {
    Box::leak(Box::new(object))
}
