//! What every part of the catalog works with.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use backend::Store;
use config::{Diagnostic, printable};
use futures_lite::future::or;
use slog::{Logger, o};
use uuid::Uuid;

use crate::book::{Book, State, View};
use crate::finding::Knowledge;
use crate::opening::Open;
use crate::room::{self, Claim};
use crate::state::Folder;
use crate::world::World;

pub struct Common<W> {
    pub world: W,
    pub folder: Folder,
    pub log: Logger,
    /// Never borrowed across an await, or a call to the world.
    pub book: RefCell<Book>,
}

impl<W: World> Common<W> {
    pub fn open(&self, uuid: Uuid) -> Option<Open> {
        self.book.borrow().entries.get(&uuid)?.open().cloned()
    }

    pub fn view(&self, uuid: Uuid) -> View {
        let book = self.book.borrow();
        let Some(entry) = book.entries.get(&uuid) else { return View::default() };
        let open = match &entry.state {
            State::Serving(open) => open,
            State::Failed(failed) => {
                let (problem, last_geometry) = (Some(failed.problem.clone()), failed.geometry);
                return View { problem, last_geometry, ..View::default() };
            }
        };
        let (opening, spec) = (&book.openings[&open.store.id], entry.wanted.spec());
        let reading = opening.reading.borrow().clone();
        View {
            open: Some(open.clone()),
            full: spec.filter(|_| opening.full.get()).map(|spec| room::no_room(&spec.path)),
            warning: spec
                .zip(reading.renamed_to.as_ref())
                .map(|(spec, to)| renamed(&spec.path, to)),
            reading,
            ..View::default()
        }
    }

    pub fn warnings(&self) -> Vec<Diagnostic> {
        let book = self.book.borrow();
        let claims = book.entries.values().filter_map(|entry| {
            let open = entry.open()?;
            let room = book.openings[&open.store.id].reading.borrow().room?;
            Claim::new(entry.wanted.spec()?, open.bytes(), room)
        });
        book.warnings.iter().cloned().chain(room::overcommitted(claims)).collect()
    }

    /// Runs blocking work on a store, within that store's share of the threads.
    pub async fn on_store<T: Send + 'static>(
        &self,
        store: Arc<Store>,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        let jobs = self.book.borrow().openings.get(&store.id).map(|own| own.jobs.clone());
        let place = match jobs {
            Some(jobs) => jobs.acquire_owned().await.ok(),
            None => None,
        };
        self.world.blocking(move || (work(&store), place).0).await
    }

    pub async fn in_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Folder) -> T + Send + 'static,
    ) -> T {
        let folder = self.folder.clone();
        self.world.blocking(move || work(&folder)).await
    }

    /// `None` if it takes too long. Work that must go on meanwhile needs a task of its own.
    pub async fn within<T>(&self, time: Duration, work: impl Future<Output = T>) -> Option<T> {
        let late = async {
            self.world.sleep(time).await;
            None
        };
        or(async { Some(work.await) }, late).await
    }

    /// Starts a task, and returns what waits for its end.
    pub fn apart<T: 'static, F: Future<Output = T> + 'static>(
        &self,
        task: F,
    ) -> impl Future<Output = Option<T>> + use<W, T, F> {
        let (tell, told) = tokio::sync::oneshot::channel();
        self.world.spawn(async { drop(tell.send(task.await)) });
        async { told.await.ok() }
    }

    pub fn knowledge(&self) -> Knowledge {
        let Book { faults, identities, .. } = &*self.book.borrow();
        Knowledge {
            folder: self.folder.clone(),
            faults: faults.clone(),
            identities: identities.clone(),
        }
    }

    pub fn log_for(&self, title: &str) -> Logger {
        self.log.new(o!("namespace" => printable(title)))
    }
}

pub fn renamed(from: &Path, to: &Path) -> Diagnostic {
    let cause =
        format!("{} is now {}, where a restart would not find it", from.display(), to.display());
    Diagnostic::new(cause, "rename it back, or change `path` and reload")
}
