//! What all the parts of a run share: true time, chance, the cluster and the oracle.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use super::cluster::Cluster;
use super::executor::Executor;
use super::oracle::Oracle;
use super::tally::Tally;

pub struct World {
    pub executor: Executor,
    pub cluster: RefCell<Cluster>,
    pub oracle: RefCell<Oracle>,
    pub tally: RefCell<Tally>,
    /// Clocks differ by more than a lease allows for, so only fencing protects.
    pub has_wild_clocks: bool,
    rng: RefCell<fastrand::Rng>,
    last_number: Cell<u64>,
    last_arrival: Cell<Duration>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (executor, cluster, oracle, tally, last_number, last_arrival) = Default::default();
        let has_wild_clocks = rng.u8(..5) == 0;
        let rng = rng.into();
        Self { executor, cluster, oracle, tally, has_wild_clocks, rng, last_number, last_arrival }
    }

    pub fn now(&self) -> Duration {
        self.executor.now()
    }

    /// Greater than any before it.
    pub fn number(&self) -> u64 {
        self.last_number.set(self.last_number.get() + 1);
        self.last_number.get()
    }

    pub fn below(&self, bound: usize) -> usize {
        self.rng.borrow_mut().u64(..bound as u64) as usize
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn milliseconds(&self, range: Range<u64>) -> Duration {
        Duration::from_micros(self.rng.borrow_mut().u64(range.start * 1000..range.end * 1000))
    }

    pub async fn pause(&self, milliseconds: Range<u64>) {
        self.executor.sleep(self.milliseconds(milliseconds)).await;
    }

    /// A pause that is a fault, and may outlast its cause.
    pub async fn delay(&self, longest_milliseconds: u64) {
        let time = self.milliseconds(0..longest_milliseconds);
        self.last_arrival.set(self.last_arrival.get().max(self.now() + time));
        self.executor.sleep(time).await;
    }

    pub fn has_delays(&self) -> bool {
        self.now() < self.last_arrival.get()
    }

    pub async fn until(&self, is_so: impl Fn() -> bool) {
        while !is_so() {
            self.pause(5..15).await;
        }
    }

    pub fn count(&self, event: &'static str) {
        trace!("{:.3?} {event}", self.now());
        *self.tally.borrow_mut().events.entry(event).or_default() += 1;
    }
}
