//! Tasks on one thread, in the order of the times for which they sleep.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

type Task = Pin<Box<dyn Future<Output = ()>>>;

/// A task that waits for anything but [`sleep`](Self::sleep) is dropped.
#[derive(Default)]
pub struct Executor {
    now: Cell<Duration>,
    tasks: RefCell<BTreeMap<(Duration, u64), Task>>,
    last_number: Cell<u64>,
    /// Of the task that is running.
    alarm: Cell<Option<Duration>>,
}

impl Executor {
    pub fn now(&self) -> Duration {
        self.now.get()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.schedule(self.now(), Box::pin(task));
    }

    pub async fn sleep(&self, time: Duration) {
        self.alarm.set(Some(self.now() + time));
        poll_fn(|_| if self.alarm.get().is_some() { Poll::Pending } else { Poll::Ready(()) }).await
    }

    /// Until none is left.
    pub fn run(&self) {
        loop {
            let Some(((time, _), mut task)) = self.tasks.borrow_mut().pop_first() else { return };
            self.now.set(time);
            _ = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            if let Some(alarm) = self.alarm.take() {
                self.schedule(alarm, task);
            }
        }
    }

    pub fn end(&self) {
        self.tasks.take();
    }

    fn schedule(&self, time: Duration, task: Task) {
        self.last_number.set(self.last_number.get() + 1);
        self.tasks.borrow_mut().insert((time, self.last_number.get()), task);
    }
}
