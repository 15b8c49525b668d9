//! This machine's stores and files, as the catalog asks for them.

mod files;
mod mounts;
mod walk;
mod watches;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backend::Store;
use backend::{Description, Opened, Problem, ProblemKind, Reading, Spec};
use catalog::{Found, Stores};
use controller::StoreId;

use crate::shortage::{Lack, check_descriptors};
pub use mounts::TABLE as MOUNT_TABLE;
pub use watches::Watches;

/// The default one only looks.
#[derive(Default)]
pub struct Local {
    reactors: usize,
    pub watches: Option<Arc<Watches>>,
    mounts: mounts::Mounts,
}

impl Local {
    pub fn new(reactors: usize, watches: Option<Arc<Watches>>) -> Self {
        Self { reactors, watches, ..Self::default() }
    }

    /// The same paths may now lead through other folders.
    pub fn mounts_changed(&self) {
        self.mounts.changed();
        self.watches.iter().for_each(|watches| watches.rearm_all());
    }
}

impl Stores for Local {
    fn domain_on_path(&self, path: &Path, position: usize) -> Option<u64> {
        self.mounts.table().domain_on_path(path, position)
    }

    fn describe(&self, spec: &Spec) -> Result<Found, Problem> {
        let description = backend::describe(spec)?;
        let details = backend::details(spec, &description);
        Ok(Found::new(description, details))
    }

    fn open(
        &self,
        spec: &Spec,
        description: &Description,
        id: StoreId,
        patience: Duration,
    ) -> Result<Opened, Problem> {
        check_descriptors().map_err(|error| {
            let cause = format!("cannot use {}: {error}", spec.path.display());
            Problem::new(ProblemKind::Unfit, cause, Lack::Descriptors.cure())
        })?;
        backend::open(spec, description, id, self.reactors, Instant::now() + patience)
    }

    fn grow(&self, store: &Store, bytes: u64) -> io::Result<()> {
        store.measure(Some(bytes)).map(drop)
    }

    fn preallocate(&self, store: &Store, path: &Path) -> Result<(), Problem> {
        store.preallocate(path)
    }

    fn anchor(&self, store: &Store, spec: &Spec, bytes: u64) -> Result<(), Problem> {
        store.anchor(spec, bytes)?;
        self.watches.iter().for_each(|watches| watches.add(store.id, &spec.path));
        Ok(())
    }

    fn inspect(&self, store: &Store, errno: Option<i32>) -> Result<Reading, Problem> {
        // First, so that any change is either seen now or raises an event.
        self.watches.iter().for_each(|watches| watches.arm(store, &self.mounts));
        store.inspect(errno)
    }

    fn raises_events(&self, store: &Store) -> bool {
        self.watches.as_ref().is_some_and(|watches| watches.hears(store.id))
    }

    fn flush(&self, store: &Store) -> bool {
        store.flush()
    }

    fn flush_everywhere(&self, store: &Store) -> bool {
        store.flush_everywhere()
    }

    fn close(&self, store: Arc<Store>) {
        self.watches.iter().for_each(|watches| watches.remove(store.id));
    }
}
