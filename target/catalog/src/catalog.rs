//! The catalog's parts, each built on those before it, and what the program asks of them.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use backend::Store;
use config::{Diagnostic, Loaded, Skipped};
use controller::StoreId;
use futures_lite::future::or;
use slog::Logger;
use tokio::sync::{Mutex, OwnedMutexGuard};
use uuid::Uuid;

use crate::batch::Batcher;
use crate::book::View;
use crate::change::{Change, Changer, Occasion, Opened};
use crate::common::Common;
use crate::confirm::Confirmer;
use crate::flush::{Flusher, Stopped};
use crate::opening::Open;
use crate::recording::Recorder;
use crate::registrar::Registrar;
use crate::retry::Retrier;
use crate::state::Folder;
use crate::watch::Watcher;
use crate::workers::Workers;
use crate::world::{Machine, World};

const RETRY_PERIOD: Duration = Duration::from_secs(1);

pub struct Catalog<W> {
    pub(crate) common: Rc<Common<W>>,
    pub(crate) recorder: Rc<Recorder<W>>,
    pub(crate) watcher: Rc<Watcher<W>>,
    pub(crate) flusher: Rc<Flusher<W>>,
    registrar: Rc<Registrar<W>>,
    pub(crate) retrier: Rc<Retrier<W>>,
    changer: Rc<Changer<W>>,
    confirmer: Rc<Confirmer<W>>,
    /// Held through a start, a reload or a `confirm`.
    changing: Arc<Mutex<()>>,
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
        let folder = Folder::new(machine, folder.into());
        let world = Rc::new(world);
        let workers = Workers::new(world.clone());
        let (book, standing) = Default::default();
        let common = Rc::new(Common { world, workers, folder, log, book, standing });
        let recorder = Recorder::new(common.clone());
        let watcher = Watcher::new(&common, &recorder);
        let flusher = Flusher::new(&common, &recorder, &watcher, users);
        let registrar = Registrar::new(&common, &recorder, &watcher);
        let batcher = Batcher::new(&common, &recorder);
        let retrier = Retrier::new(&common, &recorder, &registrar, &batcher);
        let changer = Changer::new(&common, &recorder, &watcher, &registrar, &batcher, &retrier);
        let confirmer = Confirmer::new(&common, &recorder, &watcher, &retrier);
        let changing = Arc::default();
        Rc::new(Self {
            common,
            recorder,
            watcher,
            flusher,
            registrar,
            retrier,
            changer,
            confirmer,
            changing,
        })
    }

    /// Reads the state folder, before the first change. Returns whether that brought news.
    pub async fn load(&self) -> Result<bool, Diagnostic> {
        self.recorder.load().await
    }

    /// `load` reads the configuration, once no other change is under way.
    pub async fn examine(
        &self,
        occasion: Occasion,
        load: impl FnOnce() -> Result<Loaded, Diagnostic> + Send + 'static,
    ) -> Result<Change, Vec<Diagnostic>> {
        let changing = self.await_turn().await.map_err(|error| vec![error])?;
        self.changer.examine(changing, occasion, load).await
    }

    async fn await_turn(&self) -> Result<OwnedMutexGuard<()>, Diagnostic> {
        let turn = async { Ok(self.changing.clone().lock_owned().await) };
        or(turn, async { Err(self.held_up().await) }).await
    }

    /// Ends once the state folder has stalled in the middle of a change. That change goes on, and
    /// no other begins.
    pub async fn held_up(&self) -> Diagnostic {
        self.registrar.held_up().await;
        let cause = "the state folder has stalled in the middle of a change";
        Diagnostic::new(cause, "thaw its file system or check its disk; that change then goes on")
    }

    /// Opens, creates and grows stores, and records them. A failure leaves no new file behind.
    pub async fn prepare(&self, change: Change) -> Result<Opened, Diagnostic> {
        self.flusher.keep_reviewing_syncs();
        self.changer.prepare(change).await
    }

    /// Serves the change from the next `publish` on.
    pub fn adopt(&self, opened: &mut Opened) {
        self.changer.adopt(opened);
    }

    /// Follows a change that is in force. Returns what could not be done.
    pub async fn tidy(&self, opened: Opened) -> Option<Diagnostic> {
        self.changer.tidy(opened).await
    }

    /// Starts the catalog's own work, once the first change has been adopted.
    pub async fn begin(self: &Rc<Self>) {
        self.recorder.complete_folder().await;
        let catalog = self.clone();
        self.common.world.spawn(async move {
            while !catalog.is_stopping() {
                if catalog.changing.try_lock().is_ok() {
                    drop(catalog.retrier.retry_all(Duration::ZERO));
                }
                catalog.common.world.sleep(RETRY_PERIOD).await;
            }
        });
    }

    /// Serves the store that is at its path, and forgets its failed flush. `None` if there is no
    /// such namespace. A failure forgets nothing that is still true.
    pub async fn confirm(&self, title: &str) -> Option<Result<(), Diagnostic>> {
        match self.await_turn().await {
            Ok(_changing) => self.confirmer.confirm(title).await,
            Err(error) => Some(Err(error)),
        }
    }

    /// Cuts hosts off, lets their commands end, and flushes every store that can be.
    pub async fn stop(&self) -> Stopped {
        self.flusher.stop().await
    }

    /// From now on nothing is opened, and an empty topology is to be published.
    pub fn is_stopping(&self) -> bool {
        self.common.book.borrow().stopping
    }

    pub fn open(&self, uuid: Uuid) -> Option<Open> {
        self.common.open(uuid)
    }

    pub fn view(&self, uuid: Uuid) -> View {
        self.common.view(uuid)
    }

    /// The served stores whose file systems or disks do not answer the catalog.
    pub fn stalled(&self) -> Vec<StoreId> {
        let (book, now) = (self.common.book.borrow(), self.common.world.now());
        let stalled = book.domains.values().filter(|domain| domain.is_stalled(now));
        stalled.flat_map(|domain| domain.members.borrow().clone()).collect()
    }

    /// The included files that are not served.
    pub fn skipped(&self) -> Vec<Skipped> {
        self.common.book.borrow().skipped.clone()
    }

    /// Of the configuration and of file systems. A namespace's own are in its [`View`].
    pub fn warnings(&self) -> Vec<Diagnostic> {
        self.common.warnings()
    }

    /// Whether a namespace is served from this opening.
    pub fn serves(&self, id: StoreId) -> bool {
        self.common.book.borrow().served_by(id).is_some()
    }

    /// The namespace that an opening was made for.
    pub fn title(&self, id: StoreId) -> Option<String> {
        Some(self.common.book.borrow().openings.get(&id)?.title.clone())
    }

    /// Runs blocking work on a store, within its own and its domain's share of the threads.
    pub async fn on_store<T: Send + 'static>(
        &self,
        store: Arc<Store>,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        self.common.on_store(store, work).await
    }

    /// Returns whether they are durable.
    pub async fn store_reservations(&self, uuid: Uuid, record: Option<Vec<u8>>) -> bool {
        self.recorder.store_reservations(uuid, record).await
    }

    /// The store's contents may have changed or, if `urgent`, its name.
    pub fn suspect(&self, id: StoreId, urgent: bool) {
        self.watcher.suspect(id, urgent);
    }

    /// The mount table has changed, or events were dropped.
    pub fn suspect_all(&self) {
        self.watcher.suspect_all();
    }

    /// Looks at a store now. If it is lost, the engine and the state folder know before this returns.
    pub async fn inspect(&self, id: StoreId, errno: Option<i32>) {
        self.watcher.inspect(id, errno).await;
    }

    /// Side by side. Returns whether all succeeded.
    pub fn flush_all(&self, stores: Vec<Arc<Store>>) -> impl Future<Output = bool> + use<W> {
        self.flusher.flush_all(stores)
    }

    /// So that a stop has little left to flush. A failure is remembered, as any is.
    pub async fn flush_served(&self) {
        let stores =
            self.common.book.borrow().openings.values().filter_map(|own| own.to_flush()).collect();
        self.flusher.flush_all(stores).await;
    }

    /// Returns once the failure would outlast this process, so that a host may hear of it.
    pub async fn record_flush_failure(&self, store: &Arc<Store>) {
        self.flusher.record_flush_failure(store).await;
    }

    /// The engine's control and each of its reactors give a store back; then it is flushed and closed.
    pub fn retired(&self, store: Arc<Store>) {
        self.flusher.retired(store);
    }
}
