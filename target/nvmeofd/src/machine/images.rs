//! The files of pools. As in the state folder, no change may land once another process has one.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use backend::images;
use catalog::volumes::{FolderLock, Images};
use controller::io::Extent;
use engine::Closer;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::Local;

/// A process that has just ended lets go of its folders one after the other.
const LOCK_TRIES: u32 = 50;
const LOCK_POLL: Duration = Duration::from_millis(10);

impl Images for Local {
    fn make_folder(&self, folder: &Path) -> io::Result<()> {
        match DirBuilder::new().mode(0o750).create(folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            other => other,
        }?;
        // A parent that this user cannot read was not written by it either.
        folder
            .parent()
            .and_then(|parent| File::open(parent).ok())
            .map_or(Ok(()), |own| own.sync_all())
    }

    fn lock(&self, folder: &Path) -> io::Result<FolderLock> {
        let folder = File::open(folder)?;
        let lock = || flock(&folder, FlockOperation::NonBlockingLockExclusive);
        for _ in (0..LOCK_TRIES).take_while(|_| lock() == Err(Errno::WOULDBLOCK)) {
            std::thread::sleep(LOCK_POLL);
        }
        lock()?;
        Ok(Box::new(folder))
    }

    fn room(&self, folder: &Path) -> io::Result<(u64, u64)> {
        let room = rustix::fs::statvfs(folder)?;
        Ok((room.f_blocks * room.f_frsize, room.f_bavail * room.f_frsize))
    }

    fn write_private(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        let open =
            || File::options().write(true).create(true).truncate(true).mode(0o600).open(file);
        Closer::changing_file(file, || open()?.write_all(bytes))
    }

    fn extend(&self, file: &Path, bytes: u64) -> io::Result<()> {
        Closer::changing_file(file, || images::extend(file, bytes))
    }

    fn empty(&self, file: &Path) -> io::Result<()> {
        Closer::changing_file(file, || images::empty(file))
    }

    fn length(&self, file: &Path) -> io::Result<u64> {
        Ok(file.metadata()?.len())
    }

    fn next_data(&self, file: &Path, offset: u64) -> io::Result<Option<u64>> {
        images::next_data(file, offset)
    }

    fn has_reflinks(&self, from: &Path, to: &Path) -> io::Result<bool> {
        images::has_reflinks(from, to)
    }

    fn share(&self, from: &Path, to: &Path, extents: &[Extent]) -> io::Result<()> {
        images::share(from, to, extents)
    }

    fn copy(&self, from: &Path, to: &Path, extents: &[Extent]) -> io::Result<u64> {
        images::copy(from, to, extents)
    }
}
