//! The operator accepts a namespace as it is.

use std::rc::Rc;

use config::Diagnostic;
use slog::warn;
use uuid::Uuid;

use crate::common::Common;
use crate::examine::plain;
use crate::opening::Open;
use crate::patience::{PATIENCE, Patience, STALL_CURE, SYNC_TIME};
use crate::recording::Recorder;
use crate::retry::Retrier;
use crate::watch::Watcher;
use crate::workers::{Crew, Question, Subject};
use crate::world::World;

pub struct Confirmer<W> {
    common: Rc<Common<W>>,
    recorder: Rc<Recorder<W>>,
    watcher: Rc<Watcher<W>>,
    retrier: Rc<Retrier<W>>,
}

impl<W: World> Confirmer<W> {
    pub fn new(
        common: &Rc<Common<W>>,
        recorder: &Rc<Recorder<W>>,
        watcher: &Rc<Watcher<W>>,
        retrier: &Rc<Retrier<W>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            common: common.clone(),
            recorder: recorder.clone(),
            watcher: watcher.clone(),
            retrier: retrier.clone(),
        })
    }

    pub async fn confirm(self: &Rc<Self>, title: &str) -> Option<Result<(), Diagnostic>> {
        let named = |(&uuid, entry): (&Uuid, &crate::book::Entry)| {
            (entry.wanted.title == title).then_some(uuid)
        };
        let uuid = self.common.book.borrow().entries.iter().find_map(named)?;
        Some(
            self.accept(uuid).await.inspect(|()| {
                warn!(self.common.log_for(title), "the operator confirmed a namespace")
            }),
        )
    }

    async fn accept(self: &Rc<Self>, uuid: Uuid) -> Result<(), Diagnostic> {
        // A loss that came before the operator's word is covered by it.
        if let Some(open) = self.common.open(uuid) {
            let (watcher, id) = (self.watcher.clone(), open.store.id);
            // Holding it would keep a store that is lost from closing.
            drop(open);
            let inspected = self.common.apart(async move { watcher.inspect(id, None).await });
            self.common.within(PATIENCE, inspected).await.ok_or_else(silent)?;
        }
        self.await_retry(uuid).await;
        if let Some(retry) = self.retrier.retry(uuid, true, PATIENCE) {
            retry.await.map_err(plain)?;
        }
        if let Some(open) = self.common.open(uuid) {
            self.forgive(uuid, open).await?;
        }
        if let Some(problem) = self.common.view(uuid).problem {
            return Err(plain(problem));
        }
        let cause = "the namespace is served, but the state folder cannot be written";
        let cure =
            "check its space and permissions; until then, a restart asks for `confirm` again";
        self.recorder
            .faults_stored()
            .await
            .then_some(())
            .ok_or_else(|| Diagnostic::new(cause, cure))
    }

    /// One that is under way may be holding the store's lock.
    async fn await_retry(&self, uuid: Uuid) {
        let retrying = || {
            let book = self.common.book.borrow();
            book.entries.get(&uuid).and_then(|entry| entry.failed()?.retrying).is_some()
        };
        let ended = async {
            while retrying() {
                self.common.world.sleep(PATIENCE / 500).await;
            }
        };
        self.common.within(PATIENCE, ended).await;
    }

    async fn forgive(self: &Rc<Self>, uuid: Uuid, open: Open) -> Result<(), Diagnostic> {
        // Flushing a healthy store here could swallow a failure that nobody has heard of yet.
        if !open.store.flush_failed() {
            return Ok(());
        }
        let (machine, store) = (self.common.folder.machine.clone(), open.store.clone());
        let question = Question {
            crew: Crew::Jobs(open.domain()),
            subject: Some(Subject::Store(store.id)),
            patience: Patience::CONFIRM.store_and(SYNC_TIME),
        };
        let proven = self.common.workers.ask(question, move || {
            let store = &*store;
            // The first takes the old failure from each open file; the second must find none.
            machine.flush_everywhere(store);
            let failures = store.flush_failures();
            machine.flush_everywhere(store).then_some(failures)
        });
        if !proven.await.ok_or_else(silent)?.is_some_and(|failures| open.store.forgive(failures)) {
            return Err(Diagnostic::new("its flushes are still failing", "repair the disk first"));
        }
        self.common.book.borrow().openings.get(&open.store.id).inspect(|own| own.listed.set(false));
        self.recorder.change_faults(|faults| faults.confirm(uuid, open.key().as_ref()));
        Ok(())
    }
}

fn silent() -> Diagnostic {
    Diagnostic::new("its store does not answer", STALL_CURE)
}
