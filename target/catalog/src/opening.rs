//! Opens and grows stores. All of it may block.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use backend::Store;
use backend::{Abilities, Problem, ProblemKind, Spec};
use controller::{Geometry, StoreId};

use crate::finding::{Expectation, Finding, Succession};
use crate::state::{Folder, Record, StoreKey};
use crate::wanted::Wanted;
use crate::world::Found;

/// A store that is being served.
#[derive(Clone)]
#[non_exhaustive]
pub struct Open {
    pub store: Arc<Store>,
    pub geometry: Geometry,
    /// As last stored.
    pub reservations: Option<Vec<u8>>,
    /// `None` for the null backend.
    pub(crate) found: Option<Found>,
    /// As it was opened: one opened for writing can also be served read-only.
    pub(crate) writable: bool,
    pub(crate) why_buffered: Option<String>,
    /// The unit in which it can deallocate, even while that is not offered.
    discard_bytes: u32,
}

impl Open {
    pub fn bytes(&self) -> u64 {
        self.geometry.blocks << self.geometry.block_shift
    }

    pub(crate) fn abilities(&self) -> Abilities {
        self.found.as_ref().map(Found::abilities).unwrap_or_default()
    }

    pub(crate) fn key(&self) -> Option<StoreKey> {
        StoreKey::of(self.found.as_ref()?)
    }

    /// Its failure domain.
    pub(crate) fn domain(&self) -> u64 {
        self.found.as_ref().and_then(|found| found.description.home.failure_domain()).unwrap_or(0)
    }

    /// Of the store that takes its place while this process runs.
    pub(crate) fn expectation(&self) -> Expectation {
        let file = self.key().filter(|_| self.abilities().known_by_path);
        file.map_or(Expectation::Nothing, Expectation::File)
    }

    /// Whether it can go on serving when its settings change, if the path still leads to it.
    pub(crate) fn suits(&self, old: &config::Store, new: &config::Store) -> bool {
        let block_size = 1 << self.geometry.block_shift;
        match (old, new) {
            (config::Store::Path(old), config::Store::Path(new)) => {
                let keeps_its_own = self.abilities().any_block_size || old.block_size.is_none();
                (new.cache, new.shared) == (old.cache, old.shared)
                    && new.block_size.map_or(keeps_its_own, |asked| asked == block_size)
                    && (self.writable || new.read_only && new.size == old.size)
            }
            (config::Store::Null { .. }, config::Store::Null { block_size: new, .. }) => {
                *new == block_size
            }
            _ => false,
        }
    }

    /// Those that need nothing of the store.
    pub(crate) fn take_settings(&mut self, wanted: &Wanted) {
        if let config::Store::Null { bytes, block_size } = wanted.namespace.store {
            (self.geometry.block_shift, self.discard_bytes) =
                (block_size.ilog2() as u8, block_size);
            self.geometry.deallocated_reads_zero = true;
            self.resize(bytes);
        }
        // A hole would give back the room that was set aside.
        self.geometry.discard_bytes =
            if wanted.options.preallocate { 0 } else { self.discard_bytes };
        if self.abilities().grows {
            self.geometry.deallocated_reads_zero = self.geometry.discard_bytes > 0;
        }
    }

    pub(crate) fn resize(&mut self, bytes: u64) {
        self.geometry.blocks = self.geometry.blocks.max(bytes >> self.geometry.block_shift);
        let served = self.bytes();
        self.found.iter_mut().for_each(|found| found.description.bytes = Some(served));
    }
}

pub enum Step {
    /// Before it is carried out, and afterwards with any growth.
    Keep(Box<Open>),
    Open(StoreId),
    Opened(Box<Open>, Opener),
    Leave(Problem),
}

/// What to do for one namespace.
pub struct Order {
    pub finding: Finding,
    pub step: Step,
    /// A store that is busy or unfit fails this namespace alone, and not the whole change.
    pub tolerant: bool,
}

impl Order {
    pub fn open(&self) -> Option<&Open> {
        match &self.step {
            Step::Keep(open) | Step::Opened(open, _) => Some(open),
            Step::Open(_) | Step::Leave(_) => None,
        }
    }

    pub fn grows(&self) -> bool {
        let present = self.finding.found().and_then(|found| found.description.bytes);
        self.finding.wanted.spec().zip(present).is_some_and(|(spec, bytes)| spec.size > Some(bytes))
    }

    /// What must be synced before its store is served.
    pub fn unsynced(&self) -> &[PathBuf] {
        if let Step::Opened(_, opener) = &self.step { &opener.unsynced } else { &[] }
    }
}

/// The wait for other processes' locks. Once it has been in vain, no other store waits.
#[derive(Clone)]
pub struct LockWait(Duration, Arc<AtomicBool>);

impl LockWait {
    pub fn new(time: Duration) -> Self {
        Self(time, Arc::default())
    }

    fn left(&self) -> Duration {
        if self.1.load(Relaxed) { Duration::ZERO } else { self.0 }
    }

    fn end(&self) {
        self.1.store(true, Relaxed);
    }
}

/// Opens one store, and remembers what that did to its file system.
pub struct Opener {
    folder: Folder,
    wait: LockWait,
    /// A sync has begun, and has not succeeded.
    in_doubt: Arc<AtomicBool>,
    created: Option<PathBuf>,
    unsynced: Vec<PathBuf>,
}

impl Opener {
    pub fn new(folder: Folder, wait: LockWait, in_doubt: Arc<AtomicBool>) -> Self {
        Self { folder, wait, in_doubt, created: None, unsynced: Vec::new() }
    }

    /// A failure leaves no new file behind.
    pub fn open(&mut self, finding: &Finding, id: StoreId) -> Result<Open, Problem> {
        self.try_open(finding, id).inspect_err(|_| {
            let _ = self.folder.remove(self.created.take().as_slice());
        })
    }

    pub fn remove_created(&self) {
        self.created.iter().for_each(|file| drop(self.folder.machine.remove(file)));
    }

    fn try_open(&mut self, finding: &Finding, id: StoreId) -> Result<Open, Problem> {
        let wanted = &finding.wanted;
        let reservations = match &finding.succession {
            Some(Succession::Return(removed)) => removed.reservations.clone().map(Vec::from),
            Some(Succession::Renewal(_)) => None,
            None if wanted.options.grouped => finding.inherited.reservations.clone(),
            None => self.folder.reservations(wanted.uuid())?,
        };
        let mut open = match wanted.spec().zip(finding.found()) {
            Some((spec, found)) => self.open_path(finding, spec, found.clone(), id)?,
            None => Open {
                store: Arc::new(Store::null(id)),
                geometry: Geometry::default(),
                reservations: None,
                found: None,
                writable: true,
                why_buffered: None,
                discard_bytes: 0,
            },
        };
        open.take_settings(wanted);
        if let Some(spec) = wanted.spec() {
            if wanted.options.preallocate {
                self.folder.machine.preallocate(&open.store, &spec.path)?;
            }
            self.folder.machine.anchor(&open.store, spec, open.bytes())?;
        }
        Ok(Open { reservations, ..open })
    }

    fn flush(&self, store: &Store) {
        self.in_doubt.store(true, Relaxed);
        self.in_doubt.store(!self.folder.machine.flush(store), Relaxed);
    }

    fn open_path(
        &mut self,
        Finding { wanted, record, .. }: &Finding,
        spec: &Spec,
        mut found: Found,
        id: StoreId,
    ) -> Result<Open, Problem> {
        let machine = &self.folder.machine;
        let opened = machine.open(spec, &found.description, id, self.wait.left());
        let mut opened = opened.inspect_err(|problem| {
            if problem.kind == ProblemKind::Busy {
                self.wait.end();
            }
        })?;
        if found.description.bytes.is_none() {
            self.created = Some(spec.path.clone());
            let born = machine.describe(spec, wanted.options)?;
            (found.description.home, found.details) = (born.description.home, born.details);
            found.description.identity = born.description.identity;
        } else if !opened.unsynced.is_empty() {
            // The sync of its new size may be the only one to hear that older writes were lost.
            self.flush(&opened.backing);
        } else if spec.size.is_some() && !spec.read_only && is_unrecorded(&found, record) {
            // A process that created or grew it may have died before it synced that.
            self.flush(&opened.backing);
            // A folder that this user cannot read is no reason to refuse a file that was there.
            let _ = machine.sync(&Vec::from_iter(spec.path.parent().map(PathBuf::from)));
        }
        self.unsynced.append(&mut opened.unsynced);
        let mut open = Open {
            store: Arc::new(opened.backing),
            geometry: opened.geometry,
            reservations: None,
            found: Some(found),
            writable: !wanted.namespace.read_only,
            why_buffered: opened.why_buffered,
            discard_bytes: opened.geometry.discard_bytes,
        };
        open.resize(0);
        Ok(open)
    }
}

/// Grows a store that stays, and preallocates it, as its settings ask. Returns its size.
pub fn adjust(folder: &Folder, open: &Open, wanted: &Wanted) -> Result<u64, Problem> {
    // Growing a file that has shrunk would hide the loss behind zeroes.
    let (Some(spec), Ok(reading)) = (wanted.spec(), folder.machine.inspect(&open.store, None))
    else {
        return Ok(open.bytes());
    };
    let larger = spec.size.filter(|&size| size > reading.bytes && open.abilities().grows);
    if let Some(size) = larger {
        folder.machine.grow(&open.store, size).map_err(|error| {
            let cause = format!("cannot grow {}: {error}", spec.path.display());
            Problem::new(ProblemKind::Unfit, cause, "check `size`, and the file system")
        })?;
    }
    if wanted.options.preallocate {
        folder.machine.preallocate(&open.store, &spec.path)?;
    }
    Ok(larger.unwrap_or(reading.bytes))
}

pub fn still_closing() -> Problem {
    Problem::new(ProblemKind::Busy, "its store is still closing", "wait for it")
}

/// Whether a file is another, or of another size, than the state folder knows.
fn is_unrecorded(found: &Found, record: &Option<Record>) -> bool {
    let is_known = |record: &Record| {
        record.inode == found.details.inode && Some(record.bytes) == found.description.bytes
    };
    found.abilities().grows && !record.as_ref().is_some_and(is_known)
}
