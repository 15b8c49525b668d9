//! This machine's stores and files, as the catalog asks for them.

mod board;
mod files;
mod images;
mod mark;
mod mounts;
mod walk;
mod watches;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use backend::Store;
use backend::{Description, Op, Opened, Problem, ProblemKind, Reading, Spec};
use catalog::{Found, Stores};
use config::Options;
use controller::StoreId;

use crate::shortage::{Lack, check_descriptors};
pub use board::Rados;
pub use mark::Mark;
pub use mounts::TABLE as MOUNT_TABLE;
pub use watches::Watches;

const MARK_POLL: Duration = Duration::from_millis(20);

static OPENED_REMOTE_STORE: AtomicBool = AtomicBool::new(false);

/// Even closing a file on a network or FUSE file system can wait for its server.
pub fn has_opened_remote_store() -> bool {
    OPENED_REMOTE_STORE.load(Relaxed)
}

fn is_in_ceph(path: &Path) -> bool {
    backend::rbd::name_in(path).is_some()
}

/// The default one only looks.
#[derive(Default)]
pub struct Local {
    reactors: usize,
    pub watches: Option<Arc<Watches>>,
    mounts: mounts::Mounts,
    mark: OnceLock<Mark>,
    /// The last process has kept one store for all of our patience, so no other is waited for.
    waited_in_vain: AtomicBool,
}

impl Local {
    pub fn new(reactors: usize, watches: Option<Arc<Watches>>) -> Self {
        Self { reactors, watches, ..Self::default() }
    }

    /// Once the state folder is locked, and before any store is opened.
    pub fn set_mark(&self, mark: Mark) {
        self.mark.get_or_init(|| mark);
    }

    /// For a store that the last process had a moment ago. One that it keeps counts as missing,
    /// since it comes back by itself.
    fn take_over(
        &self,
        spec: &Spec,
        patience: Duration,
        is_marked: impl Fn() -> bool,
        open: impl Fn(Duration) -> Result<Opened, Problem>,
    ) -> Result<Opened, Problem> {
        let deadline = Instant::now() + patience;
        // The lock of a file that is not shared is proof enough, and FUSE can be left with a stale mark.
        let lock_tells = !spec.shared && spec.path.is_file();
        loop {
            match (lock_tells || !is_marked()).then(|| open(Duration::ZERO)) {
                Some(Err(problem)) if problem.kind == ProblemKind::Busy => {}
                Some(outcome) => return outcome,
                None => {}
            }
            if self.waited_in_vain.load(Relaxed) || Instant::now() >= deadline {
                self.waited_in_vain.store(true, Relaxed);
                let cause =
                    format!("{} still has commands of the last process", spec.path.display());
                let cure = "check its disk or its file server; it is served once they have ended";
                return Err(Problem::new(ProblemKind::Missing, cause, cure));
            }
            std::thread::sleep(MARK_POLL);
        }
    }

    /// The same paths may now lead through other folders.
    pub fn mounts_changed(&self) {
        self.mounts.changed();
        self.watches.iter().for_each(|watches| watches.rearm_all());
    }
}

impl Stores for Local {
    fn domain_on_path(&self, path: &Path, position: usize) -> Option<u64> {
        match backend::remote_domain(path) {
            Some(domain) => (position == 0).then_some(domain),
            None => self.mounts.table().domain_on_path(path, position),
        }
    }

    fn describe(&self, spec: &Spec, options: Options) -> Result<Found, Problem> {
        let description = match options.passthrough {
            true => backend::describe_passthrough(spec)?,
            false => backend::describe(spec)?,
        };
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
        let open =
            |time| backend::open(spec, description, id, self.reactors, Instant::now() + time);
        if backend::remote_domain(&spec.path).is_some() {
            return open(patience);
        }
        let is_marked = || self.mark.get().is_some_and(|mark| mark.is_on(spec, description));
        let opened = match is_marked() {
            true => self.take_over(spec, patience, is_marked, open)?,
            false => open(patience)?,
        };
        if let Some((mark, [file, _])) = self.mark.get().zip(opened.backing.files(0)) {
            mark.put(file, spec, description);
        }
        OPENED_REMOTE_STORE.fetch_or(opened.backing.route().needs_thread(&Op::Sync), Relaxed);
        Ok(opened)
    }

    fn grow(&self, store: &Store, bytes: u64) -> io::Result<()> {
        store.measure(Some(bytes)).map(drop)
    }

    fn preallocate(&self, store: &Store, path: &Path) -> Result<(), Problem> {
        store.preallocate(path)
    }

    fn anchor(&self, store: &Store, spec: &Spec, bytes: u64) -> Result<(), Problem> {
        store.anchor(spec, bytes)?;
        if backend::remote_domain(&spec.path).is_none() {
            self.watches.iter().for_each(|watches| watches.add(store.id, &spec.path));
        }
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
