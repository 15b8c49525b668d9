//! What block devices and passthrough have in common: a disk that is checked and claimed.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use memory::SCRATCH_BYTES;
use rustix::fs::FlockOperation;

use super::cache::options;
use super::image;
use super::sysfs::Disk;
use crate::description::{Description, Details, Kind, Site};
use crate::problem::{Problem, ProblemKind};
use crate::spec::Spec;

/// With the disk's own block size, or the larger one that is asked for.
pub fn describe(spec: &Spec, disk: &Disk, kind: Kind) -> Result<Description, Problem> {
    let path = &spec.path;
    let failed = |error| Problem::io(path, &error);
    let (block_size, bytes) = (disk.block_size().map_err(failed)?, disk.bytes().map_err(failed)?);
    if let Some(user) = disk.user() {
        return Err(Problem::unfit(
            path,
            user,
            "unmount or release it, or serve a file on it instead",
        ));
    }
    if disk.is_read_only().map_err(failed)? && !spec.read_only {
        return Err(Problem::unfit(path, "is read-only", "set `read_only: true`"));
    }
    if block_size > SCRATCH_BYTES {
        return Err(Problem::unfit(path, "has blocks above 64 KiB", "format it with smaller ones"));
    }
    if bytes == 0 {
        return Err(Problem::new(
            ProblemKind::Missing,
            format!("{} is empty", path.display()),
            "attach its medium",
        ));
    }
    if spec.size.is_some() {
        return Err(Problem::unfit(path, "is a device, and has its own size", "remove `size`"));
    }
    if spec.block_size.is_some_and(|wanted| wanted < block_size) {
        let cure = "remove `block_size`; a device cannot be served with smaller ones";
        return Err(Problem::unfit(path, format!("has blocks of {block_size} bytes"), cure));
    }
    let block_size = spec.block_size.unwrap_or(block_size);
    let ((home, start), identity) =
        (place(disk).map_err(failed)?, disk.identity().map_err(failed)?);
    let (range, bytes) = (start..start + bytes, Some(bytes));
    Ok(Description { kind, home, range, identity, bytes, block_size })
}

/// What it lies in, and where it starts there.
fn place(disk: &Disk) -> io::Result<(Site, u64)> {
    let (file, offset) = disk.loop_file()?.unzip();
    let home = match file.and_then(|file| file.metadata().ok()) {
        Some(file) => Site::Inode(file.dev(), file.ino()),
        None => Site::Disk(disk.whole_number()?),
    };
    Ok((home, offset.unwrap_or(0) + disk.start()?))
}

pub fn details(node: &Path, description: &Description) -> Option<Details> {
    let format = image::format(&File::open(node).ok()?, description.bytes?);
    Some(Details { format, ..Details::default() })
}

/// Opens a block device so that nothing can mount it. Targets that share one cannot all do that,
/// so they only check that it is free, and then hold a shared lock that the others respect.
pub fn claim(spec: &Spec, node: &Path) -> Result<File, Problem> {
    let busy = || {
        let cause = format!("{} is in use", spec.path.display());
        Problem::new(ProblemKind::Busy, cause, "stop the target, swap, RAID or mount that has it")
    };
    let open = |flags| {
        options(spec, flags).open(node).map_err(|error| match error.raw_os_error() {
            Some(libc::EBUSY) => busy(),
            _ => Problem::io(node, &error),
        })
    };
    let exclusive = open(libc::O_EXCL)?;
    if spec.shared {
        let file = open(0)?;
        return rustix::fs::flock(&file, FlockOperation::NonBlockingLockShared)
            .map(|()| file)
            .map_err(|_| busy());
    }
    rustix::fs::flock(&exclusive, FlockOperation::NonBlockingLockExclusive).map_err(|_| busy())?;
    // While the lock is held, udev leaves the device alone.
    let _ = rustix::fs::flock(&exclusive, FlockOperation::Unlock);
    Ok(exclusive)
}
