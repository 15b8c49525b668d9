//! Block devices.

use rustix::fs::FlockOperation;

use super::sysfs::Disk;
use super::*;
use crate::pool::SCRATCH_BYTES;

pub fn survey(spec: &Spec, device: u64) -> Result<Survey, Problem> {
    let disk = Disk::of_block(device).map_err(|error| Problem::io(&spec.path, &error))?;
    if disk.is_zoned() {
        return Err(Problem::unfit(&spec.path, "is zoned", "serve its /dev/ngXnY, by passthrough"));
    }
    survey_disk(spec, &disk, Kind::Block)
}

pub fn survey_disk(spec: &Spec, disk: &Disk, kind: Kind) -> Result<Survey, Problem> {
    let (path, block_size) = (&spec.path, disk.block_size());
    if let Some(user) = disk.user() {
        return Err(Problem::unfit(
            path,
            user,
            "unmount or release it, or serve a file on it instead",
        ));
    }
    if disk.is_read_only() && !spec.read_only {
        return Err(Problem::unfit(path, "is read-only", "set `read_only: true`"));
    }
    if block_size > SCRATCH_BYTES {
        return Err(Problem::unfit(path, "has blocks above 64 KiB", "format it with smaller ones"));
    }
    if disk.bytes() == 0 {
        return Err(Problem::new(
            ProblemKind::Missing,
            format!("{} is empty", path.display()),
            "attach its medium",
        ));
    }
    let file = disk.loop_file().and_then(|file| file.metadata().ok());
    let home =
        file.map_or(Home::Disk(disk.whole_number()), |file| Home::Inode(file.dev(), file.ino()));
    let start = disk.loop_offset() + disk.start();
    let (range, bytes) = (start..start + disk.bytes(), Some(disk.bytes()));
    Ok(Survey { kind, home, range, identity: disk.identity(), bytes, block_size })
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

pub fn open(spec: &Spec, survey: &Survey, id: VolumeId) -> Result<Opened, Problem> {
    let file = claim(spec, &spec.path)?;
    let disk = Disk::of_open(&file).map_err(|error| Problem::io(&spec.path, &error))?;
    if disk.identity() != survey.identity {
        return Err(Problem::raced(&spec.path));
    }
    let (direct, why_buffered) = choose_cache(spec, &file, None)?;
    let backing = backing(id, Medium::Block { direct }, file);
    Ok(Opened {
        backing,
        geometry: disk.geometry(survey.block_size),
        why_buffered,
        unsynced: Vec::new(),
    })
}
