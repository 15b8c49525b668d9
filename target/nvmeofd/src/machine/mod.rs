//! This machine's stores and files, as the catalog asks for them.

mod files;
mod watches;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backend::Store;
use backend::{Description, Opened, Problem, Reading, Spec};
use catalog::{Found, Stores};
use controller::StoreId;

pub use watches::Watches;

const CLOSE_PATIENCE: Duration = Duration::from_secs(5);
const CLOSE_POLL: Duration = Duration::from_millis(2);

/// The default one only looks.
#[derive(Default)]
pub struct Local {
    pub reactors: usize,
    pub watches: Option<Arc<Watches>>,
}

impl Stores for Local {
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
        self.watches.iter().for_each(|watches| watches.arm(store));
        store.inspect(errno)
    }

    fn flush(&self, store: &Store) -> bool {
        store.flush()
    }

    fn flush_everywhere(&self, store: &Store) -> bool {
        store.flush_everywhere()
    }

    fn close(&self, store: Arc<Store>) {
        self.watches.iter().for_each(|watches| watches.remove(store.id));
        // An inspection may still hold it, and with it the lock that the next opening needs.
        let deadline = Instant::now() + CLOSE_PATIENCE;
        while Arc::strong_count(&store) > 1 && Instant::now() < deadline {
            std::thread::sleep(CLOSE_POLL);
        }
    }
}
