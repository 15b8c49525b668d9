//! Gives effect to orders that have been carried out: in the state folder, and then in the book.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use backend::{Problem, ProblemKind};
use slog::warn;
use uuid::Uuid;

use crate::book::{Entry, Failed, State};
use crate::common::Common;
use crate::finding::{Expectation, Finding, Succession};
use crate::opening::{Open, Order, Step};
use crate::patience::Patience;
use crate::recording::Recorder;
use crate::state::{Folder, Identities, Record};
use crate::watch::Watcher;
use crate::workers::Crew;
use crate::world::World;
use crate::writes::{Outcome, Writes};

/// Enough to record thousands of namespaces.
const RECORDING_TIME: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(250);

pub struct Registrar<W> {
    common: Rc<Common<W>>,
    recorder: Rc<Recorder<W>>,
    watcher: Rc<Watcher<W>>,
    /// When a reload or a `confirm` began writes that have yet to end.
    recording_since: Cell<Option<Duration>>,
}

impl<W: World> Registrar<W> {
    pub fn new(
        common: &Rc<Common<W>>,
        recorder: &Rc<Recorder<W>>,
        watcher: &Rc<Watcher<W>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            common: common.clone(),
            recorder: recorder.clone(),
            watcher: watcher.clone(),
            recording_since: Cell::default(),
        })
    }

    /// Brings the state folder up to a batch. If that fails, the batch is to be undone.
    pub async fn record(
        self: &Rc<Self>,
        orders: &[Order],
        patience: Patience,
    ) -> Result<(), Problem> {
        let outcomes = orders.iter().filter_map(Outcome::of);
        let list = |folder: &Folder, part| vec![Writes::list(folder, part)];
        let parts = self.common.read_in_parts(outcomes, patience, list).await?;
        let writes = parts.into_iter().fold(Writes::default(), Writes::and);
        if writes.files.is_empty() && orders.iter().all(|own| own.finding.succession.is_none()) {
            return Ok(());
        }
        if patience.folder.is_none() {
            return self.write(orders, writes).await;
        }
        // Writes cannot be called back, so none begins in a folder that is frozen already.
        self.common.ask_folder(Crew::StateWrites, patience, Folder::probe).await?;
        self.recording_since.set(Some(self.common.world.now()));
        let written = self.write(orders, writes).await;
        self.recording_since.set(None);
        written
    }

    /// Ends once the state folder has stalled in the middle of a reload or a `confirm`.
    pub async fn held_up(&self) {
        let is_long_ago = |since| since + RECORDING_TIME <= self.common.world.now();
        while !self.recording_since.get().is_some_and(is_long_ago) {
            self.common.world.sleep(POLL).await;
        }
    }

    async fn write(self: &Rc<Self>, orders: &[Order], writes: Writes) -> Result<(), Problem> {
        let _writing = self.recorder.exclusively().await;
        let before = self.common.book.borrow().identities.clone();
        let (mut after, mut ended) = (None, Vec::new());
        for Finding { wanted, succession, .. } in orders.iter().map(|order| &order.finding) {
            let Some(succession) = succession else { continue };
            let after = after.get_or_insert_with(|| Identities::clone(&before));
            after.set(wanted.configured, wanted.uuid(), None);
            if let &Succession::Renewal(old) = succession {
                ended.push(old);
            }
        }
        let stale: Vec<_> =
            ended.iter().flat_map(|&own| self.common.folder.files_of(own)).collect();
        let written = self.common.in_folder(Crew::StateWrites, move |folder| {
            store(folder, &stale, &writes, &before, after.as_ref()).map(|()| after)
        });
        let after = written.await.map_err(|error| {
            let cause = format!("cannot record the namespaces in the state folder: {error}");
            Problem::new(ProblemKind::Missing, cause, "check its space and permissions")
        })?;
        after.into_iter().for_each(|own| self.common.book.borrow_mut().identities = own.into());
        ended.into_iter().for_each(|uuid| self.end_namespace(uuid));
        Ok(())
    }

    fn end_namespace(self: &Rc<Self>, uuid: Uuid) {
        for opening in self.common.book.borrow().openings.values() {
            opening.uuid.set(opening.uuid.get().filter(|&own| own != uuid));
        }
        self.recorder.change_faults(|faults| faults.release(uuid));
    }

    /// Sets a namespace's state by an order that has been carried out.
    pub fn conclude(self: &Rc<Self>, Order { finding, step, .. }: Order) {
        if let Step::Opened(open, _) = &step {
            self.tell_of_stand_in(&finding, open);
        }
        let awaited = finding.expectation();
        let Finding { wanted, record, loss, .. } = finding;
        self.recorder.add_loss(&wanted, loss);
        let book = self.common.book.borrow();
        let entry = book.entries.get(&wanted.uuid());
        let fail = |problem| {
            let before = entry.and_then(Entry::failed);
            let served = entry.and_then(Entry::open).map(Open::expectation);
            let expectation = before.map(|old| old.expectation.clone()).or(served);
            let geometry =
                before.and_then(|old| old.geometry).or(record.as_ref().map(Record::geometry));
            let expectation = match expectation {
                None | Some(Expectation::Nothing) => awaited.clone(),
                Some(own) => own,
            };
            State::Failed(Failed { problem, expectation, geometry, retrying: None })
        };
        let state = match (step, entry.map(|entry| &entry.state)) {
            (Step::Opened(open, _), _) => State::Serving(*open),
            (Step::Keep(mut open), Some(State::Serving(now))) => {
                open.reservations = now.reservations.clone();
                if open.abilities().tells_of_growth {
                    open.resize(now.bytes());
                }
                State::Serving(*open)
            }
            // It was lost while the change was being prepared.
            (Step::Keep(_), Some(State::Failed(now))) => fail(now.problem.clone()),
            (Step::Leave(problem), _) => fail(problem),
            (Step::Keep(_), None) | (Step::Open(_), _) => unreachable!("the order was carried out"),
        };
        drop(book);
        self.watcher.set_state(wanted, state);
    }

    /// Hosts cannot tell that a store is not the one that they wrote to, so the log must.
    fn tell_of_stand_in(&self, finding: &Finding, open: &Open) {
        let Some((record, found)) = finding.record.as_ref().zip(open.found.as_ref()) else {
            return;
        };
        let log = self.common.log_for(&finding.wanted.title);
        if finding.absent {
            warn!(log, "made an empty store in the place of the one that vanished");
        } else if record.is_copied_to(found.details.inode) {
            warn!(log, "serving another file than before, as after a restore");
        }
    }
}

/// `stale` are the files of namespaces that have ended.
fn store(
    folder: &Folder,
    stale: &[PathBuf],
    writes: &Writes,
    before: &Identities,
    after: Option<&Identities>,
) -> io::Result<()> {
    // The identities go last: until then, a second try comes to the same end. For that they must
    // hold each removal, which a failure may have left only in memory.
    let is_stored = || before.is_stored_in(folder);
    let ready = if stale.is_empty() || is_stored() { Ok(()) } else { before.store(folder) };
    let written = (ready.and_then(|()| folder.remove(stale)))
        .and_then(|()| folder.replace(&writes.files))
        .and_then(|()| after.iter().try_for_each(|own| own.store(folder)));
    written.inspect_err(|_| {
        let _ = folder.remove(&writes.new_records);
        // Otherwise those files may be all that is left of their namespaces.
        if is_stored() {
            let _ = folder.remove(&writes.restored);
        }
    })
}
