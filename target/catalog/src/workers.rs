//! Bounds the threads of each failure domain, and how long anyone waits for them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use controller::StoreId;
use futures_lite::future::or;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::world::World;

/// What has not answered after this long counts as stalled.
pub const ANSWER_TIME: Duration = Duration::from_secs(3);

/// Threads that stall together. The number is a file system's or a disk's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Crew {
    /// For work that waits for nothing.
    Computing,
    Configuration,
    /// Apart from the writes, since a frozen folder can still be read.
    StateReads,
    StateWrites,
    Note,
    /// What owners leave for each other in the group's object.
    Group,
    /// Apart from the openings, since paths to other domains lead through this one.
    Lookups(u64),
    Openings(u64),
    Inspections(u64),
    /// Flushes, and whatever else takes as long as its data is large.
    Jobs(u64),
}

impl Crew {
    fn size(self) -> usize {
        match self {
            Self::Note => 1,
            Self::Computing | Self::Configuration | Self::StateReads | Self::Lookups(_) => 4,
            Self::Openings(_) => 8,
            Self::StateWrites | Self::Group | Self::Inspections(_) => 16,
            // More would only queue up in its disks.
            Self::Jobs(_) => 64,
        }
    }
}

/// While a question about one is overdue, no other is put: it would only take another thread.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Path(PathBuf),
    Store(StoreId),
}

pub struct Question {
    pub crew: Crew,
    pub subject: Option<Subject>,
    /// `None` waits for as long as it takes.
    pub patience: Option<Duration>,
}

struct Places {
    free: Arc<Semaphore>,
    last_taken: Cell<Duration>,
}

/// With when it was put, and a number of its own.
type Put = (Subject, Duration, u64);

/// A question that is out until this is dropped.
pub struct Outstanding(Rc<RefCell<BTreeSet<Put>>>, Put);

impl Drop for Outstanding {
    fn drop(&mut self) {
        self.0.borrow_mut().remove(&self.1);
    }
}

pub struct Workers<W> {
    world: Rc<W>,
    crews: RefCell<BTreeMap<Crew, Rc<Places>>>,
    outstanding: Rc<RefCell<BTreeSet<Put>>>,
    last_number: Cell<u64>,
}

/// `None` if it takes too long. Work that must go on meanwhile needs a task of its own.
pub async fn within<T>(
    world: &impl World,
    time: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    let late = async {
        world.sleep(time).await;
        None
    };
    or(async { Some(work.await) }, late).await
}

impl<W: World> Workers<W> {
    pub fn new(world: Rc<W>) -> Self {
        let (crews, outstanding, last_number) = Default::default();
        Self { world, crews, outstanding, last_number }
    }

    /// Waits for as long as it takes.
    pub async fn run<T: Send + 'static>(
        &self,
        crew: Crew,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let place = self.take(&self.places(crew)).await;
        self.world.blocking(move || (work(), place).0).await
    }

    /// For work whose result may be dropped. `None` if there was no answer in time.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: Question,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.ask_or_undo(question, work, async |_| ()).await
    }

    /// An answer that comes too late goes to `undo`, and its subject is overdue until that ends.
    pub async fn ask_or_undo<T: Send + 'static>(
        &self,
        Question { crew, subject, patience }: Question,
        work: impl FnOnce() -> T + Send + 'static,
        undo: impl AsyncFnOnce(T) + 'static,
    ) -> Option<T> {
        if subject.as_ref().is_some_and(|subject| self.is_overdue(subject)) {
            return None;
        }
        let Some(patience) = patience else {
            let _outstanding = subject.map(|subject| self.put(subject));
            return Some(self.run(crew, work).await);
        };
        let place = self.take_unless_stuck(crew, patience).await?;
        let outstanding = subject.map(|subject| self.put(subject));
        let (world, (tell, told)) = (self.world.clone(), oneshot::channel());
        self.world.spawn(async move {
            if let Err(late) = tell.send(world.blocking(move || (work(), place).0).await) {
                undo(late).await;
            }
            drop(outstanding);
        });
        within(&*self.world, patience, told).await?.ok()
    }

    pub fn put(&self, subject: Subject) -> Outstanding {
        let put = (subject, self.world.now(), self.last_number.replace(self.last_number.get() + 1));
        self.outstanding.borrow_mut().insert(put.clone());
        Outstanding(self.outstanding.clone(), put)
    }

    pub fn is_overdue(&self, subject: &Subject) -> bool {
        let outstanding = self.outstanding.borrow();
        let oldest = outstanding.range((subject.clone(), Duration::ZERO, 0)..).next();
        oldest.is_some_and(|(own, put, _)| own == subject && *put + ANSWER_TIME <= self.world.now())
    }

    fn places(&self, crew: Crew) -> Rc<Places> {
        let new =
            || Places { free: Semaphore::new(crew.size()).into(), last_taken: <_>::default() };
        self.crews.borrow_mut().entry(crew).or_insert_with(|| new().into()).clone()
    }

    async fn take(&self, places: &Places) -> OwnedSemaphorePermit {
        let place = places.free.clone().acquire_owned().await.expect("it is never closed");
        places.last_taken.set(self.world.now());
        place
    }

    /// A long line is no stall, so patience counts from when the line last moved.
    async fn take_unless_stuck(
        &self,
        crew: Crew,
        patience: Duration,
    ) -> Option<OwnedSemaphorePermit> {
        /// For a place that has been freed to reach the first in line.
        const HAND_OVER: Duration = Duration::from_millis(100);
        let places = self.places(crew);
        let mut taking = pin!(self.take(&places));
        loop {
            let moved = places.last_taken.get();
            let left = (moved + patience).saturating_sub(self.world.now()).max(HAND_OVER);
            let place = within(&*self.world, left, &mut taking).await;
            if place.is_some() || places.last_taken.get() == moved {
                return place;
            }
        }
    }
}
