//! Which of a store's operations a reactor's ring may take.
//!
//! A network or FUSE file system can block the thread that submits to it. And the ring's own workers
//! take turns among files that happen to share a hash, so a write that waits there holds up other
//! file systems. Such operations go to threads of their failure domain's.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::fs::OFlags;

use crate::operation::Op;

pub const TMPFS: u32 = 0x0102_1994;
const EXT4: u32 = 0xef53;
const XFS: u32 = 0x5846_5342;
/// With Btrfs, F2FS, ZFS, bcachefs and overlayfs.
pub const LOCAL: [u32; 8] =
    [EXT4, XFS, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e, 0x794c_7630, TMPFS];

const CLEARS: u8 = 1;
const WRITES: u8 = 2;
const OTHERS: u8 = 4;
/// Each waits for the disk, so this is the depth that the disk sees.
const THREADS: u16 = 64;
/// A buffered write only copies, and to one file only one can.
const COPYING_THREADS: u16 = 4;
/// Enough that no thread waits for its reactor.
const DEPTH: u16 = 2 * THREADS;
/// A cluster is far away, and has many disks to keep busy.
const LIBRARY_DEPTH: u16 = 1024;

#[derive(Clone, Copy, Debug, Default)]
pub struct Route {
    domain: u64,
    apart: u8,
    polled: bool,
    threads: u16,
    depth: u16,
}

impl Route {
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(Self::alone(metadata.rdev()));
        }
        let direct = rustix::fs::fcntl_getfl(file)?.contains(OFlags::DIRECT);
        let (apart, threads) = match rustix::fs::fstatfs(file)?.f_type as u32 {
            TMPFS => read_without_workers(file).map(|()| (0, 0))?,
            EXT4 | XFS if direct => (CLEARS, THREADS),
            kind if !LOCAL.contains(&kind) => (CLEARS | WRITES | OTHERS, THREADS),
            _ => (CLEARS | WRITES, if direct { THREADS } else { COPYING_THREADS }),
        };
        Ok(Self { domain: metadata.dev(), apart, polled: false, threads, depth: DEPTH })
    }

    pub(crate) fn alone(domain: u64) -> Self {
        Self { domain, ..Self::default() }
    }

    /// One thread starts every operation, and waits for none.
    pub(crate) fn through_library(domain: u64) -> Self {
        Self {
            domain,
            apart: CLEARS | WRITES | OTHERS,
            polled: false,
            threads: 1,
            depth: LIBRARY_DEPTH,
        }
    }

    pub(crate) fn polled(self, polled: bool) -> Self {
        Self { polled, ..self }
    }

    /// Its drive has poll queues.
    pub fn is_polled(&self) -> bool {
        self.polled
    }

    /// Stores with the same number stall together.
    pub fn failure_domain(&self) -> u64 {
        self.domain
    }

    #[inline(always)]
    pub fn needs_thread(&self, op: &Op) -> bool {
        let own = match op {
            Op::Clear(..) => CLEARS,
            Op::Write { .. } => WRITES,
            _ => OTHERS,
        };
        self.apart & own != 0
    }

    /// The most that one reactor should use for it.
    pub fn threads(&self) -> u16 {
        self.threads
    }

    /// The most operations that one reactor should have with those threads.
    pub fn depth(&self) -> u16 {
        self.depth
    }
}

/// The ring gives each read of tmpfs to a worker, lest it wait for swap, unless the file has O_NONBLOCK.
fn read_without_workers(file: &File) -> io::Result<()> {
    let has_no_swap =
        std::fs::read_to_string("/proc/swaps").is_ok_and(|all| all.lines().count() == 1);
    if has_no_swap {
        rustix::fs::fcntl_setfl(file, rustix::fs::fcntl_getfl(file)? | OFlags::NONBLOCK)?;
    }
    Ok(())
}
