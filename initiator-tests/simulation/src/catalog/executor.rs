//! Tasks and blocking work on one thread, in the order that the seed chooses.
//!
//! Blocking work has a stack of its own, and gives way before each call that it makes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use generator::{Generator, Gn};

use super::computer::{SharedComputer, Wait};

const STACK_WORDS: usize = 1 << 15;

type Task = Pin<Box<dyn Future<Output = ()>>>;
type Stack = Generator<'static, (), Wait>;
type Ready = Arc<Mutex<BTreeSet<u64>>>;

pub struct Executor {
    computer: SharedComputer,
    tasks: RefCell<BTreeMap<u64, (Task, Waker)>>,
    ready: Ready,
    timers: RefCell<BTreeMap<(Duration, u64), Waker>>,
    workers: RefCell<Vec<(Stack, Wait)>>,
    spare_stacks: RefCell<Vec<Stack>>,
    last_number: Cell<u64>,
}

struct TaskWaker(Ready, u64);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.0.lock().unwrap().insert(self.1);
    }
}

/// Lets anything else happen, until the wait is over. Only for blocking work.
#[allow(deprecated, reason = "its successor needs a scope, which a machine's calls do not have")]
pub fn give_way(wait: Wait) {
    generator::yield_with(wait);
}

impl Executor {
    pub fn new(computer: SharedComputer) -> Self {
        let (tasks, ready, timers, workers, spare_stacks, last_number) = Default::default();
        Self { computer, tasks, ready, timers, workers, spare_stacks, last_number }
    }

    fn number(&self) -> u64 {
        self.last_number.replace(self.last_number.get() + 1)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let number = self.number();
        let waker = Waker::from(Arc::new(TaskWaker(self.ready.clone(), number)));
        waker.wake_by_ref();
        self.tasks.borrow_mut().insert(number, (Box::pin(task), waker));
    }

    pub fn sleep(&self, time: Duration) -> impl Future<Output = ()> {
        let key = (self.computer.now() + time, self.number());
        poll_fn(move |context| {
            if self.computer.now() >= key.0 {
                return Poll::Ready(());
            }
            self.timers.borrow_mut().insert(key, context.waker().clone());
            Poll::Pending
        })
    }

    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (tell, told) = tokio::sync::oneshot::channel();
        let work = move || {
            drop(tell.send(work()));
            Wait::Nothing
        };
        let spare = self.spare_stacks.borrow_mut().pop();
        let stack = match spare {
            Some(mut stack) => {
                stack.init_code(work);
                stack
            }
            None => Gn::new_opt(STACK_WORDS, work),
        };
        self.workers.borrow_mut().push((stack, Wait::Nothing));
        told.await.expect("blocking work is not cancelled")
    }

    /// Polls one task. Returns whether any was ready.
    pub fn run_task(&self) -> bool {
        let now = self.computer.now();
        while let Some(timer) = self.timers.borrow_mut().first_entry().filter(|t| t.key().0 <= now)
        {
            timer.remove().wake();
        }
        let chosen = self.computer.get().rng.choice(self.ready.lock().unwrap().iter().copied());
        let Some(number) = chosen else { return false };
        self.ready.lock().unwrap().remove(&number);
        let Some((mut task, waker)) = self.tasks.borrow_mut().remove(&number) else { return true };
        if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            self.tasks.borrow_mut().insert(number, (task, waker));
        }
        true
    }

    /// Takes one piece of blocking work to its next call. Returns whether any could go on.
    pub fn run_worker(&self) -> bool {
        let (mut workers, mut computer) = (self.workers.borrow_mut(), self.computer.get());
        let is_free = |index: &usize| computer.end_of(workers[*index].1) <= computer.now;
        let free: Vec<_> = (0..workers.len()).filter(is_free).collect();
        let Some(index) = computer.rng.choice(free) else { return false };
        drop(computer);
        let (stack, wait) = &mut workers[index];
        *wait = stack.resume().unwrap_or(Wait::Nothing);
        if stack.is_done() {
            self.spare_stacks.borrow_mut().push(workers.swap_remove(index).0);
        }
        true
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.timers.borrow().keys().next().map(|key| key.0)
    }

    /// Ends everything, once the calls of its process do nothing. Returns whether work was cut off.
    pub fn end(&self) -> bool {
        let workers = self.workers.take();
        let any = !workers.is_empty();
        workers.into_iter().for_each(|(stack, _)| stack.for_each(drop));
        drop(self.tasks.take());
        any
    }
}
