//! Threads for work that must not block the control thread.
//!
//! No work waits for other work, so there is no pool that stalled disks could use up. Each caller
//! bounds its own. Unlike tokio's pool, this one also outlives a failure to start a thread.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};

use crate::shortage::{Lack, Shortages};

const IDLE_TIME: Duration = Duration::from_secs(10);

type Work = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Workers {
    shared: Arc<Shared>,
    shortages: Rc<Shortages>,
}

#[derive(Default)]
struct Shared {
    line: Mutex<Line>,
    arrived: Condvar,
}

/// It never holds more work than there are idle threads.
#[derive(Default)]
struct Line {
    work: VecDeque<Work>,
    idle: usize,
    busy: usize,
}

impl Workers {
    pub fn new(shortages: Rc<Shortages>) -> Self {
        Self { shared: Arc::default(), shortages }
    }

    pub fn shortages(&self) -> &Rc<Shortages> {
        &self.shortages
    }

    pub fn are_idle(&self) -> bool {
        let line = self.shared.line();
        line.busy == 0 && line.work.is_empty()
    }

    /// If no thread can be had, it waits for one.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (mut work, result) = package(work);
        while let Err(refused) = self.shared.start(work) {
            work = refused;
            self.shortages.pause(Some(Lack::Threads)).await;
        }
        result.await
    }

    /// As [`blocking`](Self::blocking), but it goes on whether or not anyone waits.
    pub fn apart<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let workers = self.clone();
        spawn_local(async move { workers.blocking(work).await })
    }

    /// For work that is long, but waits for nothing. If no thread can be had, this one does it.
    pub async fn computing<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (work, result) = package(work);
        if let Err(refused) = self.shared.start(work) {
            self.shortages.note(Lack::Threads);
            refused();
        }
        result.await
    }
}

fn package<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> (Work, impl Future<Output = T>) {
    let (tell, told) = oneshot::channel();
    let result = async { told.await.expect("a panic ends the process") };
    (Box::new(move || drop(tell.send(work()))), result)
}

impl Shared {
    fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock().expect("a panic ends the process")
    }

    fn start(self: &Arc<Self>, work: Work) -> Result<(), Work> {
        let mut line = self.line();
        if line.idle == line.work.len() {
            let (shared, thread) =
                (self.clone(), std::thread::Builder::new().name("blocking".into()));
            if thread.spawn(move || shared.serve()).is_err() {
                return Err(work);
            }
            line.idle += 1;
        }
        line.work.push_back(work);
        drop(line);
        self.arrived.notify_one();
        Ok(())
    }

    fn serve(&self) {
        let mut line = self.line();
        loop {
            let waited =
                self.arrived.wait_timeout_while(line, IDLE_TIME, |own| own.work.is_empty());
            line = waited.expect("a panic ends the process").0;
            line.idle -= 1;
            let Some(work) = line.work.pop_front() else { return };
            line.busy += 1;
            drop(line);
            work();
            line = self.line();
            line.busy -= 1;
            line.idle += 1;
        }
    }
}
