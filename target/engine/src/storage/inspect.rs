//! Tells whether an open store is still what its [anchor](super::anchor) says.

use std::fs::Metadata;

use super::anchor::{Anchor, Hold};
use super::sysfs::Disk;
use super::*;
use crate::failure::Failure;

/// A store that is in place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// More than is served, if it has grown.
    pub bytes: u64,
    /// For a file.
    pub room: Option<Room>,
    /// Where it is now, if nothing is at its path.
    pub renamed_to: Option<PathBuf>,
}

/// Fails with `Missing` if the store has gone, and with `Unconfirmed` if data is at stake. Either
/// breaks the opening for good. `errno` is that of a command that has just failed.
pub fn inspect(backing: &Backing, errno: Option<i32>) -> Result<Reading, Problem> {
    if let Some(loss) = backing.loss.get() {
        return Err(loss.clone());
    }
    let file = backing.claim.as_ref().or(backing.file.as_ref());
    let Some((anchor, file)) = backing.anchor.load_full().zip(file) else {
        return Ok(Reading::default());
    };
    // Only a read that met the end breaks an opening without saying why.
    let inspection = Inspection { anchor: &anchor, file, errno, met_end: backing.is_broken() };
    inspection.run().map_err(|problem| {
        let first = backing.loss.get_or_init(|| problem).clone();
        backing.set_broken();
        first
    })
}

struct Inspection<'a> {
    anchor: &'a Anchor,
    file: &'a File,
    errno: Option<i32>,
    met_end: bool,
}

impl Inspection<'_> {
    fn run(&self) -> Result<Reading, Problem> {
        let reading = match &self.anchor.hold {
            &Hold::File { device, inode, .. } => self.file((device, inode))?,
            Hold::Device { node, sequence, identity } => self.device(*node, *sequence, identity)?,
        };
        let served = self.anchor.bytes;
        if reading.bytes < served {
            return Err(
                self.changed(format!("has shrunk from {served} to {} bytes", reading.bytes))
            );
        }
        if self.met_end || self.anchor.was_cut() {
            return Err(self.changed("was truncated, and has grown again since"));
        }
        let Some(errno) = self.errno else { return Ok(reading) };
        match Failure::of(errno) {
            Failure::Unreachable => Err(self.gone(io::Error::from_raw_os_error(errno))),
            // The other target may reach it, so hosts are better sent there.
            Failure::Medium if self.anchor.shared && !answers(self.file, served) => {
                Err(self.gone("it answers no read"))
            }
            _ => Ok(reading),
        }
    }

    fn file(&self, own: (u64, u64)) -> Result<Reading, Problem> {
        let is_own = |other: &Metadata| (other.dev(), other.ino()) == own;
        let deleted = || self.changed("was deleted while it was served");
        let named = self.anchor.path().metadata();
        let replaced = named.as_ref().is_ok_and(|named| !is_own(named));
        let metadata = match self.file.metadata() {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => None,
            other => Some(other.map_err(|error| self.gone(error))?),
        };
        if metadata.is_some() && (self.errno.is_some() || named.is_err()) {
            self.check_file_system()?;
        }
        if replaced {
            return Err(self.changed("was replaced or hidden by another file while it was served"));
        }
        let metadata = metadata.filter(|metadata| metadata.nlink() > 0).ok_or_else(deleted)?;
        // Any other error says nothing of what is at the path.
        let absent = [libc::ENOENT, libc::ENOTDIR, libc::ELOOP].map(Some);
        let renamed_to = match named {
            Err(error) if absent.contains(&error.raw_os_error()) => {
                let hidden = "was deleted, unmounted or hidden by a mount while it was served";
                Some(self.present_name(is_own).ok_or_else(|| self.changed(hidden))?)
            }
            _ => None,
        };
        Ok(Reading { bytes: metadata.len(), room: Room::of(self.file, &metadata), renamed_to })
    }

    /// One that has lost its disk or its server still answers `fstat` from memory, but opens nothing.
    fn check_file_system(&self) -> Result<(), Problem> {
        let dead = |errno| errno == libc::EIO || Failure::of(errno) == Failure::Unreachable;
        match reopen(self.file) {
            Err(error) if error.raw_os_error().is_some_and(dead) => Err(self.gone(error)),
            _ => Ok(()),
        }
    }

    /// The name by which the file can be opened now, if it has one.
    fn present_name(&self, is_own: impl Fn(&Metadata) -> bool) -> Option<PathBuf> {
        // It may be renamed again between the two calls.
        const TRIES: usize = 8;
        let name = (0..TRIES).find_map(|_| {
            let name = std::fs::read_link(own_link(self.file)).ok()?;
            match name.metadata() {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Some(name),
                other => other.is_ok_and(|found| is_own(&found)).then_some(name),
            }
        })?;
        // NFS and FUSE delete an open file by renaming it.
        let last = name.file_name()?.as_encoded_bytes();
        (!last.starts_with(b".nfs") && !last.starts_with(b".fuse_hidden")).then_some(name)
    }

    fn device(&self, node: u64, sequence: u64, identity: &str) -> Result<Reading, Problem> {
        let present = |disk: &Disk| disk.sequence() == sequence && !disk.is_offline();
        // Neither call needs a descriptor, so running out of them does not look like a loss.
        let bytes = rustix::fs::seek(self.file, rustix::fs::SeekFrom::End(0)).unwrap_or(0);
        let disk = Disk::of_open(self.file).ok().filter(|_| bytes > 0);
        let disk = disk.filter(|disk| disk.sequence() == 0 || present(disk));
        let disk = disk.ok_or_else(|| self.gone("its device was removed"))?;
        let renamed_to = match self.anchor.path().metadata() {
            // One disk can have several nodes.
            Ok(named) if named.rdev() != node => {
                let other = match named.file_type().is_char_device() {
                    true => Disk::of_generic(named.rdev()),
                    false => Disk::of_block(named.rdev()).ok(),
                };
                if other.is_none_or(|other| other.identity() != identity) {
                    return Err(self.changed("came to name another store while it was served"));
                }
                None
            }
            Ok(_) => None,
            Err(_) => Some(disk.node()),
        };
        Ok(Reading { bytes, room: None, renamed_to })
    }

    fn changed(&self, how: impl std::fmt::Display) -> Problem {
        let cause = format!("{} {how}", self.anchor.path().display());
        Problem::new(ProblemKind::Unconfirmed, cause, "restore it, and confirm the namespace")
    }

    fn gone(&self, why: impl std::fmt::Display) -> Problem {
        let cause = format!("{} has gone: {why}", self.anchor.path().display());
        Problem::new(ProblemKind::Missing, cause, "attach or mount its disk again")
    }
}

/// Whether either end of a store can be read, which tells a bad block from a dead disk.
pub(super) fn answers(file: &File, bytes: u64) -> bool {
    const UNIT: usize = crate::pool::SCRATCH_BYTES as usize;
    let mut buffer = vec![0; 2 * UNIT];
    let skip = buffer.as_ptr().align_offset(UNIT);
    [0, bytes.saturating_sub(1) & !(UNIT as u64 - 1)].into_iter().any(|offset| {
        let read = rustix::io::pread(file, &mut buffer[skip..][..UNIT], offset);
        read.is_ok() || read == Err(rustix::io::Errno::INVAL)
    })
}
