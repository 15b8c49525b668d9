//! The catalog, and the one place where a namespace changes its state.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use backend::Store;
use config::{Diagnostic, Skipped, printable};
use controller::StoreId;
use futures_lite::future::or;
use slog::{Logger, error, info, o, warn};
use tokio::sync::{Mutex, RwLock};
use uuid::Uuid;

use crate::book::{Book, Entry, State, View};
use crate::finding::Knowledge;
use crate::opening::Open;
use crate::recording::Recording;
use crate::room::{self, Claim};
use crate::state::Folder;
use crate::wanted::{Wanted, flush_cure};
use crate::world::{Machine, World};

pub struct Catalog<W> {
    pub(crate) world: W,
    pub(crate) folder: Folder,
    pub(crate) log: Logger,
    /// How many times the engine gives back each store.
    pub(crate) users: usize,
    /// Never borrowed across an await, or a call to the world.
    pub(crate) book: RefCell<Book>,
    /// Held through a start, a reload or a `confirm`.
    pub(crate) changing: Arc<Mutex<()>>,
    /// Shared for a namespace's reservations, and exclusive for any other file of a namespace.
    pub(crate) writing: RwLock<()>,
    pub(crate) recording: Recording,
}

impl<W: World> Catalog<W> {
    /// `users` is the number of reactors: each that serves I/O retires a store, and so does control.
    pub fn new(
        world: W,
        machine: Arc<dyn Machine>,
        folder: &Path,
        users: usize,
        log: Logger,
    ) -> Rc<Self> {
        let folder = Folder { machine, path: folder.into() };
        let (book, changing, writing, recording) = Default::default();
        Rc::new(Self { world, folder, log, users, book, changing, writing, recording })
    }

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

    /// The included files that are not served.
    pub fn skipped(&self) -> Vec<Skipped> {
        self.book.borrow().skipped.clone()
    }

    /// Of the configuration and of file systems. A namespace's own are in its [`View`].
    pub fn warnings(&self) -> Vec<Diagnostic> {
        let book = self.book.borrow();
        let claims = book.entries.values().filter_map(|entry| {
            let open = entry.open()?;
            let room = book.openings[&open.store.id].reading.borrow().room?;
            Claim::new(entry.wanted.spec()?, open.bytes(), room)
        });
        book.warnings.iter().cloned().chain(room::overcommitted(claims)).collect()
    }

    /// The namespace that an opening was made for.
    pub fn title(&self, id: StoreId) -> Option<String> {
        Some(self.book.borrow().openings.get(&id)?.title.clone())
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

    /// Returns whether they are durable.
    pub async fn store_reservations(&self, uuid: Uuid, record: Option<Vec<u8>>) -> bool {
        let (_writing, own) = (self.writing.read().await, record.clone());
        let stored = self.in_folder(move |folder| match own {
            Some(bytes) => folder.replace(&[(folder.reservations_file(uuid), bytes)]),
            None => folder.remove(&[folder.reservations_file(uuid)]),
        });
        if let Err(error) = stored.await {
            error!(self.log, "cannot store reservations in the state folder"; "reason" => error.to_string());
            return false;
        }
        if let Some(Entry { state: State::Serving(open), .. }) =
            self.book.borrow_mut().entries.get_mut(&uuid)
        {
            open.reservations = record;
        }
        true
    }

    pub(crate) async fn in_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Folder) -> T + Send + 'static,
    ) -> T {
        let folder = self.folder.clone();
        self.world.blocking(move || work(&folder)).await
    }

    /// `None` if it takes too long. Work that must go on meanwhile needs a task of its own.
    pub(crate) async fn within<T>(
        &self,
        time: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let late = async {
            self.world.sleep(time).await;
            None
        };
        or(async { Some(work.await) }, late).await
    }

    /// Starts a task, and returns what waits for its end.
    pub(crate) fn apart<T: 'static, F: Future<Output = T> + 'static>(
        &self,
        task: F,
    ) -> impl Future<Output = Option<T>> + use<W, T, F> {
        let (tell, told) = tokio::sync::oneshot::channel();
        self.world.spawn(async { drop(tell.send(task.await)) });
        async { told.await.ok() }
    }

    pub(crate) fn knowledge(&self) -> Knowledge {
        let Book { faults, identities, .. } = &*self.book.borrow();
        Knowledge {
            folder: self.folder.clone(),
            faults: faults.clone(),
            identities: identities.clone(),
        }
    }

    pub(crate) fn log_for(&self, title: &str) -> Logger {
        self.log.new(o!("namespace" => printable(title)))
    }

    /// It takes effect at the next `publish`.
    pub(crate) fn set_state(self: &Rc<Self>, wanted: Wanted, state: State) {
        let before = self.book.borrow_mut().entries.remove(&wanted.uuid());
        let id = |open: &Open| open.store.id;
        let old_id = before.as_ref().and_then(Entry::open).map(id);
        let entry = Entry { wanted, state };
        if old_id != entry.open().map(id) {
            old_id.inspect(|&id| self.unwatch(id));
            entry.open().inspect(|open| self.begin_serving(&entry.wanted, open));
        }
        let old_problem = before.as_ref().and_then(Entry::failed).map(|failed| &failed.problem);
        if let Some(failed) = entry.failed().filter(|new| old_problem != Some(&new.problem)) {
            let reason = entry.wanted.diagnostic(&failed.problem).summary();
            error!(self.log_for(&entry.wanted.title), "namespace has failed, and will be tried again";
                "reason" => reason, "cure" => printable(&failed.problem.cure));
        }
        self.book.borrow_mut().entries.insert(entry.wanted.uuid(), entry);
    }

    fn begin_serving(self: &Rc<Self>, wanted: &Wanted, open: &Open) {
        let log = self.log_for(&wanted.title);
        let (backend, cache) = open.store.mode();
        info!(log, "serving"; "backend" => backend, "cache" => cache, "bytes" => open.bytes(),
            "block_size" => 1u32 << open.geometry.block_shift);
        open.why_buffered.iter().for_each(|why| warn!(log, "serving buffered"; "reason" => why));
        let opening = self.book.borrow_mut().add_opening(wanted, open);
        if self.book.borrow().faults.flush_failed(wanted.uuid(), opening.key.as_ref()) {
            open.store.set_recorded_flush_failure(true);
            opening.listed.set(true);
            error!(log, "a flush failed earlier, so flushes keep failing"; "cure" => printable(&flush_cure(&wanted.title)));
        }
        if open.found.is_some() {
            self.watch(open.store.id, &opening.domain);
        }
    }
}

pub fn renamed(from: &Path, to: &Path) -> Diagnostic {
    let cause =
        format!("{} is now {}, where a restart would not find it", from.display(), to.display());
    Diagnostic::new(cause, "rename it back, or change `path` and reload")
}
