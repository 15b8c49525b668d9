//! An open backing store, as every reactor shares it.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use arc_swap::ArcSwapOption;
use controller::VolumeId;
use controller::io::Extent;
use rustix::io::Errno;

use crate::storage::{Anchor, Problem};

/// In `fences`: the store has lost data, and takes no more writes.
const BROKEN: u32 = 1 << 31;

/// What holds a namespace's blocks.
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

impl Medium {
    /// The backend's name, and its cache mode if it has one.
    pub fn describe(self) -> (&'static str, Option<&'static str>) {
        let cache = Some(if self.is_buffered() { "buffered" } else { "direct" });
        match self {
            Self::Null => ("null", None),
            Self::File { .. } => ("file", cache),
            Self::Block { .. } => ("block", cache),
            Self::Nvme(_) => ("passthrough", None),
        }
    }

    pub fn is_buffered(self) -> bool {
        matches!(self, Self::File { direct: false } | Self::Block { direct: false })
    }
}

/// Work for which io_uring has no operation, and so runs on another thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Discard(Extent),
    Copy {
        from: Extent,
        to: u64,
    },
    /// The state folder must know before the host does.
    RecordFlushFailure,
}

pub struct Backing {
    pub id: VolumeId,
    pub medium: Medium,
    pub(crate) file: Option<File>,
    /// In buffered mode, one for each reactor: the kernel tells each open file of a lost write
    /// only once, so a shared one would let a second flush succeed.
    pub(crate) sync_files: Vec<File>,
    /// The block device of a passthrough namespace, held so that nothing mounts it.
    pub(crate) claim: Option<File>,
    /// Writes of dead queues that may yet land. New writes wait until there are none.
    fences: AtomicU32,
    pub(crate) anchor: ArcSwapOption<Anchor>,
    /// Why it is broken.
    pub(crate) loss: OnceLock<Problem>,
    /// A write has ended since a flush last began.
    written: AtomicBool,
    /// Of two flushes through one open file, only one would hear of a failure.
    flushing: Mutex<()>,
    /// Failed flushes since the last were forgiven.
    flush_failures: AtomicU64,
    flush_failure_recorded: AtomicBool,
}

impl Backing {
    /// A store with no file: the null backend, or one that a simulated ring provides.
    pub fn new(id: VolumeId, medium: Medium) -> Self {
        Self {
            id,
            medium,
            file: None,
            sync_files: Vec::new(),
            claim: None,
            fences: AtomicU32::new(0),
            anchor: ArcSwapOption::empty(),
            loss: OnceLock::new(),
            written: AtomicBool::new(false),
            flushing: Mutex::new(()),
            flush_failures: AtomicU64::new(0),
            flush_failure_recorded: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn is_fenced(&self) -> bool {
        self.fences.load(SeqCst) != 0
    }

    pub(crate) fn fence(&self) {
        self.fences.fetch_add(1, SeqCst);
    }

    /// Returns whether that was the last.
    pub(crate) fn unfence(&self) -> bool {
        self.fences.fetch_sub(1, SeqCst) & !BROKEN == 1
    }

    /// A write past a shrunken file's end would leave a hole that reads as zeroes.
    pub fn set_broken(&self) {
        self.fences.fetch_or(BROKEN, SeqCst);
    }

    pub fn is_broken(&self) -> bool {
        self.fences.load(SeqCst) & BROKEN != 0
    }

    pub(crate) fn is_anchored(&self) -> bool {
        self.anchor.load().is_some()
    }

    /// Never waits for a disk, and so may fail to tell.
    pub(crate) fn is_surely_in_place(&self) -> bool {
        !self.is_broken() && self.anchor.load().as_ref().is_none_or(|anchor| anchor.surely_holds())
    }

    #[inline]
    pub(crate) fn note_write(&self) {
        // Reading first keeps the cache line shared among the reactors.
        if !self.written.load(SeqCst) {
            self.written.store(true, SeqCst);
        }
    }

    pub(crate) fn note_flush(&self) {
        self.written.store(false, SeqCst);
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
        let _alone = self.flushing.lock();
        let file = self.claim.as_ref().or(self.file.as_ref());
        if file.is_some_and(|file| file.sync_data().is_err()) {
            self.fail_flushes();
        }
        !self.flush_failed()
    }

    /// Flushes through every open file, since each is told of an old failure once and would
    /// otherwise bring it back. Returns whether all succeeded.
    pub fn flush_everywhere(&self) -> bool {
        let _alone = self.flushing.lock();
        let files = self.claim.as_ref().or(self.file.as_ref()).into_iter().chain(&self.sync_files);
        files.filter(|file| file.sync_data().is_err()).count() == 0
    }

    /// Discards a range of a block device, and waits for it.
    pub fn discard(&self, extent: Extent) -> Result<(), i32> {
        let file = self.file.as_ref().ok_or(libc::EOPNOTSUPP)?;
        nvme_sys::discard(file.as_fd(), extent.offset, extent.bytes)
            .map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))
    }

    /// Has the file system copy a range, by sharing blocks where it can, and waits for it.
    pub fn copy(&self, from: Extent, mut to: u64) -> Result<(), i32> {
        let (file, mut at) = (self.file.as_ref().ok_or(libc::EOPNOTSUPP)?, from.offset);
        while at < from.end() {
            let bytes = (from.end() - at) as usize;
            match rustix::fs::copy_file_range(file, Some(&mut at), file, Some(&mut to), bytes) {
                Ok(0) => return Err(libc::ENODATA),
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.raw_os_error()),
            }
        }
        Ok(())
    }

    /// The SMART log of a passthrough device; `None` for any other store.
    pub fn smart_log(&self) -> Option<std::io::Result<[u8; 512]>> {
        let file = self.file.as_ref().filter(|_| matches!(self.medium, Medium::Nvme(_)))?;
        Some(nvme_sys::smart_log(file.as_fd()))
    }
}
