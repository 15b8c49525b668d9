//! This machine's stores and files, as the catalog asks for them.

mod files;
mod watches;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use catalog::{Found, Stores};
use controller::VolumeId;
use engine::Backing;
use engine::storage::{self, Opened, Problem, Reading, Spec, Survey};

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
    fn survey(&self, spec: &Spec) -> Result<Found, Problem> {
        let survey = storage::survey(spec)?;
        let details = storage::details(spec, &survey);
        Ok(Found::new(survey, details))
    }

    fn open(
        &self,
        spec: &Spec,
        survey: &Survey,
        id: VolumeId,
        patience: Duration,
    ) -> Result<Opened, Problem> {
        storage::open(spec, survey, id, self.reactors, Instant::now() + patience)
    }

    fn grow(&self, backing: &Backing, bytes: u64) -> io::Result<()> {
        storage::measure(backing, Some(bytes)).map(drop)
    }

    fn preallocate(&self, backing: &Backing, path: &Path) -> Result<(), Problem> {
        storage::preallocate(backing, path)
    }

    fn anchor(&self, backing: &Backing, spec: &Spec, bytes: u64) -> Result<(), Problem> {
        storage::anchor(backing, spec, bytes)?;
        self.watches.iter().for_each(|watches| watches.add(backing.id, &spec.path));
        Ok(())
    }

    fn inspect(&self, backing: &Backing, errno: Option<i32>) -> Result<Reading, Problem> {
        // First, so that any change is either seen now or raises an event.
        self.watches.iter().for_each(|watches| watches.arm(backing));
        storage::inspect(backing, errno)
    }

    fn flush(&self, backing: &Backing) -> bool {
        backing.flush()
    }

    fn flush_everywhere(&self, backing: &Backing) -> bool {
        backing.flush_everywhere()
    }

    fn close(&self, backing: Arc<Backing>) {
        self.watches.iter().for_each(|watches| watches.remove(backing.id));
        // An inspection may still hold it, and with it the lock that the next opening needs.
        let deadline = Instant::now() + CLOSE_PATIENCE;
        while Arc::strong_count(&backing) > 1 && Instant::now() < deadline {
            std::thread::sleep(CLOSE_POLL);
        }
    }
}
