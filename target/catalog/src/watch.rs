//! Notices stores that are no longer what is served. Each failure domain has a task of its own.

use std::rc::Rc;
use std::time::Duration;

use backend::{Problem, ProblemKind, Reading};
use config::printable;
use controller::StoreId;
use futures_lite::future::or;
use slog::{error, info, warn};

use crate::book::{Domain, Failed, Opening, State};
use crate::catalog::{Catalog, renamed};
use crate::finding::Expectation;
use crate::room::{self, Claim, LEAST_FREE_BYTES};
use crate::world::World;

/// For changes that raise no event, such as those made by another client of a file server.
const PERIOD: Duration = Duration::from_secs(1);
/// Every write of a host raises an event too, so these are heeded no more often than this.
const PAUSE: Duration = Duration::from_millis(50);
/// A quota or a thin pool shows in no count of free bytes, so a refusal stands for this long.
const FULL_FOR: Duration = Duration::from_secs(60);

impl<W: World> Catalog<W> {
    /// The store's contents may have changed or, if `urgent`, its name.
    pub fn suspect(&self, id: StoreId, urgent: bool) {
        if let Some(opening) = self.book.borrow().openings.get(&id) {
            opening.domain.suspects.borrow_mut().insert(id);
            opening.domain.wake.notify_one();
            if urgent {
                opening.domain.urgent.notify_one();
            }
        }
    }

    /// The mount table has changed, or events were dropped.
    pub fn suspect_all(&self) {
        self.book.borrow().openings.keys().for_each(|&id| self.suspect(id, true));
    }

    /// Looks at a store now, for a command that waits. If it is lost, the engine and the state
    /// folder know before this returns. Callers that come together share one look.
    pub async fn inspect(self: &Rc<Self>, id: StoreId, errno: Option<i32>) {
        let Some(opening) = self.book.borrow().openings.get(&id).cloned() else { return };
        let wanted = opening.inspections.get() + 1;
        opening.errno.set(opening.errno.get().or(errno));
        let mut inspected = opening.inspected.lock().await;
        if *inspected < wanted {
            let number = opening.inspections.get() + 1;
            opening.inspections.set(number);
            self.look_at([id], opening.errno.take()).await;
            if self.book.borrow().served_by(id).is_none() {
                self.faults_stored().await;
            }
            *inspected = number;
        }
    }

    pub(crate) fn watch(self: &Rc<Self>, id: StoreId, domain: &Rc<Domain>) {
        domain.members.borrow_mut().insert(id);
        self.suspect(id, true);
        if !domain.watched.replace(true) {
            self.world.spawn(self.clone().watch_domain(domain.clone()));
        }
    }

    pub(crate) fn unwatch(&self, id: StoreId) {
        if let Some(opening) = self.book.borrow().openings.get(&id) {
            opening.domain.members.borrow_mut().remove(&id);
        }
    }

    async fn watch_domain(self: Rc<Self>, domain: Rc<Domain>) {
        let mut round = self.world.now() + PERIOD;
        while !domain.members.borrow().is_empty() {
            let (start, mut suspects) = (self.world.now(), domain.suspects.take());
            if start >= round {
                (suspects, round) = (domain.members.borrow().clone(), start + PERIOD);
            }
            if self.look_at(suspects, None).await {
                self.faults_stored().await;
            }
            // However many events come, looking takes no more than a part of one processor.
            let taken = (self.world.now() - start).min(PERIOD / 4);
            self.world.sleep(taken).await;
            self.within(PAUSE.max(3 * taken), domain.urgent.notified()).await;
            or(domain.wake.notified(), self.world.sleep(round.saturating_sub(self.world.now())))
                .await;
        }
        domain.watched.set(false);
    }

    /// Returns whether any was lost.
    pub(crate) async fn look_at(
        self: &Rc<Self>,
        ids: impl IntoIterator<Item = StoreId>,
        errno: Option<i32>,
    ) -> bool {
        let store = |id| self.book.borrow().openings.get(&id)?.store();
        let stores: Vec<_> = ids.into_iter().filter_map(store).collect();
        if stores.is_empty() {
            return false;
        }
        let results = self.in_folder(move |folder| {
            let inspect = |store: &std::sync::Arc<backend::Store>| {
                (store.id, folder.machine.inspect(store, errno))
            };
            stores.iter().map(inspect).collect::<Vec<_>>()
        });
        let mut lost = false;
        for (id, result) in results.await {
            match result {
                Ok(reading) => self.take_reading(id, reading, errno),
                Err(problem) => lost |= self.lose(id, problem),
            }
        }
        if lost {
            // Hosts hear of it next, and a crash after that must not forget it.
            self.update_note().await;
            drop(self.world.publish());
        }
        lost
    }

    fn lose(self: &Rc<Self>, id: StoreId, mut problem: Problem) -> bool {
        let served = self.book.borrow().served_by(id).map(|(a, b)| (a.clone(), b.clone()));
        let Some((wanted, open)) = served else { return false };
        if problem.kind == ProblemKind::Unconfirmed {
            self.change_faults(|faults| {
                faults.add_loss(wanted.uuid(), open.key(), problem.cause.clone())
            });
            problem = wanted.needs_confirming(problem.cause);
        }
        let file = open.key().filter(|_| open.abilities().known_by_path);
        let expectation = file.map_or(Expectation::Nothing, Expectation::File);
        let failed = Failed { problem, expectation, geometry: Some(open.geometry), retrying: None };
        self.set_state(wanted, State::Failed(failed));
        true
    }

    fn take_reading(&self, id: StoreId, reading: Reading, errno: Option<i32>) {
        let book = self.book.borrow();
        let Some((wanted, open)) = book.served_by(id) else { return };
        let (opening, Some(spec)) = (&book.openings[&id], wanted.spec()) else { return };
        let log = || self.log_for(&wanted.title);
        let before = opening.reading.replace(reading.clone());
        if let Some(to) =
            reading.renamed_to.as_ref().filter(|_| reading.renamed_to != before.renamed_to)
        {
            let warning = renamed(&spec.path, to);
            warn!(log(), "a store was renamed, and is still served"; "reason" => warning.summary(), "cure" => &warning.cure);
        }
        let newly_refused = self.note_refusal(opening, &reading, errno);
        let claim = reading.room.and_then(|room| Claim::new(spec, open.bytes(), room));
        let full = opening.refused.get().is_some() || claim.is_some_and(|claim| claim.is_starved());
        let was_full = opening.full.replace(full);
        if newly_refused || full && !was_full {
            let problem = room::no_room(&spec.path);
            error!(log(), "out of space"; "reason" => problem.summary(), "cure" => printable(&problem.cure));
        } else if was_full && !full {
            info!(log(), "there is room again");
        }
        drop(book);
        reading.room.inspect(|room| self.world.set_allocated(id, room.allocated_bytes));
    }

    /// Returns whether a write has failed for want of room, and none had lately.
    fn note_refusal(&self, opening: &Opening, reading: &Reading, errno: Option<i32>) -> bool {
        let (now, free) = (self.world.now(), reading.room.map_or(0, |room| room.free_bytes));
        let before = opening.refused.get();
        let refused = matches!(errno, Some(libc::ENOSPC | libc::EDQUOT));
        let stands = |&(when, then): &(Duration, u64)| {
            now < when + FULL_FOR && free < then.saturating_add(LEAST_FREE_BYTES)
        };
        opening.refused.set(if refused { Some((now, free)) } else { before.filter(stands) });
        refused && before.is_none()
    }
}
