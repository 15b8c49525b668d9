//! Gives effect to orders that have been carried out: in the state folder, and then in the book.

use std::rc::Rc;

use backend::{Problem, ProblemKind};
use slog::warn;
use uuid::Uuid;

use crate::book::{Entry, Failed, State};
use crate::common::Common;
use crate::finding::{Expectation, Finding, Succession};
use crate::opening::{Batch, Open, Order, Step};
use crate::recording::Recorder;
use crate::state::Record;
use crate::watch::Watcher;
use crate::world::World;

pub struct Registrar<W> {
    common: Rc<Common<W>>,
    recorder: Rc<Recorder<W>>,
    watcher: Rc<Watcher<W>>,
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
        })
    }

    /// Brings the state folder up to a batch, or undoes the batch.
    pub async fn record(self: &Rc<Self>, batch: Batch) -> Result<Batch, Problem> {
        let successors = || batch.orders.iter().filter(|order| order.finding.succession.is_some());
        if batch.writes.is_empty() && successors().next().is_none() {
            return Ok(batch);
        }
        let _writing = self.recorder.exclusively().await;
        let (mut identities, mut ended) = (None, Vec::new());
        for Order { finding: Finding { wanted, succession, .. }, .. } in successors() {
            let identities =
                identities.get_or_insert_with(|| self.common.book.borrow().identities.clone());
            identities.set(wanted.configured, wanted.uuid(), None);
            if let &Some(Succession::Renewal(old)) = succession {
                ended.push(old);
            }
        }
        let (own, before) = (ended.clone(), self.common.book.borrow().identities.clone());
        let recorded = self.common.in_folder(move |folder| {
            let files: Vec<_> = own.iter().flat_map(|&uuid| folder.files_of(uuid)).collect();
            // The identities go last: until then, a second try comes to the same end. For that
            // they must hold each removal, which a failure may have left only in memory.
            let is_stored = || before.is_stored_in(folder);
            let ready = if files.is_empty() || is_stored() { Ok(()) } else { before.store(folder) };
            let written = (ready.and_then(|()| folder.remove(&files)))
                .and_then(|()| folder.replace(&batch.writes))
                .and_then(|()| identities.iter().try_for_each(|own| own.store(folder)));
            match written {
                Ok(()) => Ok((batch, identities)),
                Err(error) => {
                    let _ = folder.remove(&batch.new_records);
                    // Otherwise those files may be all that is left of their namespaces.
                    if is_stored() {
                        let _ = folder.remove(&batch.restored);
                    }
                    batch.undo();
                    Err(error)
                }
            }
        });
        let (batch, identities) = recorded.await.map_err(|error| {
            let cause = format!("cannot record the namespaces in the state folder: {error}");
            Problem::new(ProblemKind::Missing, cause, "check its space and permissions")
        })?;
        identities.into_iter().for_each(|own| self.common.book.borrow_mut().identities = own);
        ended.into_iter().for_each(|uuid| self.end_namespace(uuid));
        Ok(batch)
    }

    fn end_namespace(self: &Rc<Self>, uuid: Uuid) {
        for opening in self.common.book.borrow().openings.values() {
            opening.uuid.set(opening.uuid.get().filter(|&own| own != uuid));
        }
        self.recorder.change_faults(|faults| faults.release(uuid));
    }

    /// Sets a namespace's state by an order that has been carried out.
    pub fn conclude(self: &Rc<Self>, Order { finding, step, .. }: Order) {
        if let Step::Opened(open) = &step {
            self.tell_of_stand_in(&finding, open);
        }
        let awaited = finding.expectation();
        let Finding { wanted, record, loss, .. } = finding;
        if let Some((store, cause)) = loss {
            self.recorder.change_faults(|faults| faults.add_loss(wanted.uuid(), store, cause));
        }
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
            (Step::Opened(open), _) => State::Serving(*open),
            (Step::Keep(mut open), Some(State::Serving(now))) => {
                open.reservations = now.reservations.clone();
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
