//! What every part of the catalog works with.

use std::cell::RefCell;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use backend::{Problem, Store};
use config::{Diagnostic, printable};
use controller::StoreId;
use slog::{Logger, o};
use uuid::Uuid;

use crate::book::{Book, State, View};
use crate::finding::Knowledge;
use crate::membership::standing::{Standing, standing_by};
use crate::opening::Open;
use crate::patience::{Patience, folder_stalled, no_answer};
use crate::room::{self, Claim};
use crate::state::Folder;
use crate::workers::{self, Crew, Question, Subject, Workers};
use crate::world::World;

/// Namespaces in one question to a worker, so that a long list is not taken for a stall.
pub const PART: usize = 128;

pub struct Common<W> {
    pub world: Rc<W>,
    pub workers: Workers<W>,
    pub folder: Folder,
    pub log: Logger,
    /// Never borrowed across an await, or a call to the world.
    pub book: RefCell<Book>,
    pub standing: Rc<Standing>,
}

impl<W: World> Common<W> {
    pub fn open(&self, uuid: Uuid) -> Option<Open> {
        self.book.borrow().entries.get(&uuid)?.open().cloned()
    }

    pub fn view(&self, uuid: Uuid) -> View {
        let book = self.book.borrow();
        let Some(entry) = book.entries.get(&uuid) else { return View::default() };
        let grouped = entry.wanted.options.grouped;
        let open = match &entry.state {
            State::Failed(own)
                if grouped && (!self.standing.holds(uuid) || own.problem == standing_by()) =>
            {
                let problem = self.standing.vacancy(uuid, self.world.now());
                return View { problem, last_geometry: own.geometry, grouped, ..View::default() };
            }
            State::Serving(open) => open,
            State::Failed(failed) => {
                let (problem, last_geometry) = (Some(failed.problem.clone()), failed.geometry);
                let stalled = entry.wanted.spec().is_some_and(|spec| {
                    failed.problem == no_answer(&spec.path) || self.is_overdue(&spec.path)
                });
                return View { problem, last_geometry, stalled, grouped, ..View::default() };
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
            grouped,
            stalled: opening.domain.is_stalled(self.world.now()),
            ..View::default()
        }
    }

    pub fn is_stalled(&self, id: StoreId) -> bool {
        let book = self.book.borrow();
        book.openings.get(&id).is_some_and(|own| own.domain.is_stalled(self.world.now()))
    }

    pub fn is_overdue(&self, path: &Path) -> bool {
        self.workers.is_overdue(&Subject::Path(path.into()))
    }

    pub fn warnings(&self) -> Vec<Diagnostic> {
        let book = self.book.borrow();
        let claims = book.entries.values().filter_map(|entry| {
            let open = entry.open().filter(|_| !entry.wanted.pooled)?;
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
        let opening = self.book.borrow().openings.get(&store.id).cloned();
        let (domain, place) = match opening {
            Some(own) => (own.domain.number, own.jobs.clone().acquire_owned().await.ok()),
            None => (0, None),
        };
        self.workers.run(Crew::Jobs(domain), move || (work(&store), place).0).await
    }

    pub async fn in_folder<T: Send + 'static>(
        &self,
        crew: Crew,
        work: impl FnOnce(&Folder) -> T + Send + 'static,
    ) -> T {
        let folder = self.folder.clone();
        self.workers.run(crew, move || work(&folder)).await
    }

    /// For work that does no harm if it ends late.
    pub async fn ask_folder<T: Send + 'static>(
        &self,
        crew: Crew,
        patience: Patience,
        work: impl FnOnce(&Folder) -> T + Send + 'static,
    ) -> Result<T, Problem> {
        let (folder, question) =
            (self.folder.clone(), Question { crew, subject: None, patience: patience.folder });
        self.workers.ask(question, move || work(&folder)).await.ok_or_else(folder_stalled)
    }

    pub async fn read_in_parts<A: Send + 'static, T: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = A>,
        patience: Patience,
        read: impl Fn(&Folder, Vec<A>) -> Vec<T> + Clone + Send + 'static,
    ) -> Result<Vec<T>, Problem> {
        let (mut items, mut results) = (items.into_iter().peekable(), Vec::new());
        while items.peek().is_some() {
            let (part, read) = (items.by_ref().take(PART).collect(), read.clone());
            let read = self.ask_folder(Crew::StateReads, patience, move |own| read(own, part));
            results.extend(read.await?);
        }
        Ok(results)
    }

    /// Between two passes over all namespaces, so that no host waits for both.
    pub async fn give_way(&self) {
        self.world.sleep(Duration::from_micros(1)).await;
    }

    /// As [`workers::within`].
    pub async fn within<T>(&self, time: Duration, work: impl Future<Output = T>) -> Option<T> {
        workers::within(&*self.world, time, work).await
    }

    /// Returns whether it came true in time.
    pub async fn until(&self, time: Duration, mut is_true: impl FnMut() -> bool) -> bool {
        let (began, mut pause) = (self.world.now(), Duration::from_millis(1));
        while !is_true() {
            if self.world.now() >= began + time {
                return false;
            }
            self.world.sleep(pause).await;
            pause = ((self.world.now() - began) / 16).max(pause);
        }
        true
    }

    /// Starts them all, and returns what waits for their results, in order.
    pub fn side_by_side<T: 'static, F: Future<Output = T> + 'static>(
        &self,
        tasks: impl IntoIterator<Item = F>,
    ) -> Pin<Box<dyn Future<Output = Vec<T>>>> {
        let tasks: Vec<_> = tasks.into_iter().map(|task| self.apart(task)).collect();
        Box::pin(async {
            let mut results = Vec::with_capacity(tasks.len());
            for task in tasks {
                results.push(task.await.expect("a task ends only with the process"));
            }
            results
        })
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
    let cure = match backend::rbd::name_in(from) {
        Some(_) => "rename it back; or give its `uuid` and `nguid`, change `rbd`, and reload",
        None => "rename it back, or change `path` and reload",
    };
    Diagnostic::new(cause, cure)
}
