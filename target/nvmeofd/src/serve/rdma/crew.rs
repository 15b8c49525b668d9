//! A fixed number of threads for calls that wait for a device's firmware.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use tokio::sync::oneshot;

/// Firmware works on several commands at once, but on few.
pub const THREADS: usize = 8;

type Job = Box<dyn FnOnce() + Send>;

/// Its jobs have no bound of their own: each stands for a connection.
pub struct Crew {
    name: &'static str,
    board: Arc<Board>,
    started: Cell<usize>,
}

#[derive(Default)]
struct Board {
    jobs: Mutex<VecDeque<Job>>,
    posted: Condvar,
}

impl Crew {
    pub fn new(name: &'static str) -> Self {
        Self { name, board: Arc::default(), started: Cell::new(0) }
    }

    /// The threads last as long as the process.
    pub fn start(&self) -> io::Result<()> {
        while self.started.get() < THREADS {
            let board = self.board.clone();
            std::thread::Builder::new().name(self.name.into()).spawn(move || board.serve())?;
            self.started.set(self.started.get() + 1);
        }
        Ok(())
    }

    pub fn run(&self, work: impl FnOnce() + Send + 'static) {
        self.board.post(Box::new(work), VecDeque::push_back);
    }

    /// Gives what `work` returns to `then`, on this thread.
    pub fn run_then<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        then: impl FnOnce(T) + 'static,
    ) {
        self.board.post(answered(work, then), VecDeque::push_back);
    }

    /// As [`run_then`](Self::run_then), but before the jobs that wait.
    pub fn run_first_then<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        then: impl FnOnce(T) + 'static,
    ) {
        self.board.post(answered(work, then), VecDeque::push_front);
    }
}

fn answered<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
    then: impl FnOnce(T) + 'static,
) -> Job {
    let (tell, told) = oneshot::channel();
    tokio::task::spawn_local(async { told.await.map(then) });
    Box::new(|| drop(tell.send(work())))
}

impl Board {
    fn jobs(&self) -> MutexGuard<'_, VecDeque<Job>> {
        self.jobs.lock().expect("no job runs under the lock")
    }

    fn post(&self, job: Job, push: fn(&mut VecDeque<Job>, Job)) {
        push(&mut self.jobs(), job);
        self.posted.notify_one();
    }

    fn serve(&self) {
        loop {
            let jobs = self.posted.wait_while(self.jobs(), |jobs| jobs.is_empty());
            let job = jobs.expect("no job runs under the lock").pop_front();
            job.into_iter().for_each(|job| job());
        }
    }
}
