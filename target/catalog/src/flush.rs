//! Flushes that the reactors do not make, and the memory of those that fail.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use backend::Store;
use config::printable;
use slog::error;

use crate::book::{Book, Opening};
use crate::common::Common;
use crate::recording::Recorder;
use crate::wanted::flush_cure;
use crate::watch::Watcher;
use crate::workers::Crew;
use crate::world::World;

const STOP_PATIENCE: Duration = Duration::from_secs(60);
const REVIEW_PERIOD: Duration = Duration::from_secs(1);
const LAST_LOOK_PATIENCE: Duration = Duration::from_secs(2);
/// To a store that is closing: its opening's, and that of the task that closes it.
const OWN_REFERENCES: usize = 2;
const FIRST_POLL: Duration = Duration::from_millis(1);
const LAST_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stopped {
    Flushed,
    FlushFailed,
    /// A disk did not finish its commands or its flush in time.
    Stalled,
}

pub struct Flusher<W> {
    common: Rc<Common<W>>,
    recorder: Rc<Recorder<W>>,
    watcher: Rc<Watcher<W>>,
    /// How many times the engine gives back each store.
    users: usize,
    reviewing: Cell<bool>,
}

impl<W: World> Flusher<W> {
    pub fn new(
        common: &Rc<Common<W>>,
        recorder: &Rc<Recorder<W>>,
        watcher: &Rc<Watcher<W>>,
        users: usize,
    ) -> Rc<Self> {
        Rc::new(Self {
            common: common.clone(),
            recorder: recorder.clone(),
            watcher: watcher.clone(),
            users,
            reviewing: Cell::default(),
        })
    }

    pub fn flush_all(
        self: &Rc<Self>,
        stores: Vec<Arc<Store>>,
    ) -> impl Future<Output = bool> + use<W> {
        let flushes: Vec<_> =
            stores.into_iter().map(|store| self.common.apart(self.clone().flush(store))).collect();
        async {
            let mut success = true;
            for flush in flushes {
                success &= flush.await == Some(true);
            }
            success
        }
    }

    async fn flush(self: Rc<Self>, store: Arc<Store>) -> bool {
        let Some(opening) = self.opening(&store) else { return !store.flush_failed() };
        let (machine, before) = (self.common.folder.machine.clone(), store.flush_failures());
        let success = self.common.on_store(store.clone(), move |own| machine.flush(own)).await;
        // One that is only remembered may have been confirmed under another ID since.
        if store.flush_failures() > before || !success && !opening.listed.get() {
            self.record_flush_failure(&store).await;
        }
        success
    }

    pub async fn record_flush_failure(self: &Rc<Self>, store: &Arc<Store>) {
        let Some(opening) = self.opening(store) else { return };
        // The list comes first, since looking at a failing disk may take for ever. But what hosts
        // wrote to a shared device that has gone is flushed through the other target.
        if !opening.shared {
            self.list_flush_failure(&opening);
            self.recorder.faults_stored().await;
        }
        self.watcher.inspect(store.id, Some(libc::EIO)).await;
        if opening.shared && !store.is_broken() {
            self.list_flush_failure(&opening);
            self.recorder.faults_stored().await;
        }
        // Later flushes then fail without asking.
        if opening.listed.get() {
            store.set_recorded_flush_failure(true);
        }
    }

    /// From before the first store is opened until the process ends.
    pub fn keep_reviewing_syncs(self: &Rc<Self>) {
        if self.reviewing.replace(true) {
            return;
        }
        let flusher = self.clone();
        self.common.world.spawn(async move {
            loop {
                flusher.review_syncs();
                flusher.common.world.sleep(REVIEW_PERIOD).await;
            }
        });
    }

    /// Lists the syncs that have failed with no host waiting, and those that have had no answer
    /// for long.
    fn review_syncs(self: &Rc<Self>) {
        let (now, mut book) = (self.common.world.now(), self.common.book.borrow_mut());
        let Book { syncs, openings, .. } = &mut *book;
        let unserved = syncs.unanswered_openings(now).into_iter().map(|key| (None, key));
        let (mut unanswered, mut failed): (Vec<_>, _) = (unserved.collect(), Vec::new());
        for (_, opening) in syncs.take_news().into_iter().flat_map(|ids| openings.range(ids)) {
            let Some(store) = opening.store() else { continue };
            let ended = store.syncing_after();
            opening.syncing.set(opening.syncing.get().then(ended, now));
            if ended.is_some() {
                syncs.follow(&store);
            }
            if !opening.shared && opening.syncing.get().is_long(now) {
                unanswered.push((opening.uuid.get(), opening.key.clone()));
            }
            // In this order, one that ends by failing is never in neither list.
            failed.extend(opening.has_unlisted_failure().then(|| opening.clone()));
        }
        drop(book);
        failed.iter().for_each(|opening| self.list_flush_failure(opening));
        self.recorder.change_faults(|faults| faults.set_unanswered(unanswered));
    }

    fn list_flush_failure(self: &Rc<Self>, opening: &Opening) {
        // It may have been confirmed while the report was on its way.
        if opening.store().is_some_and(|store| !store.flush_failed()) {
            return;
        }
        self.recorder.change_faults(|faults| {
            faults.add_flush_failure(opening.uuid.get(), opening.key.clone())
        });
        if opening.listed.replace(true) {
            return;
        }
        error!(self.common.log_for(&opening.title), "a flush failed, so writes may be lost; flushes will keep failing";
            "cure" => printable(&flush_cure(&opening.title)));
        // The store may be open again by now, for this namespace or another.
        let book = self.common.book.borrow();
        for open in book.entries.iter().filter_map(|(&uuid, entry)| {
            entry.open().filter(|open| book.faults.flush_failed(uuid, open.key().as_ref()))
        }) {
            if !open.store.flush_failed() {
                open.store.fail_flushes();
            }
        }
    }

    fn opening(&self, store: &Store) -> Option<Rc<Opening>> {
        self.common.book.borrow().openings.get(&store.id).cloned()
    }

    pub fn retired(self: &Rc<Self>, store: Arc<Store>) {
        let Some(opening) = self.opening(&store) else { return };
        opening.retired.set(opening.retired.get() + 1);
        if opening.retired.get() < self.users || self.common.book.borrow().stopping {
            return;
        }
        self.common.world.spawn(self.clone().close(opening, store));
    }

    async fn close(self: Rc<Self>, opening: Rc<Opening>, store: Arc<Store>) {
        if let Some(store) = opening.to_flush() {
            self.clone().flush(store).await;
        }
        // Late work may hold it still, and find that a flush fails. Nor may that work's reference
        // be the last, since dropping it may block.
        let mut pause = FIRST_POLL;
        while Arc::strong_count(&store) > OWN_REFERENCES {
            self.common.world.sleep(pause).await;
            pause = LAST_POLL.min(2 * pause);
        }
        if opening.has_unlisted_failure() {
            self.list_flush_failure(&opening);
        }
        opening.close();
        let (id, machine) = (store.id, self.common.folder.machine.clone());
        let crew = Crew::Openings(opening.domain.number);
        self.common.workers.run(crew, move || machine.close(store)).await;
        self.common.book.borrow_mut().remove_opening(id);
    }

    pub async fn stop(self: &Rc<Self>) -> Stopped {
        self.common.book.borrow_mut().stopping = true;
        let settled = self.common.world.publish();
        let unflushed = || {
            let book = self.common.book.borrow();
            book.openings.values().filter_map(|own| own.to_flush()).collect()
        };
        // At once too, so that no store waits for the commands of a stalled one.
        drop(self.flush_all(unflushed()));
        let in_time = settled.await;
        let flushed = self.flush_all(unflushed());

        let domains: Vec<_> = self.common.book.borrow().domains.values().cloned().collect();
        let looks = domains.into_iter().map(|domain| {
            let (flusher, members) = (self.clone(), domain.members.borrow().clone());
            async move { flusher.watcher.look_at(&domain, members, None).await }
        });
        self.common.within(LAST_LOOK_PATIENCE, self.common.side_by_side(looks)).await;

        let flushed = self.common.within(STOP_PATIENCE, flushed).await;
        self.review_syncs();
        self.recorder.faults_stored().await;
        match flushed {
            Some(true) if in_time => Stopped::Flushed,
            Some(false) => Stopped::FlushFailed,
            _ => Stopped::Stalled,
        }
    }
}
