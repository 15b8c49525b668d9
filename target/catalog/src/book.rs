//! What the catalog holds in memory.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use backend::Store;
use backend::{Problem, Reading};
use config::{Diagnostic, Skipped};
use controller::{Geometry, StoreId};
use tokio::sync::{Mutex, Notify, Semaphore};
use uuid::Uuid;

use crate::finding::Expectation;
use crate::opening::Open;
use crate::state::{Faults, Identities, StoreKey};
use crate::syncs::{Syncs, Wait};
use crate::wanted::Wanted;
use crate::workers::ANSWER_TIME;
use crate::world::Found;

/// Threads that one store may take, so that a stalled one cannot take all.
const JOBS_PER_STORE: usize = 2;

#[derive(Default)]
pub struct Book {
    pub entries: BTreeMap<Uuid, Entry>,
    pub openings: BTreeMap<StoreId, Rc<Opening>>,
    /// Those of them that serve no namespace.
    pub closing: BTreeSet<StoreId>,
    /// The volumes that should be served, and are not.
    pub unserved: BTreeSet<Uuid>,
    pub domains: BTreeMap<u64, Rc<Domain>>,
    pub syncs: Syncs,
    /// Shared with the workers that read them, and copied only to be changed meanwhile.
    pub faults: Arc<Faults>,
    pub identities: Arc<Identities>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<Diagnostic>,
    pub stopping: bool,
    last_id: u64,
}

/// A namespace of the configuration.
pub struct Entry {
    pub wanted: Wanted,
    pub state: State,
}

pub enum State {
    Serving(Open),
    Failed(Failed),
}

pub struct Failed {
    pub problem: Problem,
    pub expectation: Expectation,
    /// What hosts last knew of it.
    pub geometry: Option<Geometry>,
    /// The opening that a retry is making.
    pub retrying: Option<StoreId>,
}

/// What must be known of an open store until its last command has ended.
pub struct Opening {
    /// `None` once its namespace has been given to another store.
    pub uuid: Cell<Option<Uuid>>,
    pub title: String,
    /// The seat in the group that it needs, and the size that the group knows of.
    pub seat: Option<Uuid>,
    pub noted_bytes: Cell<u64>,
    /// Let go before it closes, since dropping the last reference may block.
    store: RefCell<Option<Arc<Store>>>,
    pub found: Option<Found>,
    pub key: Option<StoreKey>,
    writable: bool,
    /// Its failed flush is in the list of faults.
    pub listed: Cell<bool>,
    pub syncing: Cell<Wait>,
    pub shared: bool,
    pub domain: Rc<Domain>,
    pub jobs: Arc<Semaphore>,
    /// How many of its users have given it back.
    pub retired: Cell<usize>,
    pub reading: RefCell<Reading>,
    /// When a write last failed for want of room, and the bytes that were free.
    pub refused: Cell<Option<(Duration, u64)>>,
    pub full: Cell<bool>,
    /// Inspections that have begun, and the number of the last that has ended.
    pub inspections: Cell<u64>,
    pub inspected: Mutex<u64>,
    /// For the next inspection.
    pub errno: Cell<Option<i32>>,
    /// Held while it is anchored, so that a late anchor cannot follow a newer one.
    pub anchoring: Mutex<()>,
}

/// Stores that stall together.
#[derive(Default)]
pub struct Domain {
    /// A file system's or a disk's device number.
    pub number: u64,
    /// Those that are being served.
    pub members: RefCell<BTreeSet<StoreId>>,
    /// The number of the last of them to have its turn in a round.
    pub last_in_turn: Cell<u64>,
    pub suspects: RefCell<BTreeSet<StoreId>>,
    pub wake: Notify,
    /// Also ends the pause between two inspections.
    pub urgent: Notify,
    pub watched: Cell<bool>,
    /// When its watcher put a question that is still out.
    pub asked: Cell<Option<Duration>>,
}

impl Domain {
    pub fn is_stalled(&self, now: Duration) -> bool {
        self.asked.get().is_some_and(|asked| asked + ANSWER_TIME <= now)
    }
}

/// A namespace, as the operator sees it.
#[derive(Default)]
#[non_exhaustive]
pub struct View {
    pub open: Option<Open>,
    /// Why it is not served.
    pub problem: Option<Problem>,
    /// What it had when it was last served.
    pub last_geometry: Option<Geometry>,
    pub reading: Reading,
    /// Set while writes fail for want of room.
    pub full: Option<Diagnostic>,
    pub warning: Option<Diagnostic>,
    /// Its file system or disk does not answer the catalog.
    pub stalled: bool,
    /// The targets of a group serve it in turn.
    pub grouped: bool,
}

impl Entry {
    pub fn open(&self) -> Option<&Open> {
        match &self.state {
            State::Serving(open) => Some(open),
            State::Failed(_) => None,
        }
    }

    pub fn failed(&self) -> Option<&Failed> {
        match &self.state {
            State::Serving(_) => None,
            State::Failed(failed) => Some(failed),
        }
    }
}

impl Book {
    pub fn next_id(&mut self) -> StoreId {
        self.last_id += 1;
        StoreId(self.last_id)
    }

    /// The namespace that this opening still serves.
    pub fn served_by(&self, id: StoreId) -> Option<(&Wanted, &Open)> {
        let entry = self.entries.get(&self.openings.get(&id)?.uuid.get()?)?;
        Some((&entry.wanted, entry.open().filter(|open| open.store.id == id)?))
    }

    /// Those that serve no namespace, and are not closed yet.
    pub fn closing(&self) -> impl Iterator<Item = &Rc<Opening>> {
        self.closing.iter().filter_map(|id| self.openings.get(id))
    }

    pub fn remove_opening(&mut self, id: StoreId) {
        self.openings.remove(&id);
        self.closing.remove(&id);
    }

    pub fn add_opening(&mut self, wanted: &Wanted, open: &Open) -> Rc<Opening> {
        let number = open.domain();
        if !self.domains.contains_key(&number) && self.domains.len().is_power_of_two() {
            // The book's own reference is the last one to a domain that has nothing open.
            self.domains.retain(|_, domain| Rc::strong_count(domain) > 1);
        }
        let new = || Rc::new(Domain { number, ..Domain::default() });
        let domain = self.domains.entry(number).or_insert_with(new);
        let mut reading = Reading::default();
        (reading.bytes, reading.room) =
            (open.bytes(), open.found.as_ref().and_then(|f| f.details.room));
        let opening = Rc::new(Opening {
            uuid: Some(wanted.uuid()).into(),
            title: wanted.title.clone(),
            seat: wanted.options.grouped.then(|| wanted.uuid()),
            noted_bytes: open.bytes().into(),
            found: open.found.clone(),
            key: open.key(),
            writable: open.writable && open.found.is_some(),
            listed: false.into(),
            syncing: Cell::default(),
            store: Some(open.store.clone()).into(),
            shared: wanted.namespace.shared,
            domain: domain.clone(),
            jobs: Arc::new(Semaphore::new(JOBS_PER_STORE)),
            retired: 0.into(),
            reading: reading.into(),
            refused: None.into(),
            full: false.into(),
            inspections: 0.into(),
            inspected: 0.into(),
            errno: None.into(),
            anchoring: Mutex::default(),
        });
        self.openings.insert(open.store.id, opening.clone());
        self.syncs.follow(&open.store);
        opening
    }
}

impl Opening {
    pub fn store(&self) -> Option<Arc<Store>> {
        self.store.borrow().clone()
    }

    /// Whether a flush has failed that the list of faults lacks, and should have.
    pub fn has_unlisted_failure(&self) -> bool {
        let counts = |own: &Arc<Store>| own.flush_failed() && !(self.shared && own.is_broken());
        !self.listed.get() && self.store.borrow().as_ref().is_some_and(counts)
    }

    pub fn close(&self) {
        self.store.take();
    }

    /// Its store, if that may hold writes that only a flush from here would make durable.
    pub fn to_flush(&self) -> Option<Arc<Store>> {
        // Flushing a disk that has gone fails, and should count only if something was at stake.
        let at_stake = |own: &Store| !own.is_broken() || own.has_unflushed_writes() && !self.shared;
        self.store().filter(|own| self.writable && at_stake(own))
    }
}
