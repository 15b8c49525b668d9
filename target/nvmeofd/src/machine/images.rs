//! The files of pools. As in the state folder, no change may land once another process has one.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use backend::images;
use backend::rbd::pools;
use catalog::volumes::{Cloner, FolderLock, Images};
use controller::io::Extent;
use engine::Closer;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::{Local, is_in_ceph};

/// A process that has just ended lets go of its folders one after the other.
const LOCK_TRIES: u32 = 50;
const LOCK_POLL: Duration = Duration::from_millis(10);

impl Images for Local {
    fn make_folder(&self, folder: &Path) -> io::Result<()> {
        if is_in_ceph(folder) {
            return Ok(());
        }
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
        if is_in_ceph(folder) {
            return Ok(Box::new(pools::lock(folder)?));
        }
        let folder = File::open(folder)?;
        let lock = || flock(&folder, FlockOperation::NonBlockingLockExclusive);
        for _ in (0..LOCK_TRIES).take_while(|_| lock() == Err(Errno::WOULDBLOCK)) {
            std::thread::sleep(LOCK_POLL);
        }
        lock()?;
        Ok(Box::new(folder))
    }

    fn lock_again(&self, folder: &Path) -> io::Result<FolderLock> {
        if is_in_ceph(folder) {
            Ok(Box::new(pools::lock_again(folder)?))
        } else {
            self.lock(folder)
        }
    }

    fn room(&self, folder: &Path) -> io::Result<(u64, u64)> {
        if is_in_ceph(folder) {
            return pools::room(folder);
        }
        let room = rustix::fs::statvfs(folder)?;
        Ok((room.f_blocks * room.f_frsize, room.f_bavail * room.f_frsize))
    }

    fn needs_reserve(&self, folder: &Path) -> bool {
        !is_in_ceph(folder)
    }

    fn cloner(&self, folder: &Path) -> Option<&dyn Cloner> {
        is_in_ceph(folder).then_some(&RbdCloner)
    }

    fn allocated(&self, file: &Path) -> Option<u64> {
        is_in_ceph(file).then(|| pools::allocated(file).ok())?
    }

    fn write_private(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        if is_in_ceph(file) {
            return pools::write(file, bytes);
        }
        let open =
            || File::options().write(true).create(true).truncate(true).mode(0o600).open(file);
        Closer::changing_file(file, || open()?.write_all(bytes))
    }

    fn extend(&self, file: &Path, bytes: u64) -> io::Result<()> {
        if is_in_ceph(file) {
            return pools::extend(file, bytes);
        }
        Closer::changing_file(file, || images::extend(file, bytes))
    }

    fn empty(&self, file: &Path) -> io::Result<()> {
        if is_in_ceph(file) {
            return Ok(());
        }
        Closer::changing_file(file, || images::empty(file))
    }

    fn length(&self, file: &Path) -> io::Result<u64> {
        if is_in_ceph(file) {
            return pools::length(file);
        }
        Ok(file.metadata()?.len())
    }

    fn next_data(&self, file: &Path, offset: u64) -> io::Result<Option<u64>> {
        if is_in_ceph(file) {
            return pools::next_data(file, offset);
        }
        images::next_data(file, offset)
    }

    fn has_reflinks(&self, from: &Path, to: &Path) -> io::Result<bool> {
        images::has_reflinks(from, to)
    }

    fn share(&self, from: &Path, to: &Path, extents: &[Extent]) -> io::Result<()> {
        images::share(from, to, extents)
    }

    fn copy(&self, from: &Path, to: &Path, extents: &[Extent]) -> io::Result<u64> {
        if is_in_ceph(from) || is_in_ceph(to) {
            return pools::copy(from, to, extents);
        }
        images::copy(from, to, extents)
    }
}

struct RbdCloner;

impl Cloner for RbdCloner {
    fn prepare(&self, from: &Path, to: &Path) -> io::Result<()> {
        pools::prepare_clone(from, to)
    }

    fn fix(&self, from: &Path, to: &Path) -> io::Result<()> {
        pools::fix_clone(from, to)
    }

    fn finish(&self, from: &Path, to: &Path, bytes: u64) -> io::Result<()> {
        pools::finish_clone(from, to, bytes)
    }
}
