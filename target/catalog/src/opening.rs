//! Opens and grows stores. All of it may block.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use backend::Store;
use backend::{Abilities, Problem, ProblemKind, Spec};
use controller::{Geometry, StoreId};

use crate::finding::{Expectation, Finding, Succession};
use crate::state::{Folder, Record, StoreKey};
use crate::wanted::Wanted;
use crate::world::Found;

/// How long to wait for what a killed target, or a closing store, may still hold.
pub const PATIENCE: Duration = Duration::from_secs(5);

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

    fn resize(&mut self, bytes: u64) {
        self.geometry.blocks = self.geometry.blocks.max(bytes >> self.geometry.block_shift);
        let served = self.bytes();
        self.found.iter_mut().for_each(|found| found.description.bytes = Some(served));
    }
}

pub enum Step {
    /// Before it is carried out, and afterwards with any growth.
    Keep(Box<Open>),
    Open(StoreId),
    Opened(Box<Open>),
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
    fn open(&self) -> Option<&Open> {
        match &self.step {
            Step::Keep(open) | Step::Opened(open) => Some(open),
            Step::Open(_) | Step::Leave(_) => None,
        }
    }
}

/// Orders that succeed or fail together.
pub struct Batch {
    pub orders: Vec<Order>,
    /// What the state folder must get before any of them is served.
    pub writes: Vec<(PathBuf, Vec<u8>)>,
    /// Those of them that stand for a store that was never served.
    pub new_records: Vec<PathBuf>,
    /// Those of them that a removed namespace gets back from the identities.
    pub restored: Vec<PathBuf>,
    folder: Folder,
    patience: Duration,
    created: Vec<PathBuf>,
    unsynced: Vec<PathBuf>,
}

impl Batch {
    pub fn new(orders: Vec<Order>, folder: Folder, patience: Duration) -> Self {
        let (writes, new_records, restored, created, unsynced) = Default::default();
        Self { orders, writes, new_records, restored, folder, patience, created, unsynced }
    }

    /// On failure, says whose it is, and has undone all that can be.
    pub fn carry_out(mut self) -> Result<Self, (Option<Box<Wanted>>, Problem)> {
        let mut orders = std::mem::take(&mut self.orders);
        // Growth cannot be undone, so it comes last.
        orders.sort_by_key(|order| {
            let (spec, found) = (order.finding.wanted.spec(), order.finding.found());
            spec.zip(found.and_then(|found| found.description.bytes))
                .is_some_and(|(s, b)| s.size > Some(b))
        });
        let failure = orders.iter_mut().find_map(|order| {
            Some((Some(order.finding.wanted.clone().into()), self.take(order).err()?))
        });
        self.orders = orders;
        match failure.or_else(|| Some((None, self.sync().err()?))) {
            Some(failure) => {
                self.undo();
                Err(failure)
            }
            None => {
                self.list_writes();
                Ok(self)
            }
        }
    }

    pub fn undo(self) {
        // While their locks still keep others from taking them.
        self.created.iter().for_each(|file| drop(self.folder.machine.remove(file)));
        for order in self.orders {
            if let Step::Opened(open) = order.step {
                self.folder.machine.close(open.store);
            }
        }
    }

    /// Holds the stores that stay to their new sizes and paths, once nothing else can fail.
    pub fn anchor_kept(&self, changed: impl Fn(&Wanted, &Open) -> bool) {
        for Order { finding: Finding { wanted, .. }, step, .. } in &self.orders {
            if let (Step::Keep(open), Some(spec)) = (step, wanted.spec())
                && changed(wanted, open)
            {
                // It fails only for a store that has gone, as the next inspection finds.
                let _ = self.folder.machine.anchor(&open.store, spec, open.bytes());
            }
        }
    }

    fn take(&mut self, order: &mut Order) -> Result<(), Problem> {
        let created = self.created.len();
        match &mut order.step {
            Step::Keep(open) => self.adjust(open, &order.finding.wanted)?,
            &mut Step::Open(id) => match self.open(&order.finding, id) {
                Ok(open) => order.step = Step::Opened(open.into()),
                Err(problem) if problem.kind == ProblemKind::Missing || order.tolerant => {
                    let _ = self.folder.remove(&self.created.split_off(created));
                    order.step = Step::Leave(problem);
                }
                Err(problem) => return Err(problem),
            },
            Step::Opened(_) | Step::Leave(_) => {}
        }
        Ok(())
    }

    fn open(&mut self, finding: &Finding, id: StoreId) -> Result<Open, Problem> {
        let wanted = &finding.wanted;
        let reservations = match &finding.succession {
            Some(Succession::Return(removed)) => removed.reservations.clone().map(Vec::from),
            Some(Succession::Renewal(_)) => None,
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
        self.apply_settings(&mut open, wanted)?;
        if let Some(spec) = wanted.spec() {
            self.folder.machine.anchor(&open.store, spec, open.bytes())?;
        }
        Ok(Open { reservations, ..open })
    }

    fn open_path(
        &mut self,
        Finding { wanted, record, .. }: &Finding,
        spec: &Spec,
        mut found: Found,
        id: StoreId,
    ) -> Result<Open, Problem> {
        let machine = &self.folder.machine;
        let opened = machine.open(spec, &found.description, id, self.patience);
        // One wait serves them all.
        let mut opened = opened.inspect_err(|problem| {
            self.patience *= u32::from(problem.kind != ProblemKind::Busy);
        })?;
        if found.description.bytes.is_none() {
            self.created.push(spec.path.clone());
            let born = machine.describe(spec)?;
            (found.description.home, found.details) = (born.description.home, born.details);
        } else if !opened.unsynced.is_empty() {
            // The sync of its new size may be the only one to hear that older writes were lost.
            machine.flush(&opened.backing);
        } else if spec.size.is_some() && !spec.read_only && is_unrecorded(&found, record) {
            // A process that created or grew it may have died before it synced that.
            machine.flush(&opened.backing);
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

    /// Takes up a larger `size`, or a store that has been grown from outside.
    fn adjust(&self, open: &mut Open, wanted: &Wanted) -> Result<(), Problem> {
        if let Some(spec) = wanted.spec() {
            // Growing a file that has shrunk would hide the loss behind zeroes.
            let Ok(reading) = self.folder.machine.inspect(&open.store, None) else {
                return Ok(());
            };
            let larger = spec.size.filter(|&size| size > reading.bytes && open.abilities().grows);
            if let Some(size) = larger {
                self.folder.machine.grow(&open.store, size).map_err(|error| {
                    let cause = format!("cannot grow {}: {error}", spec.path.display());
                    Problem::new(ProblemKind::Unfit, cause, "check `size`, and the file system")
                })?;
            }
            open.resize(larger.unwrap_or(reading.bytes));
        }
        self.apply_settings(open, wanted)
    }

    fn apply_settings(&self, open: &mut Open, wanted: &Wanted) -> Result<(), Problem> {
        match &wanted.namespace.store {
            &config::Store::Null { bytes, block_size } => {
                (open.geometry.block_shift, open.discard_bytes) =
                    (block_size.ilog2() as u8, block_size);
                open.geometry.deallocated_reads_zero = true;
                open.resize(bytes);
            }
            config::Store::Path(spec) if wanted.options.preallocate => {
                self.folder.machine.preallocate(&open.store, &spec.path)?
            }
            config::Store::Path(_) => {}
        }
        // A hole would give back the room that was set aside.
        open.geometry.discard_bytes =
            if wanted.options.preallocate { 0 } else { open.discard_bytes };
        if open.abilities().grows {
            open.geometry.deallocated_reads_zero = open.geometry.discard_bytes > 0;
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<(), Problem> {
        self.unsynced.sort();
        self.unsynced.dedup();
        self.folder.machine.sync(&self.unsynced).map_err(|error| {
            let cause = format!("cannot sync a file that was created or grown: {error}");
            Problem::new(ProblemKind::Missing, cause, "check its disk, and the room on it")
        })?;
        // A namespace's record and identity are not written again if they read right.
        if self.orders.iter().all(|order| matches!(order.step, Step::Keep(_))) {
            return Ok(());
        }
        self.folder.settle().map_err(|error| {
            let cause = format!("cannot sync the state folder: {error}");
            Problem::new(ProblemKind::Missing, cause, "check its disk")
        })
    }

    fn list_writes(&mut self) {
        let (folder, real) = (&self.folder, self.folder.machine.real_path(&self.folder.path));
        for order in &self.orders {
            let Finding { wanted, succession, record: before, .. } = &order.finding;
            let found = order.open().and_then(|open| open.found.as_ref());
            let mut record = found.map(|found| Record::of(&wanted.title, found, &real));
            if let Some(Succession::Return(removed)) = succession {
                record = record.or(removed.record.clone());
                self.restored.extend(folder.files_of(wanted.uuid()));
                let file = folder.reservations_file(wanted.uuid());
                self.writes.extend(removed.reservations.clone().map(|text| (file, text.into())));
            }
            let stored = || Record::load(folder, wanted.uuid()).ok().flatten();
            let Some(record) =
                record.filter(|new| succession.is_some() || stored().as_ref() != Some(new))
            else {
                continue;
            };
            self.writes.push(record.file(folder, wanted.uuid()));
            if before.is_none() && matches!(order.step, Step::Opened(_)) {
                self.new_records.push(folder.record_file(wanted.uuid()));
            }
        }
    }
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
