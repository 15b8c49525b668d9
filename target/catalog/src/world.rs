//! All that the catalog can do.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use backend::Store;
use backend::{Abilities, Description, Details, Opened, Problem, Reading, Spec};
use config::Options;
use controller::StoreId;

/// Time, tasks and the engine, on the catalog's own thread.
pub trait World: 'static {
    fn now(&self) -> Duration;
    fn sleep(&self, time: Duration) -> impl Future<Output = ()>;
    fn spawn(&self, task: impl Future<Output = ()> + 'static);
    /// Runs work that calls the [`Machine`], away from this thread. It must not wait for other
    /// work to end: the catalog bounds the threads of each failure domain itself.
    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T>;
    /// Tells the engine at once what the catalog holds. The future ends when that is in force, with
    /// false if a stalled disk still has commands from before.
    fn publish(&self) -> impl Future<Output = bool> + 'static;
    fn set_allocated(&self, store: StoreId, bytes: u64);
}

/// Calls that may block.
pub trait Machine: Stores + Files + Send + Sync {}

impl<T: Stores + Files + Send + Sync> Machine for T {}

/// A store, as far as it can be known without claiming it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    pub description: Description,
    pub details: Details,
}

impl Found {
    pub fn new(description: Description, details: Details) -> Self {
        Self { description, details }
    }

    pub(crate) fn abilities(&self) -> Abilities {
        backend::abilities(&self.description)
    }
}

/// Each is as in [`backend`] or [`Store`].
pub trait Stores {
    /// The failure domain at this position among those that a path leads through, the store's own
    /// being the last. It waits for none but those before it.
    fn domain_on_path(&self, path: &Path, position: usize) -> Option<u64>;
    fn describe(&self, spec: &Spec, options: Options) -> Result<Found, Problem>;
    fn open(
        &self,
        spec: &Spec,
        description: &Description,
        id: StoreId,
        patience: Duration,
    ) -> Result<Opened, Problem>;
    fn grow(&self, store: &Store, bytes: u64) -> io::Result<()>;
    fn preallocate(&self, store: &Store, path: &Path) -> Result<(), Problem>;
    fn anchor(&self, store: &Store, spec: &Spec, bytes: u64) -> Result<(), Problem>;
    /// Also watches the store, so that its next change comes to [`Catalog::suspect`].
    ///
    /// [`Catalog::suspect`]: crate::Catalog::suspect
    fn inspect(&self, store: &Store, errno: Option<i32>) -> Result<Reading, Problem>;
    /// Whether, since its last inspection, any change to the store or its path raises an event.
    fn raises_events(&self, _: &Store) -> bool {
        false
    }
    fn flush(&self, store: &Store) -> bool;
    fn flush_everywhere(&self, store: &Store) -> bool;
    fn close(&self, store: Arc<Store>);
}

/// Plain files. Nothing is durable before it is synced.
pub trait Files {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>>;
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
    /// Each of its files whose name ends in `.json`. One that is removed meanwhile is left out.
    fn read_all(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
        read_one_by_one(self, folder)
    }
    fn write(&self, file: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Without first truncating it, so it needs no room that the file does not have.
    fn overwrite(&self, file: &Path, bytes: &[u8]) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, file: &Path) -> io::Result<()>;
    /// Files and folders.
    fn sync(&self, paths: &[PathBuf]) -> io::Result<()>;
    /// With its links resolved, if it exists.
    fn real_path(&self, folder: &Path) -> PathBuf;
    /// A folder's note in memory, which outlasts this process and needs nothing of that folder.
    fn read_note(&self, folder: &Path) -> Option<Vec<u8>>;
    fn write_note(&self, folder: &Path, bytes: Option<&[u8]>) -> io::Result<()>;
}

/// What [`Files::read_all`] does by default.
pub fn read_one_by_one(
    machine: &(impl Files + ?Sized),
    folder: &Path,
) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
    let files = machine.list(folder)?.into_iter();
    let files = files.filter(|file| file.extension().is_some_and(|end| end == "json"));
    let read = |file: PathBuf| match machine.read(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        other => Some(other.map(|bytes| (file, bytes))),
    };
    files.filter_map(read).collect()
}
