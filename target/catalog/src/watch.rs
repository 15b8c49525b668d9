//! Notices stores that are no longer what is served, and so is the one place where a namespace
//! changes its state. Each failure domain has a task of its own.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use backend::{Problem, Reading, Store};
use config::printable;
use controller::StoreId;
use slog::{error, info, warn};

use crate::book::{Domain, Entry, Failed, Opening, State};
use crate::common::{Common, PART, renamed};
use crate::finding::Loss;
use crate::membership::standing::standing_by;
use crate::opening::Open;
use crate::recording::Recorder;
use crate::room::{self, Claim, LEAST_FREE_BYTES};
use crate::rounds::Rounds;
use crate::wanted::{Wanted, flush_cure};
use crate::workers::Crew;
use crate::world::World;

/// For changes that raise no event, such as those made by another client of a file server.
const PERIOD: Duration = Duration::from_secs(1);
/// Every write of a host raises an event too, so these are heeded no more often than this.
const PAUSE: Duration = Duration::from_millis(50);
/// A quota or a thin pool shows in no count of free bytes, so a refusal stands for this long.
const FULL_FOR: Duration = Duration::from_secs(60);

/// A store's inspection, and whether its next change raises an event.
type Look = (StoreId, Result<Reading, Problem>, bool);

pub struct Watcher<W> {
    common: Rc<Common<W>>,
    recorder: Rc<Recorder<W>>,
    rounds: RefCell<Rounds>,
    makes_rounds: Cell<bool>,
}

impl<W: World> Watcher<W> {
    pub fn new(common: &Rc<Common<W>>, recorder: &Rc<Recorder<W>>) -> Rc<Self> {
        let (rounds, makes_rounds) = Default::default();
        Rc::new(Self { common: common.clone(), recorder: recorder.clone(), rounds, makes_rounds })
    }

    /// It takes effect at the next `publish`.
    pub fn set_state(self: &Rc<Self>, wanted: Wanted, state: State) {
        let before = self.common.book.borrow_mut().entries.remove(&wanted.uuid());
        let id = |open: &Open| open.store.id;
        let old_id = before.as_ref().and_then(Entry::open).map(id);
        let entry = Entry { wanted, state };
        if old_id != entry.open().map(id) {
            old_id.inspect(|&id| self.unwatch(id));
            entry.open().inspect(|open| self.begin_serving(&entry.wanted, open));
        }
        let old_problem = before.as_ref().and_then(Entry::failed).map(|failed| &failed.problem);
        let is_news =
            |new: &&Failed| old_problem != Some(&new.problem) && new.problem != standing_by();
        if let Some(failed) = entry.failed().filter(is_news) {
            let reason = entry.wanted.diagnostic(&failed.problem).summary();
            error!(self.common.log_for(&entry.wanted.title), "namespace has failed, and will be tried again";
                "reason" => reason, "cure" => printable(&failed.problem.cure));
        }
        let (mut book, uuid) = (self.common.book.borrow_mut(), entry.wanted.uuid());
        match entry.wanted.pooled && entry.failed().is_some() {
            true => book.unserved.insert(uuid),
            false => book.unserved.remove(&uuid),
        };
        book.entries.insert(uuid, entry);
    }

    fn begin_serving(self: &Rc<Self>, wanted: &Wanted, open: &Open) {
        let log = self.common.log_for(&wanted.title);
        let (backend, cache) = open.store.mode();
        info!(log, "serving"; "backend" => backend, "cache" => cache, "bytes" => open.bytes(),
            "block_size" => 1u32 << open.geometry.block_shift);
        open.why_buffered.iter().for_each(|why| warn!(log, "serving buffered"; "reason" => why));
        let opening = self.common.book.borrow_mut().add_opening(wanted, open);
        if self.common.book.borrow().faults.flush_failed(wanted.uuid(), opening.key.as_ref()) {
            // A failure of its own is listed for the store, but not yet for the namespace.
            opening.listed.set(!open.store.flush_failed());
            open.store.set_recorded_flush_failure(true);
            error!(log, "a flush failed earlier, so flushes keep failing"; "cure" => printable(&flush_cure(&wanted.title)));
        }
        if open.found.is_some() {
            self.watch(open.store.id, &opening.domain);
        }
    }

    pub fn suspect(&self, id: StoreId, urgent: bool) {
        if let Some(opening) = self.common.book.borrow().openings.get(&id) {
            opening.domain.suspects.borrow_mut().insert(id);
            opening.domain.wake.notify_one();
            if urgent {
                opening.domain.urgent.notify_one();
            }
        }
    }

    pub fn suspect_all(&self) {
        self.common.book.borrow().openings.keys().for_each(|&id| self.suspect(id, true));
    }

    /// Looks at a store now, for a command that waits. If it is lost, the engine and the state
    /// folder know before this returns. Callers that come together share one look.
    pub async fn inspect(self: &Rc<Self>, id: StoreId, errno: Option<i32>) {
        let Some(opening) = self.common.book.borrow().openings.get(&id).cloned() else { return };
        let wanted = opening.inspections.get() + 1;
        opening.errno.set(opening.errno.get().or(errno));
        let mut inspected = opening.inspected.lock().await;
        if *inspected < wanted {
            let number = opening.inspections.get() + 1;
            opening.inspections.set(number);
            self.look_at(&opening.domain, [id], opening.errno.take()).await;
            if self.common.book.borrow().served_by(id).is_none() {
                self.recorder.faults_stored().await;
            }
            *inspected = number;
        }
    }

    fn watch(self: &Rc<Self>, id: StoreId, domain: &Rc<Domain>) {
        domain.members.borrow_mut().insert(id);
        self.suspect(id, true);
        if !domain.watched.replace(true) {
            self.common.world.spawn(self.clone().watch_domain(domain.clone()));
        }
        if !self.makes_rounds.replace(true) {
            self.common.world.spawn(self.clone().make_rounds());
        }
    }

    pub fn unwatch(&self, id: StoreId) {
        let mut book = self.common.book.borrow_mut();
        book.closing.insert(id);
        if let Some(opening) = book.openings.get(&id) {
            opening.domain.members.borrow_mut().remove(&id);
            opening.domain.wake.notify_one();
        }
        self.rounds.borrow_mut().remove(id);
    }

    async fn make_rounds(self: Rc<Self>) {
        loop {
            self.common.world.sleep(PERIOD).await;
            let due = self.rounds.borrow_mut().next(&self.common.book.borrow().domains);
            due.into_iter().for_each(|id| self.suspect(id, false));
        }
    }

    async fn watch_domain(self: Rc<Self>, domain: Rc<Domain>) {
        while !domain.members.borrow().is_empty() {
            let (start, suspects) = (self.common.world.now(), domain.suspects.take());
            if suspects.is_empty() {
                domain.wake.notified().await;
                continue;
            }
            let looks = self.look(&domain, suspects, None, |now| domain.asked.set(now)).await;
            self.take_looks(&domain, looks, None).await;
            // However many events come, looking takes no more than a part of one processor.
            let taken = (self.common.world.now() - start).min(PERIOD / 4);
            self.common.world.sleep(taken).await;
            self.common.within(PAUSE.max(3 * taken), domain.urgent.notified()).await;
        }
        domain.watched.set(false);
    }

    pub async fn look_at(
        self: &Rc<Self>,
        domain: &Domain,
        ids: impl IntoIterator<Item = StoreId>,
        errno: Option<i32>,
    ) {
        let looks = self.look(domain, ids, errno, |_| ()).await;
        self.take_looks(domain, looks, errno).await;
    }

    /// `asking` hears when each question is put, and when the last is answered.
    async fn look(
        &self,
        domain: &Domain,
        ids: impl IntoIterator<Item = StoreId>,
        errno: Option<i32>,
        asking: impl Fn(Option<Duration>),
    ) -> Vec<Look> {
        let store = |id| self.common.book.borrow().openings.get(&id)?.store();
        let (mut stores, mut looks) = (ids.into_iter().filter_map(store), Vec::new());
        loop {
            let part: Vec<_> = stores.by_ref().take(PART).collect();
            asking((!part.is_empty()).then(|| self.common.world.now()));
            if part.is_empty() {
                return looks;
            }
            let machine = self.common.folder.machine.clone();
            let inspect = move |own: Arc<Store>| {
                (own.id, machine.inspect(&own, errno), machine.raises_events(&own))
            };
            let inspect_all = move || part.into_iter().map(inspect).collect::<Vec<_>>();
            looks.extend(
                self.common.workers.run(Crew::Inspections(domain.number), inspect_all).await,
            );
        }
    }

    async fn take_looks(self: &Rc<Self>, domain: &Domain, looks: Vec<Look>, errno: Option<i32>) {
        let (mut lost, mut grown, mut concerns_all) = (false, false, false);
        for (id, result, raises_events) in looks {
            match result {
                Ok(reading) => {
                    grown |= self.follow_growth(id, reading.bytes);
                    concerns_all |= self.take_reading(id, reading, errno, raises_events);
                }
                Err(problem) => lost |= self.lose(id, problem),
            }
        }
        // The death of a file system raises no event, and nor does the end of its room.
        if lost || concerns_all {
            domain.suspects.borrow_mut().extend(&*domain.members.borrow());
            domain.wake.notify_one();
        }
        if lost {
            // Hosts hear of it next, and a crash after that must not forget it.
            self.recorder.update_note().await;
        }
        if lost || grown {
            drop(self.common.world.publish());
        }
    }

    /// Returns whether hosts are to be told of a new size. A volume's is the API's to change.
    fn follow_growth(&self, id: StoreId, bytes: u64) -> bool {
        let mut book = self.common.book.borrow_mut();
        let uuid = book.served_by(id).filter(|(wanted, open)| {
            let blocks = bytes >> open.geometry.block_shift;
            blocks > open.geometry.blocks && open.abilities().tells_of_growth && !wanted.pooled
        });
        let entry =
            uuid.map(|(wanted, _)| wanted.uuid()).and_then(|own| book.entries.get_mut(&own));
        let Some(Entry { wanted, state: State::Serving(open) }) = entry else { return false };
        open.resize(bytes);
        info!(self.common.log_for(&wanted.title), "the store has grown"; "bytes" => open.bytes());
        true
    }

    fn lose(self: &Rc<Self>, id: StoreId, found: Problem) -> bool {
        let served = self.common.book.borrow().served_by(id).map(|(a, b)| (a.clone(), b.clone()));
        let Some((wanted, open)) = served else { return false };
        let (problem, loss) = Loss::of(&wanted, open.key(), found);
        self.recorder.add_loss(&wanted, loss);
        let expectation = open.expectation();
        let failed = Failed { problem, expectation, geometry: Some(open.geometry), retrying: None };
        self.set_state(wanted, State::Failed(failed));
        true
    }

    /// Returns whether its file system has just filled up, or has room again.
    fn take_reading(
        &self,
        id: StoreId,
        reading: Reading,
        errno: Option<i32>,
        raises_events: bool,
    ) -> bool {
        let book = self.common.book.borrow();
        let Some((wanted, open)) = book.served_by(id) else { return false };
        let (opening, Some(spec)) = (&book.openings[&id], wanted.spec()) else { return false };
        let log = || self.common.log_for(&wanted.title);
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
        let mut rounds = self.rounds.borrow_mut();
        rounds.set_heard(&open.store, raises_events && reading.renamed_to.is_none());
        opening.refused.get().inspect(|_| rounds.repeat(id));
        drop((book, rounds));
        reading.room.inspect(|room| self.common.world.set_allocated(id, room.allocated_bytes));
        let is_short = |own: &Reading| own.room.map(|room| room.free_bytes < LEAST_FREE_BYTES);
        is_short(&before) != is_short(&reading)
    }

    /// Returns whether a write has failed for want of room, and none had lately.
    fn note_refusal(&self, opening: &Opening, reading: &Reading, errno: Option<i32>) -> bool {
        let (now, free) = (self.common.world.now(), reading.room.map_or(0, |room| room.free_bytes));
        let before = opening.refused.get();
        let refused = matches!(errno, Some(libc::ENOSPC | libc::EDQUOT));
        let stands = |&(when, then): &(Duration, u64)| {
            now < when + FULL_FOR && free < then.saturating_add(LEAST_FREE_BYTES)
        };
        opening.refused.set(if refused { Some((now, free)) } else { before.filter(stands) });
        refused && before.is_none()
    }
}
