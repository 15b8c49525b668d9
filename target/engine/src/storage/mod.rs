//! Looks at backing stores and opens them. Everything here may block.

mod anchor;
mod block;
mod details;
mod file;
mod image;
mod inspect;
mod passthrough;
mod room;
mod sniff;
mod sysfs;
mod tripwire;

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use controller::{Geometry, VolumeId};

pub(crate) use anchor::Anchor;
pub use anchor::anchor;
pub use details::{Details, details};
pub use file::direct_obstacle;
pub use inspect::{Reading, inspect};
pub use room::{Room, preallocate};

use crate::{Backing, Medium};

const LOCK_POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cache {
    #[default]
    Auto,
    Direct,
    Buffered,
}

/// What the operator asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub path: PathBuf,
    pub size: Option<u64>,
    pub block_size: Option<u32>,
    pub cache: Cache,
    pub read_only: bool,
    pub shared: bool,
}

/// Why a store cannot be served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    pub cause: String,
    pub cure: String,
    pub kind: ProblemKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProblemKind {
    /// It may come back, and the rest can be served meanwhile.
    Missing,
    /// It is not what the namespace was served from before.
    Unconfirmed,
    /// Someone else has it.
    Busy,
    /// The request cannot be met as it stands.
    Unfit,
}

impl Problem {
    pub fn new(kind: ProblemKind, cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { cause: cause.into(), cure: cure.into(), kind }
    }

    fn unfit(path: &Path, cause: impl std::fmt::Display, cure: impl Into<String>) -> Self {
        Self::new(ProblemKind::Unfit, format!("{} {cause}", path.display()), cure)
    }

    /// What was opened is not what was surveyed and checked.
    fn raced(path: &Path) -> Self {
        let cause = format!("{} changed while it was being opened", path.display());
        Self::new(ProblemKind::Missing, cause, "try again")
    }

    fn io(path: &Path, error: &io::Error) -> Self {
        let (kind, cure) = match error.raw_os_error().unwrap_or(0) {
            libc::EACCES | libc::EPERM => (ProblemKind::Unfit, "give this user access to it"),
            libc::EROFS => (ProblemKind::Unfit, "set `read_only: true`"),
            libc::EMFILE => (ProblemKind::Unfit, "raise the limit on open files (LimitNOFILE)"),
            libc::EFBIG => (ProblemKind::Unfit, "give a `size` that the file system can hold"),
            _ => {
                (ProblemKind::Missing, "check the path, and that its disk is attached and mounted")
            }
        };
        Self::new(kind, format!("cannot use {}: {error}", path.display()), cure)
    }
}

/// The bytes that a store occupies, to tell whether two overlap.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Home {
    /// A file system's device number and an inode.
    Inode(u64, u64),
    /// A file that does not exist yet.
    Unborn(PathBuf),
    /// A whole disk's device number.
    Disk(u64),
}

/// What can be learnt of a store without changing or claiming it.
#[derive(Clone, Debug)]
pub struct Survey {
    pub kind: Kind,
    pub home: Home,
    pub range: Range<u64>,
    /// What stays the same when a device is renamed; a file's real path.
    pub identity: String,
    /// `None` for a file that does not exist yet.
    pub bytes: Option<u64>,
    /// A device's own, or what a file's contents suggest.
    pub block_size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Block,
    Passthrough,
}

/// A store that is open and claimed.
pub struct Opened {
    pub backing: Backing,
    pub geometry: Geometry,
    /// Why it is not served with O_DIRECT, where the operator did not ask for that.
    pub why_buffered: Option<String>,
    /// Files and folders that must be synced before the new size can be relied on.
    pub unsynced: Vec<PathBuf>,
}

pub fn survey(spec: &Spec) -> Result<Survey, Problem> {
    let path = &spec.path;
    let metadata = match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return file::survey_unborn(spec),
        other => other.map_err(|error| Problem::io(path, &error))?,
    };
    let access =
        if spec.read_only { rustix::fs::Access::READ_OK } else { rustix::fs::Access::WRITE_OK };
    rustix::fs::access(path, access).map_err(|error| Problem::io(path, &error.into()))?;
    let mut survey = match metadata.file_type() {
        kind if kind.is_file() => return file::survey(spec, &metadata),
        kind if kind.is_block_device() => block::survey(spec, metadata.rdev())?,
        kind if kind.is_char_device() => passthrough::survey(spec, metadata.rdev())?,
        _ => {
            return Err(Problem::unfit(
                path,
                "is not a file or a disk",
                "name a file, a block device or /dev/ngXnY",
            ));
        }
    };
    if spec.size.is_some() {
        return Err(Problem::unfit(path, "is a device, and has its own size", "remove `size`"));
    }
    let (own, wanted) = (survey.block_size, spec.block_size.unwrap_or(survey.block_size));
    if wanted < own || wanted > own && survey.kind == Kind::Passthrough {
        let cure = match wanted < own {
            true => "remove `block_size`; a device cannot be served with smaller ones",
            false => "remove `block_size`, or serve its block device instead",
        };
        return Err(Problem::unfit(path, format!("has blocks of {own} bytes"), cure));
    }
    survey.block_size = wanted;
    Ok(survey)
}

/// Opens a store, and creates or grows a file. It waits for a lock until `patience`, since a killed
/// target's lock lasts until its last request ends.
pub fn open(
    spec: &Spec,
    survey: &Survey,
    id: VolumeId,
    reactors: usize,
    patience: Instant,
) -> Result<Opened, Problem> {
    let mut opened = loop {
        let attempt = match survey.kind {
            Kind::File => file::open(spec, survey, id),
            Kind::Block => block::open(spec, survey, id),
            Kind::Passthrough => passthrough::open(spec, survey, id),
        };
        match attempt {
            Err(problem) if problem.kind == ProblemKind::Busy && Instant::now() < patience => {
                std::thread::sleep(LOCK_POLL);
            }
            other => break other?,
        }
    };
    let backing = &mut opened.backing;
    if let Some(file) =
        backing.file.as_ref().filter(|_| backing.medium.is_buffered() && !spec.read_only)
    {
        let files: io::Result<_> = (0..reactors).map(|_| reopen(file)).collect();
        backing.sync_files = files.map_err(|error| Problem::io(&spec.path, &error))?;
    }
    // Hosts would be drawn back from the other target, only to fail here again.
    let (file, bytes) =
        (backing.claim.as_ref().or(backing.file.as_ref()), survey.bytes.unwrap_or(0));
    if spec.shared && file.is_some_and(|file| !inspect::answers(file, bytes)) {
        return Err(Problem::io(&spec.path, &io::Error::from_raw_os_error(libc::EIO)));
    }
    Ok(opened)
}

/// The size of an open store now, after growing a file to `at_least`. An error if it has gone.
pub fn measure(backing: &Backing, at_least: Option<u64>) -> io::Result<Option<u64>> {
    let Some(file) = backing.claim.as_ref().or(backing.file.as_ref()) else { return Ok(None) };
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return sysfs::Disk::of_block(metadata.rdev()).map(|disk| Some(disk.bytes()));
    }
    match at_least.filter(|&bytes| bytes > metadata.len()) {
        Some(bytes) => {
            file.set_len(bytes)?;
            // This sync covers hosts' writes too, and may be the only one to hear of their loss.
            file.sync_all().inspect_err(|_| backing.fail_flushes()).map(|()| Some(bytes))
        }
        None => Ok(Some(metadata.len())),
    }
}

/// A path that leads to an open backing file, whatever has become of its own. `None` for a device.
pub fn link_to_file(backing: &Backing) -> Option<PathBuf> {
    let file = backing.file.as_ref().filter(|_| matches!(backing.medium, Medium::File { .. }))?;
    Some(own_link(file).into())
}

fn own_link(file: &File) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file))
}

/// Opens the same store again, for reading, whatever has become of its path.
fn reopen(file: &File) -> io::Result<File> {
    File::open(own_link(file))
}

fn options(spec: &Spec, flags: i32) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(!spec.read_only).custom_flags(flags);
    options
}

/// Turns O_DIRECT on if it is wanted and `obstacle` is `None`. Returns whether it did, and why not.
fn choose_cache(
    spec: &Spec,
    file: &File,
    obstacle: Option<String>,
) -> Result<(bool, Option<String>), Problem> {
    let flags =
        rustix::fs::fcntl_getfl(file).map_err(|error| Problem::io(&spec.path, &error.into()))?;
    let refused = || rustix::fs::fcntl_setfl(file, flags | rustix::fs::OFlags::DIRECT).is_err();
    if spec.cache == Cache::Buffered {
        return Ok((false, None));
    }
    match obstacle.or_else(|| refused().then(|| "its file system has no O_DIRECT".into())) {
        None => Ok((true, None)),
        Some(why) if spec.cache == Cache::Direct || spec.shared => Err(no_direct(spec, &why)),
        why => Ok((false, why)),
    }
}

fn no_direct(spec: &Spec, why: &str) -> Problem {
    let cure = match spec.shared {
        true => "a shared namespace needs O_DIRECT: move it, or raise `block_size`",
        false => "set `cache: auto`, move it, or raise `block_size`",
    };
    Problem::unfit(&spec.path, format!("cannot be served direct: {why}"), cure)
}

fn backing(id: VolumeId, medium: Medium, file: File) -> Backing {
    let mut backing = Backing::new(id, medium);
    backing.file = Some(file);
    backing
}
