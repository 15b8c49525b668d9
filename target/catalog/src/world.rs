//! All that the catalog can do.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use controller::VolumeId;
use engine::Backing;
use engine::storage::{Details, Opened, Problem, Reading, Spec, Survey};

/// Time, tasks and the engine, on the catalog's own thread.
pub trait World: 'static {
    fn now(&self) -> Duration;
    fn sleep(&self, time: Duration) -> impl Future<Output = ()>;
    fn spawn(&self, task: impl Future<Output = ()> + 'static);
    /// Runs work that calls the [`Machine`], away from this thread.
    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T>;
    /// Tells the engine at once what the catalog holds. The future ends when that is in force, with
    /// false if a stalled disk still has commands from before.
    fn publish(&self) -> impl Future<Output = bool> + 'static;
    fn set_allocated(&self, volume: VolumeId, bytes: u64);
}

/// Calls that may block.
pub trait Machine: Stores + Files + Send + Sync {}

impl<T: Stores + Files + Send + Sync> Machine for T {}

/// A store, as far as it can be known without claiming it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    pub survey: Survey,
    pub details: Details,
}

impl Found {
    pub fn new(survey: Survey, details: Details) -> Self {
        Self { survey, details }
    }
}

/// Each is as in [`engine::storage`] or [`Backing`].
pub trait Stores {
    fn survey(&self, spec: &Spec) -> Result<Found, Problem>;
    fn open(
        &self,
        spec: &Spec,
        survey: &Survey,
        id: VolumeId,
        patience: Duration,
    ) -> Result<Opened, Problem>;
    fn grow(&self, backing: &Backing, bytes: u64) -> io::Result<()>;
    fn preallocate(&self, backing: &Backing, path: &Path) -> Result<(), Problem>;
    fn anchor(&self, backing: &Backing, spec: &Spec, bytes: u64) -> Result<(), Problem>;
    /// Also watches the store, so that its next change comes to [`Catalog::suspect`].
    ///
    /// [`Catalog::suspect`]: crate::Catalog::suspect
    fn inspect(&self, backing: &Backing, errno: Option<i32>) -> Result<Reading, Problem>;
    fn flush(&self, backing: &Backing) -> bool;
    fn flush_everywhere(&self, backing: &Backing) -> bool;
    fn close(&self, backing: Arc<Backing>);
}

/// Plain files. Nothing is durable before it is synced.
pub trait Files {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>>;
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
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
