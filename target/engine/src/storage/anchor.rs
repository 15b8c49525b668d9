//! What an open store must stay: the one at its path, and no smaller than it is served.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, makedev};

use super::sysfs::Disk;
use super::tripwire::Tripwire;
use super::*;

pub(crate) struct Anchor {
    path: CString,
    pub(super) bytes: u64,
    pub(super) shared: bool,
    pub(super) hold: Hold,
}

pub(super) enum Hold {
    File {
        device: u64,
        inode: u64,
        tripwire: Option<Arc<Tripwire>>,
    },
    /// The kernel gives a disk's number again, but never its place in the sequence.
    Device {
        node: u64,
        sequence: u64,
        identity: String,
    },
}

/// From now on, and again after growth or a new path: hosts hear of a flush or an error only once
/// the store is known to be in place. Whoever calls this must serve
/// [`Control::next_inspection`](crate::Control::next_inspection).
pub fn anchor(backing: &Backing, spec: &Spec, bytes: u64) -> Result<(), Problem> {
    let failed = |error| Problem::io(&spec.path, &error);
    let Some(file) = &backing.file else { return Ok(()) };
    let (old, metadata) = (backing.anchor.load_full(), file.metadata().map_err(failed)?);
    let hold = if metadata.is_file() {
        let offset = Tripwire::offset_for(bytes);
        let same = old.as_ref().and_then(|old| old.tripwire().filter(|own| own.offset == offset));
        let idle = !spec.shared && old.as_ref().is_none_or(|old| old.bytes <= offset);
        let tripwire = same.cloned().or_else(|| Tripwire::set(file, offset, idle).map(Arc::new));
        image::mark_as_raw(file, metadata.len());
        Hold::File { device: metadata.dev(), inode: metadata.ino(), tripwire }
    } else {
        let disk = Disk::of_open(backing.claim.as_ref().unwrap_or(file)).map_err(failed)?;
        Hold::Device { node: metadata.rdev(), sequence: disk.sequence(), identity: disk.identity() }
    };
    // Asked after the new wire is set, so that no moment is unwatched.
    if old.as_ref().is_some_and(|old| old.was_cut()) {
        backing.set_broken();
    }
    let path = CString::new(spec.path.as_os_str().as_bytes()).map_err(|e| failed(e.into()))?;
    backing.anchor.store(Some(Arc::new(Anchor { path, bytes, shared: spec.shared, hold })));
    Ok(())
}

impl Anchor {
    pub(super) fn path(&self) -> &Path {
        OsStr::from_bytes(self.path.as_bytes()).as_ref()
    }

    fn tripwire(&self) -> Option<&Arc<Tripwire>> {
        match &self.hold {
            Hold::File { tripwire, .. } => tripwire.as_ref(),
            Hold::Device { .. } => None,
        }
    }

    pub(super) fn was_cut(&self) -> bool {
        self.tripwire().is_some_and(|tripwire| tripwire.is_tripped())
    }

    /// Asks only the kernel's caches, so that a reactor may. False also if they do not know.
    ///
    /// A device is taken on trust: what is written to it stays on it, whatever its path names.
    pub(crate) fn surely_holds(&self) -> bool {
        let Hold::File { device, inode, .. } = self.hold else { return true };
        let (flags, wanted) = (OFlags::PATH | OFlags::CLOEXEC, StatxFlags::INO | StatxFlags::SIZE);
        let found =
            rustix::fs::openat2(CWD, &*self.path, flags, Mode::empty(), ResolveFlags::CACHED)
                .and_then(|named| {
                    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
                    rustix::fs::statx(named, c"", flags, wanted)
                });
        found.is_ok_and(|found| {
            (makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino) == (device, inode)
                && found.stx_size >= self.bytes
        }) && !self.was_cut()
    }
}
