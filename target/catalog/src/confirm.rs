//! The operator accepts a namespace as it is.

use std::rc::Rc;

use config::Diagnostic;
use slog::warn;
use uuid::Uuid;

use crate::catalog::Catalog;
use crate::examine::plain;
use crate::opening::{Open, PATIENCE};
use crate::world::World;

impl<W: World> Catalog<W> {
    /// Serves the store that is at its path, and forgets its failed flush. `None` if there is no
    /// such namespace. A failure forgets nothing that is still true.
    pub async fn confirm(self: &Rc<Self>, title: &str) -> Option<Result<(), Diagnostic>> {
        let _changing = self.changing.lock().await;
        let named = |(&uuid, entry): (&Uuid, &crate::book::Entry)| {
            (entry.wanted.title == title).then_some(uuid)
        };
        let uuid = self.book.borrow().entries.iter().find_map(named)?;
        Some(
            self.accept(uuid)
                .await
                .inspect(|()| warn!(self.log_for(title), "the operator confirmed a namespace")),
        )
    }

    async fn accept(self: &Rc<Self>, uuid: Uuid) -> Result<(), Diagnostic> {
        // A loss that came before the operator's word is covered by it.
        if let Some(open) = self.open(uuid) {
            self.inspect(open.store.id, None).await;
        }
        self.await_retry(uuid).await;
        if let Some(retry) = self.retry(uuid, true, PATIENCE) {
            retry.await.map_err(plain)?;
        }
        if let Some(open) = self.open(uuid) {
            self.forgive(uuid, open).await?;
        }
        if let Some(problem) = self.view(uuid).problem {
            return Err(plain(problem));
        }
        let cause = "the namespace is served, but the state folder cannot be written";
        let cure =
            "check its space and permissions; until then, a restart asks for `confirm` again";
        self.faults_stored().await.then_some(()).ok_or_else(|| Diagnostic::new(cause, cure))
    }

    /// One that is under way may be holding the store's lock.
    async fn await_retry(&self, uuid: Uuid) {
        let retrying = || {
            let book = self.book.borrow();
            book.entries.get(&uuid).and_then(|entry| entry.failed()?.retrying).is_some()
        };
        let ended = async {
            while retrying() {
                self.world.sleep(PATIENCE / 500).await;
            }
        };
        self.within(PATIENCE, ended).await;
    }

    async fn forgive(self: &Rc<Self>, uuid: Uuid, open: Open) -> Result<(), Diagnostic> {
        // Flushing a healthy store here could swallow a failure that nobody has heard of yet.
        if !open.store.flush_failed() {
            return Ok(());
        }
        let machine = self.folder.machine.clone();
        let proven = self.on_store(open.store.clone(), move |store| {
            // The first takes the old failure from each open file; the second must find none.
            machine.flush_everywhere(store);
            let failures = store.flush_failures();
            machine.flush_everywhere(store).then_some(failures)
        });
        if !proven.await.is_some_and(|failures| open.store.forgive(failures)) {
            return Err(Diagnostic::new("its flushes are still failing", "repair the disk first"));
        }
        self.book.borrow().openings.get(&open.store.id).inspect(|own| own.listed.set(false));
        self.change_faults(|faults| faults.confirm(uuid, open.key().as_ref()));
        Ok(())
    }
}
