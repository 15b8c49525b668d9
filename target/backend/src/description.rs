//! What can be learnt of a store.

use std::ops::Range;
use std::path::PathBuf;

/// What a store is, as far as can be learnt without changing or claiming it.
#[derive(Clone, Debug)]
pub struct Description {
    pub kind: Kind,
    pub home: Site,
    /// Its bytes within the site.
    pub range: Range<u64>,
    /// What stays the same when a device is renamed; a file's real path.
    pub identity: String,
    /// `None` for a file that does not exist yet.
    pub bytes: Option<u64>,
    /// A device's own, or what a file's contents suggest.
    pub block_size: u32,
}

/// For drivers to know their own. All others ask for [`Abilities`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Block,
    Passthrough,
}

/// What a store lies in, to tell whether two overlap.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Site {
    /// A file system's device number and an inode.
    Inode(u64, u64),
    /// A file that does not exist yet.
    Unborn(PathBuf),
    /// A whole disk's device number.
    Disk(u64),
}

impl Site {
    /// Stores with the same number stall together. `None` for one that does not exist yet.
    pub fn failure_domain(&self) -> Option<u64> {
        match *self {
            Self::Inode(device, _) | Self::Disk(device) => Some(device),
            Self::Unborn(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// `size` creates and grows it.
    pub grows: bool,
    /// Its block size is ours to choose, and so to remember.
    pub any_block_size: bool,
    /// Its identity is its path, so a copy can take its place.
    pub known_by_path: bool,
    /// Several read-only namespaces can have it at once.
    pub shares_reading: bool,
    /// It tells when it is grown from outside, and hosts are then to see that with no reload.
    pub tells_of_growth: bool,
}

/// What takes longer to learn than a [`Description`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Details {
    /// A file's inode number and time of birth, which outlast a rename and a restart.
    pub inode: Option<(u64, u64)>,
    /// The name in `qemu-img` of the format that it seems to have, unless that is raw.
    pub format: Option<&'static str>,
    pub room: Option<Room>,
}

/// An open store that is in place.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    /// The file system's device number.
    pub file_system: u64,
    pub allocated_bytes: u64,
    /// For this user.
    pub free_bytes: u64,
}
