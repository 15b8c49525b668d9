//! An open file, and whether it is still the one at its path.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use controller::io::Extent;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, makedev};
use rustix::io::Errno;

use super::room;
use super::tripwire::Tripwire;
use crate::description::Reading;
use crate::failure::Failure;
use crate::handle::{Grown, Handle};
use crate::kernel::anchor::Anchor;
use crate::kernel::descriptors::{Descriptors, own_link, reopen};
use crate::kernel::image;
use crate::problem::Problem;
use crate::spec::Spec;

pub struct OpenFile {
    descriptors: Descriptors,
    hold: ArcSwapOption<Hold>,
}

struct Hold {
    anchor: Anchor,
    /// Of its file system and its inode.
    numbers: (u64, u64),
    tripwire: Option<Arc<Tripwire>>,
}

impl OpenFile {
    pub fn new(descriptors: Descriptors) -> Self {
        Self { descriptors, hold: ArcSwapOption::empty() }
    }

    fn file(&self) -> &File {
        self.descriptors.data()
    }
}

impl Handle for OpenFile {
    fn name(&self) -> &'static str {
        "file"
    }

    fn descriptors(&self) -> Option<&Descriptors> {
        Some(&self.descriptors)
    }

    fn measure(&self, at_least: Option<u64>) -> io::Result<Option<Grown>> {
        let present = self.file().metadata()?.len();
        let Some(bytes) = at_least.filter(|&bytes| bytes > present) else {
            return Ok(Some(Grown { bytes: present, unsynced: false }));
        };
        self.file().set_len(bytes)?;
        Ok(Some(Grown { bytes, unsynced: true }))
    }

    fn preallocate(&self, path: &Path) -> Result<(), Problem> {
        room::preallocate(self.file(), path)
    }

    fn copy(&self, from: Extent, mut to: u64) -> Result<(), i32> {
        let (file, mut at) = (self.file(), from.offset);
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

    fn path_to_watch(&self) -> Option<PathBuf> {
        Some(own_link(self.file()))
    }

    fn anchor(&self, spec: &Spec, bytes: u64) -> Result<bool, Problem> {
        let metadata = self.file().metadata().map_err(|error| Problem::io(&spec.path, &error))?;
        let (old, offset) = (self.hold.load_full(), Tripwire::offset_for(bytes));
        let same = old.as_ref().and_then(|old| old.tripwire.clone());
        let idle = !spec.shared && old.as_ref().is_none_or(|old| old.anchor.bytes() <= offset);
        let tripwire = (same.filter(|own| own.offset == offset))
            .or_else(|| Tripwire::set(self.file(), offset, idle).map(Arc::new));
        image::mark_as_raw(self.file(), metadata.len());
        // Asked after the new wire is set, so that no moment is unwatched.
        let whole = !old.is_some_and(|old| old.was_cut());
        let (anchor, numbers) = (Anchor::new(spec, bytes)?, (metadata.dev(), metadata.ino()));
        self.hold.store(Some(Arc::new(Hold { anchor, numbers, tripwire })));
        Ok(whole)
    }

    fn is_anchored(&self) -> bool {
        self.hold.load().is_some()
    }

    fn is_surely_in_place(&self) -> bool {
        self.hold.load().as_ref().is_none_or(|hold| hold.is_in_caches() && !hold.was_cut())
    }

    fn inspect(&self, errno: Option<i32>, met_end: bool) -> Result<Reading, Problem> {
        let Some(hold) = self.hold.load_full() else { return Ok(Reading::default()) };
        let reading = hold.read(self.file(), errno)?;
        hold.anchor.judge(self.file(), reading, met_end || hold.was_cut(), errno)
    }
}

impl Hold {
    fn was_cut(&self) -> bool {
        self.tripwire.as_ref().is_some_and(|tripwire| tripwire.is_tripped())
    }

    /// Whether the kernel's caches say that the path leads to the whole file.
    fn is_in_caches(&self) -> bool {
        let (flags, wanted) = (OFlags::PATH | OFlags::CLOEXEC, StatxFlags::INO | StatxFlags::SIZE);
        let path = self.anchor.c_path();
        let named = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED);
        let found = named.and_then(|named| {
            rustix::fs::statx(named, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted)
        });
        found.is_ok_and(|found| {
            (makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino) == self.numbers
                && found.stx_size >= self.anchor.bytes()
        })
    }

    fn read(&self, file: &File, errno: Option<i32>) -> Result<Reading, Problem> {
        let is_own = |other: &Metadata| (other.dev(), other.ino()) == self.numbers;
        let deleted = || self.anchor.changed("was deleted while it was served");
        let named = self.anchor.path().metadata();
        let replaced = named.as_ref().is_ok_and(|named| !is_own(named));
        let metadata = match file.metadata() {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => None,
            other => Some(other.map_err(|error| self.anchor.gone(error))?),
        };
        // Asking a server would cost it a call for each file and second.
        let is_local = self.tripwire.is_some();
        if metadata.is_some() && (errno.is_some() || named.is_err() || is_local) {
            self.check_file_system(file)?;
        }
        if replaced {
            return Err(self
                .anchor
                .changed("was replaced or hidden by another file while it was served"));
        }
        let metadata = metadata.filter(|metadata| metadata.nlink() > 0).ok_or_else(deleted)?;
        // Any other error says nothing of what is at the path.
        let absent = [libc::ENOENT, libc::ENOTDIR, libc::ELOOP].map(Some);
        let renamed_to = match named {
            Err(error) if absent.contains(&error.raw_os_error()) => {
                let hidden = "was deleted, unmounted or hidden by a mount while it was served";
                Some(Self::present_name(file, is_own).ok_or_else(|| self.anchor.changed(hidden))?)
            }
            _ => None,
        };
        Ok(Reading { bytes: metadata.len(), room: room::of(file, &metadata), renamed_to })
    }

    /// One that has lost its disk or its server still answers `fstat` from memory, but opens nothing.
    fn check_file_system(&self, file: &File) -> Result<(), Problem> {
        let dead = |errno| errno == libc::EIO || Failure::of(errno) == Failure::Unreachable;
        match reopen(file) {
            Err(error) if error.raw_os_error().is_some_and(dead) => Err(self.anchor.gone(error)),
            _ => Ok(()),
        }
    }

    /// The name by which the file can be opened now, if it has one.
    fn present_name(file: &File, is_own: impl Fn(&Metadata) -> bool) -> Option<PathBuf> {
        // It may be renamed again between the two calls.
        const TRIES: usize = 8;
        let name = (0..TRIES).find_map(|_| {
            let name = std::fs::read_link(own_link(file)).ok()?;
            match name.metadata() {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Some(name),
                other => other.is_ok_and(|found| is_own(&found)).then_some(name),
            }
        })?;
        // NFS and FUSE delete an open file by renaming it.
        let last = name.file_name()?.as_encoded_bytes();
        (!last.starts_with(b".nfs") && !last.starts_with(b".fuse_hidden")).then_some(name)
    }
}
