//! An open store, as every reactor shares it.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use controller::io::{Extent, Kind};
use controller::{Geometry, Protection, StoreId};

use crate::description::Reading;
use crate::handle::{Handle, Nothing};
use crate::kernel::descriptors::Descriptors;
use crate::kernel::route::Route;
use crate::library::Library;
use crate::problem::Problem;
use crate::spec::Spec;

/// In `fences`: the store has lost data, and takes no more writes.
const BROKEN: u32 = 1 << 31;

/// How a store is reached. Only the kinds ask; all others ask the store or its channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Null,
    File { direct: bool },
    Block { direct: bool },
    Nvme(Passthrough),
}

/// What an NVMe device can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passthrough {
    pub nsid: u32,
    pub max_bytes: u32,
    pub writes_zeroes: bool,
}

/// What else decides how a device is driven.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriveTraits {
    /// The kernel passes no Flush through, so its block device is synced.
    pub flush_refused: bool,
    /// It may have several controllers, among which the kernel picks one that is live.
    pub multipath: bool,
    /// Its writes must come in order.
    pub zoned: bool,
    pub protection: Option<Protection>,
    /// Each block's tuple follows it in the data, and is not in a buffer apart.
    pub extended_blocks: bool,
    /// The most that a block device takes without the kernel splitting it.
    pub piece_bytes: Option<u32>,
}

impl Medium {
    pub fn is_buffered(self) -> bool {
        matches!(self, Self::File { direct: false } | Self::Block { direct: false })
    }
}

/// A store that is open and claimed.
pub struct Opened {
    pub backing: Store,
    pub geometry: Geometry,
    /// Why it is not served with O_DIRECT, where the operator did not ask for that.
    pub why_buffered: Option<String>,
    /// Files and folders that must be synced before the new size can be relied on.
    pub unsynced: Vec<PathBuf>,
}

pub struct Store {
    pub id: StoreId,
    pub medium: Medium,
    pub(crate) drive: DriveTraits,
    handle: Box<dyn Handle>,
    /// Writes of dead queues that may yet land. New writes wait until there are none.
    fences: AtomicU32,
    /// Why it is broken.
    loss: OnceLock<Problem>,
    /// A write has ended since a flush last began.
    written: AtomicBool,
    used: AtomicBool,
    /// Of two flushes through one open file, only one would hear of a failure.
    flushing: Mutex<()>,
    /// Failed flushes since the last were forgiven.
    flush_failures: AtomicU64,
    flush_failure_recorded: AtomicBool,
    syncs_begun: AtomicU64,
    syncs_ended: AtomicU64,
    sync_news: OnceLock<Arc<AtomicBool>>,
    progress_ns: [AtomicU64; 2],
}

impl Store {
    /// A store with no file: the null backend, or one that a simulated ring provides.
    pub fn new(id: StoreId, medium: Medium) -> Self {
        Self::with_handle(id, medium, Nothing)
    }

    pub fn null(id: StoreId) -> Self {
        Self::new(id, Medium::Null)
    }

    pub(crate) fn with_handle(id: StoreId, medium: Medium, handle: impl Handle) -> Self {
        Self {
            id,
            medium,
            drive: DriveTraits::default(),
            handle: Box::new(handle),
            fences: AtomicU32::new(0),
            loss: OnceLock::new(),
            written: AtomicBool::new(false),
            used: AtomicBool::new(false),
            flushing: Mutex::new(()),
            flush_failures: AtomicU64::new(0),
            flush_failure_recorded: AtomicBool::new(false),
            syncs_begun: AtomicU64::new(0),
            syncs_ended: AtomicU64::new(0),
            sync_news: OnceLock::new(),
            progress_ns: Default::default(),
        }
    }

    /// For a [`Medium::Nvme`] or a [`Medium::Block`].
    pub fn with_drive(self, drive: DriveTraits) -> Self {
        Self { drive, ..self }
    }

    pub fn protection(&self) -> Option<Protection> {
        self.drive.protection
    }

    /// Its kind's name, and its cache mode if it has one, as `status` shows them.
    pub fn mode(&self) -> (&'static str, Option<&'static str>) {
        let cache = match self.medium {
            Medium::File { direct } | Medium::Block { direct } => Some(direct),
            Medium::Null | Medium::Nvme(_) => None,
        };
        (self.handle.name(), cache.map(|direct| if direct { "direct" } else { "buffered" }))
    }

    /// For a reactor's ring: the file for data, and the one for flushes.
    pub fn files(&self, reactor: usize) -> Option<[&Arc<File>; 2]> {
        Some(self.handle.descriptors()?.for_reactor(reactor))
    }

    /// For a reactor's threads, if it has no [files](Self::files).
    pub fn library(&self) -> Option<Arc<dyn Library>> {
        self.handle.library().map(|(library, _)| library)
    }

    pub fn route(&self) -> Route {
        let own = self.handle.descriptors().map(Descriptors::route);
        own.or_else(|| Some(self.handle.library()?.1)).unwrap_or(Route::alone(!self.id.0))
    }

    /// When a reactor last saw it end a command that only reads, and one that writes or flushes.
    pub fn progress_ns(&self) -> &[AtomicU64; 2] {
        &self.progress_ns
    }

    #[inline]
    pub fn is_fenced(&self) -> bool {
        self.fences.load(SeqCst) != 0
    }

    pub fn fence(&self) {
        self.fences.fetch_add(1, SeqCst);
    }

    /// Returns whether that was the last.
    pub fn unfence(&self) -> bool {
        self.fences.fetch_sub(1, SeqCst) & !BROKEN == 1
    }

    /// A write past a shrunken file's end would leave a hole that reads as zeroes.
    pub fn set_broken(&self) {
        self.fences.fetch_or(BROKEN, SeqCst);
    }

    pub fn is_broken(&self) -> bool {
        self.fences.load(SeqCst) & BROKEN != 0
    }

    /// From now on, and again after growth or a new path: hosts hear of a flush or an error only
    /// once the store is known to be in place, for which reactors ask to have it inspected.
    pub fn anchor(&self, spec: &Spec, bytes: u64) -> Result<(), Problem> {
        if !self.handle.anchor(spec, bytes)? {
            self.set_broken();
        }
        Ok(())
    }

    pub fn is_anchored(&self) -> bool {
        self.handle.is_anchored()
    }

    /// Never waits for a disk, and so may fail to tell.
    pub fn is_surely_in_place(&self) -> bool {
        !self.is_broken() && self.handle.is_surely_in_place()
    }

    /// Fails with `Missing` if the store has gone, and with `Unconfirmed` if data is at stake.
    /// Either breaks it for good. `errno` is that of a command that has just failed.
    pub fn inspect(&self, errno: Option<i32>) -> Result<Reading, Problem> {
        if let Some(loss) = self.loss.get() {
            return Err(loss.clone());
        }
        // Only a read that met the end breaks a store without saying why.
        self.handle.inspect(errno, self.is_broken()).map_err(|problem| {
            let first = self.loss.get_or_init(|| problem).clone();
            self.set_broken();
            first
        })
    }

    /// A path at which changes to its contents raise events, whatever has become of its own.
    pub fn path_to_watch(&self) -> Option<PathBuf> {
        self.handle.path_to_watch()
    }

    /// A command is done, and not yet durable.
    #[inline(always)]
    pub fn note(&self, kind: Kind) {
        // Reading first keeps the cache line shared among the reactors.
        if kind.writes() && !self.written.load(SeqCst) {
            self.written.store(true, SeqCst);
        }
        self.note_use();
    }

    #[inline(always)]
    pub fn note_use(&self) {
        if !self.used.load(SeqCst) {
            self.used.store(true, SeqCst);
        }
    }

    /// Whether it has done a command since the last call, or has itself heard of a change.
    pub fn take_use(&self) -> bool {
        let has_news = self.handle.take_news();
        self.used.load(SeqCst) && self.used.swap(false, SeqCst) || has_news
    }

    pub fn note_flush(&self) {
        self.written.store(false, SeqCst);
    }

    /// From now on `news` is set whenever a sync begins or fails, so that nobody need keep asking.
    pub fn tell_of_syncs(&self, news: &Arc<AtomicBool>) {
        self.sync_news.get_or_init(|| news.clone()).store(true, SeqCst);
    }

    fn tell_of_sync(&self) {
        if let Some(news) = self.sync_news.get().filter(|news| !news.load(SeqCst)) {
            news.store(true, SeqCst);
        }
    }

    /// For a sync that a ring makes. If the process ends before `end_sync`, nobody hears whether
    /// it failed.
    pub fn begin_sync(&self) {
        self.syncs_begun.fetch_add(1, SeqCst);
        self.tell_of_sync();
    }

    /// After any [`fail_flushes`](Self::fail_flushes) for it.
    pub fn end_sync(&self) {
        self.syncs_ended.fetch_add(1, SeqCst);
    }

    /// Counts a sync that is waited for. `sync` also sees to any failure.
    pub fn count_sync<T>(&self, sync: impl FnOnce() -> T) -> T {
        self.begin_sync();
        let outcome = sync();
        self.end_sync();
        outcome
    }

    fn sync_alone<T>(&self, sync: impl FnOnce() -> T) -> T {
        self.count_sync(|| {
            let _alone = self.flushing.lock();
            sync()
        })
    }

    /// The syncs that have ended, if one is under way.
    pub fn syncing_after(&self) -> Option<u64> {
        Some(self.syncs_ended.load(SeqCst)).filter(|&ended| ended < self.syncs_begun.load(SeqCst))
    }

    /// Whether an acknowledged write may still be in a volatile cache.
    pub fn has_unflushed_writes(&self) -> bool {
        self.written.load(SeqCst)
    }

    pub fn flush_failed(&self) -> bool {
        self.flush_failures.load(SeqCst) > 0
    }

    /// Fails every flush from now on.
    pub fn fail_flushes(&self) {
        self.flush_failures.fetch_add(1, SeqCst);
        self.tell_of_sync();
    }

    pub fn flush_failure_recorded(&self) -> bool {
        self.flush_failure_recorded.load(SeqCst)
    }

    /// Follows the state folder: sets the failure that it holds, or clears one.
    pub fn set_recorded_flush_failure(&self, failed: bool) {
        self.flush_failure_recorded.store(failed, SeqCst);
        match failed {
            true => self.flush_failures.fetch_max(1, SeqCst),
            false => self.flush_failures.swap(0, SeqCst),
        };
    }

    /// How many flushes have failed, for [`forgive`](Self::forgive).
    pub fn flush_failures(&self) -> u64 {
        self.flush_failures.load(SeqCst)
    }

    /// Lets flushes succeed again, unless more than `failures` have failed by now.
    pub fn forgive(&self, failures: u64) -> bool {
        let same = self.flush_failures.compare_exchange(failures, 0, SeqCst, SeqCst).is_ok();
        self.flush_failure_recorded.fetch_and(!same, SeqCst);
        same
    }

    /// Makes completed writes durable, and waits for it. A failure sticks.
    pub fn flush(&self) -> bool {
        self.sync_alone(|| {
            if !self.handle.sync(false) {
                self.fail_flushes();
            }
            !self.flush_failed()
        })
    }

    /// Flushes through every open file, since each is told of an old failure once and would
    /// otherwise bring it back. Returns whether all succeeded.
    pub fn flush_everywhere(&self) -> bool {
        self.sync_alone(|| self.handle.sync(true))
    }

    /// Its size now, after growing it to `at_least` if it can. An error if it has gone.
    pub fn measure(&self, at_least: Option<u64>) -> io::Result<Option<u64>> {
        let Some(grown) = self.handle.measure(at_least)? else { return Ok(None) };
        if let Some(own) = self.handle.descriptors().filter(|_| grown.unsynced) {
            // It covers hosts' writes too, and may be the only one to hear of their loss.
            self.sync_alone(|| own.data().sync_all().inspect_err(|_| self.fail_flushes()))?;
        }
        Ok(Some(grown.bytes))
    }

    /// Takes all of its room, so that no write can fail for want of it. `path` is for the error.
    pub fn preallocate(&self, path: &Path) -> Result<(), Problem> {
        self.handle.preallocate(path)
    }

    /// Does a [`Job::Discard`](crate::Job::Discard), and waits for it.
    pub fn discard(&self, extent: Extent) -> Result<(), i32> {
        self.handle.discard(extent)
    }

    /// Does a [`Job::Copy`](crate::Job::Copy), by sharing blocks where it can, and waits for it.
    pub fn copy(&self, from: Extent, to: u64) -> Result<(), i32> {
        self.handle.copy(from, to)
    }

    pub fn has_smart_log(&self) -> bool {
        self.handle.has_smart_log()
    }

    /// `None` if it has none of its own.
    pub fn smart_log(&self) -> Option<io::Result<[u8; 512]>> {
        let own = self.handle.descriptors().filter(|_| self.has_smart_log())?;
        Some(nvme_sys::smart_log(own.data().as_fd()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// Its sync meets the test twice: once it has begun, and before it ends.
    struct Slow(Arc<Barrier>);

    impl Handle for Slow {
        fn name(&self) -> &'static str {
            "slow"
        }

        fn sync(&self, _: bool) -> bool {
            self.0.wait();
            self.0.wait();
            true
        }
    }

    #[test]
    fn each_flush_shows_for_as_long_as_it_lasts() {
        let (meeting, news) = (Arc::new(Barrier::new(2)), Arc::default());
        let store = Store::with_handle(StoreId(1), Medium::Null, Slow(meeting.clone()));
        store.tell_of_syncs(&news);
        for (ended, flush) in (0..).zip([Store::flush, Store::flush_everywhere]) {
            news.store(false, SeqCst);
            let seen = std::thread::scope(|scope| {
                scope.spawn(|| flush(&store));
                meeting.wait();
                (store.syncing_after(), news.load(SeqCst), meeting.wait())
            });
            assert_eq!((seen.0, seen.1, store.syncing_after()), (Some(ended), true, None));
        }
    }
}
