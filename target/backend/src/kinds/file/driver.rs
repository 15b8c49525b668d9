//! Finds, creates, locks and opens files.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use controller::{Geometry, StoreId};
use rustix::fs::{AtFlags, FallocateFlags, FlockOperation, OFlags, StatxFlags};
use rustix::io::Errno;

use super::handle::OpenFile;
use super::{room, sniff};
use crate::description::{Abilities, Description, Details, Kind, Site};
use crate::driver::Driver;
use crate::kernel::cache::{choose_cache, no_direct, options};
use crate::kernel::descriptors::Descriptors;
use crate::kernel::image;
use crate::problem::{Problem, ProblemKind};
use crate::spec::{Cache, Spec};
use crate::store::{Medium, Opened, Store};

const DEFAULT_BLOCK_SIZE: u32 = 4096;
/// Buffers are aligned to pages, and parts of them to blocks.
const PAGE_BYTES: usize = 4096;

pub struct Files;

impl Driver for Files {
    fn describe(&self, spec: &Spec, at: Option<&Metadata>) -> Option<Result<Description, Problem>> {
        match at {
            None => Some(describe_unborn(spec)),
            Some(metadata) => metadata.is_file().then(|| describe(spec, metadata)),
        }
    }

    fn has_described(&self, description: &Description) -> bool {
        description.kind == Kind::File
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            grows: true,
            any_block_size: true,
            known_by_path: true,
            shares_reading: true,
            tells_of_growth: false,
        }
    }

    fn details(&self, spec: &Spec, description: &Description) -> Option<Details> {
        let file = match &description.home {
            Site::Unborn(path) => File::open(path.parent()?),
            _ => File::open(&spec.path),
        };
        let (metadata, file) = file.and_then(|file| Ok((file.metadata()?, file))).ok()?;
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let inode = born.map(|born| (metadata.ino(), born.as_nanos() as u64));
        Some(Details {
            inode: inode.filter(|_| metadata.is_file()),
            format: description.bytes.and_then(|bytes| image::format(&file, bytes)),
            room: room::of(&file, &metadata),
        })
    }

    fn why_buffered(&self, spec: &Spec, description: &Description) -> Option<String> {
        let open_question = description.bytes.is_some() && spec.cache == Cache::Auto;
        open_question.then(|| direct_obstacle(&spec.path, description.block_size))?
    }

    fn open(
        &self,
        spec: &Spec,
        description: &Description,
        id: StoreId,
        reactors: usize,
    ) -> Result<Opened, Problem> {
        let creates = description.bytes.is_none();
        let file = options(spec, 0).create_new(creates).mode(0o600).open(&spec.path);
        let file = file.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Problem::raced(&spec.path),
            _ => Problem::io(&spec.path, &error),
        })?;
        prepare(spec, description, id, file, reactors).inspect_err(|problem| {
            if creates && problem.kind != ProblemKind::Busy {
                let _ = std::fs::remove_file(&spec.path);
            }
        })
    }
}

fn describe_unborn(spec: &Spec) -> Result<Description, Problem> {
    let path = &spec.path;
    let missing = |cure| {
        Problem::new(ProblemKind::Missing, format!("{} does not exist", path.display()), cure)
    };
    // A device that is absent must not be replaced by a file in /dev.
    if path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.is_symlink() {
        return Err(missing("check the path, and that its disk is attached"));
    }
    if spec.size.is_none() || spec.read_only {
        return Err(missing("check the path and its mount, or give a `size` to create it"));
    }
    let (folder, name) =
        path.parent().zip(path.file_name()).ok_or_else(|| missing("name a file"))?;
    let folder = folder.canonicalize().map_err(|_| missing("create or mount its folder first"))?;
    rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK)
        .map_err(|e| Problem::io(&folder, &e.into()))?;
    let real = folder.join(name);
    let (identity, block_size) =
        (real.display().to_string(), spec.block_size.unwrap_or(DEFAULT_BLOCK_SIZE));
    spec.check_size(0, block_size)?;
    Ok(Description {
        kind: Kind::File,
        home: Site::Unborn(real),
        range: 0..u64::MAX,
        identity,
        bytes: None,
        block_size,
    })
}

fn describe(spec: &Spec, metadata: &Metadata) -> Result<Description, Problem> {
    let failed = |error| Problem::io(&spec.path, &error);
    let file = File::open(&spec.path).map_err(failed)?;
    let block_size =
        spec.block_size.or_else(|| sniff::block_size(&file)).unwrap_or(DEFAULT_BLOCK_SIZE);
    spec.check_size(metadata.len(), block_size)?;
    if (spec.cache == Cache::Direct || spec.shared)
        && let Some(why) = direct_obstacle(&spec.path, block_size)
    {
        return Err(no_direct(spec, &why));
    }
    Ok(Description {
        kind: Kind::File,
        home: Site::Inode(metadata.dev(), metadata.ino()),
        range: 0..u64::MAX,
        identity: spec.path.canonicalize().map_err(failed)?.display().to_string(),
        bytes: Some(metadata.len()),
        block_size,
    })
}

/// Why a file cannot be served with O_DIRECT at this block size, if it cannot.
pub fn direct_obstacle(path: &Path, block_size: u32) -> Option<String> {
    let unsupported = || Some("its file system has no O_DIRECT".into());
    let Ok(file) = OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(path) else {
        return unsupported();
    };
    let statx = rustix::fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok();
    match statx.filter(|statx| statx.stx_mask & StatxFlags::DIOALIGN.bits() != 0) {
        Some(statx) => match statx.stx_dio_offset_align.max(statx.stx_dio_mem_align) {
            0 => unsupported(),
            align if align > block_size => {
                Some(format!("O_DIRECT there needs blocks of {align} bytes"))
            }
            _ => None,
        },
        None => {
            // The file system does not say, so try one block.
            let mut buffer = vec![0; 2 * PAGE_BYTES];
            let skip = buffer.as_ptr().align_offset(PAGE_BYTES);
            let block = &mut buffer[skip..][..block_size as usize];
            file.read_at(block, block_size.into()).err().and_then(|_| unsupported())
        }
    }
}

fn lock(spec: &Spec, file: &File) -> Result<(), Problem> {
    let path = &spec.path;
    let lock = match spec.read_only || spec.shared {
        true => FlockOperation::NonBlockingLockShared,
        false => FlockOperation::NonBlockingLockExclusive,
    };
    rustix::fs::flock(file, lock).map_err(|error| match error {
        Errno::WOULDBLOCK => Problem::new(
            ProblemKind::Busy,
            format!("{} is locked by another process", path.display()),
            "stop the other target first; `fuser` names it",
        ),
        other => Problem::io(path, &other.into()),
    })
}

fn prepare(
    spec: &Spec,
    description: &Description,
    id: StoreId,
    file: File,
    reactors: usize,
) -> Result<Opened, Problem> {
    let (path, block_size) = (&spec.path, description.block_size);
    let failed = |error| Problem::io(path, &error);
    lock(spec, &file)?;
    let metadata = file.metadata().map_err(failed)?;
    // Growing a file that has shrunk since would hide the loss behind zeroes.
    let same = description.home == Site::Inode(metadata.dev(), metadata.ino());
    if description.bytes.is_some_and(|bytes| !same || metadata.len() < bytes) {
        return Err(Problem::raced(path));
    }
    let bytes = metadata.len().max(spec.size.unwrap_or(0));
    let mut unsynced = Vec::new();
    if bytes > metadata.len() {
        file.set_len(bytes).map_err(failed)?;
        unsynced.extend([path.as_path()].into_iter().chain(path.parent()).map(PathBuf::from));
    }
    // Past the end, a hole changes nothing but shows whether the file system makes them.
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    let punches = !spec.read_only
        && rustix::fs::fallocate(&file, punch, bytes.next_multiple_of(1 << 20), 4096).is_ok();
    // Reads would otherwise update the inode.
    let _ = rustix::fs::fcntl_setfl(&file, OFlags::NOATIME);
    let (direct, why_buffered) = choose_cache(spec, &file, direct_obstacle(path, block_size))?;
    let unit = (metadata.blksize() as u32).clamp(block_size, PAGE_BYTES as u32);
    let geometry = Geometry {
        blocks: bytes / u64::from(block_size),
        block_shift: block_size.ilog2() as u8,
        physical_bytes: unit,
        optimal_io_bytes: 0,
        discard_bytes: if punches { unit } else { 0 },
        deallocated_reads_zero: punches,
        write_cache: true,
        zoned: None,
    };
    let descriptors = Descriptors::new(spec, file, None, bytes, if direct { 0 } else { reactors })?;
    let backing = Store::with_handle(id, Medium::File { direct }, OpenFile::new(descriptors));
    Ok(Opened { backing, geometry, why_buffered, unsynced })
}
