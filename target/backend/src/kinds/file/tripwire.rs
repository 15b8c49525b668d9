//! Tells whether a file was ever cut short, even if it has grown again since.
//!
//! It holds a private copy of one page of the file. Truncation unmaps such a copy, whereas writes
//! and holes leave it alone, and the page table shows which happened.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use memmap2::{Advice, MmapMut, MmapOptions};
use rustix::fs::{FallocateFlags, SeekFrom};
use rustix::io::Errno;

use crate::kernel::descriptors::reopen;
use crate::kernel::route::{LOCAL, TMPFS};

/// In an entry of the page map: present, or swapped out.
const HELD: u64 = 0b11 << 62;

static PAGE_MAP: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/pagemap").ok());

pub struct Tripwire {
    pub offset: u64,
    page: MmapMut,
}

impl Tripwire {
    /// The place for a file of this size: its last page.
    pub fn offset_for(bytes: u64) -> u64 {
        bytes.saturating_sub(1) & !(rustix::param::page_size() as u64 - 1)
    }

    /// `None` where it cannot be had. With `idle`, nobody else is writing that page.
    pub fn set(file: &File, offset: u64, idle: bool) -> Option<Self> {
        let kind = rustix::fs::fstatfs(file).ok()?.f_type as u32;
        // Mapping a file on NFS or FUSE waits for its server with the address space locked.
        PAGE_MAP.as_ref().filter(|_| LOCAL.contains(&kind))?;
        let length = rustix::param::page_size() as u64;
        let hole = || rustix::fs::seek(file, SeekFrom::Data(offset)) == Err(Errno::NXIO);
        let fills_hole = kind == TMPFS && idle && hole();
        // Cached first, so that the fault need not wait for a disk.
        let cached = reopen(file).ok()?;
        let _ = rustix::fs::fadvise(&cached, 0, None, rustix::fs::Advice::Random);
        cached.read_at(&mut [0], offset).ok()?;
        // SAFETY: the mapping is private and is never read or written, so no change to the file
        // can be seen through it, or raise a signal.
        let page = unsafe { MmapOptions::new().offset(offset).len(1).map_copy(&cached) }.ok()?;
        page.advise(Advice::Random).and_then(|()| page.advise(Advice::PopulateWrite)).ok()?;
        // One cached page would slow every direct write.
        let _ = rustix::fs::fadvise(&cached, offset, None, rustix::fs::Advice::DontNeed);
        if fills_hole {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = rustix::fs::fallocate(file, punch, offset, length);
        }
        Some(Self { offset, page }).filter(|own| own.entry().is_some_and(|entry| entry & HELD != 0))
    }

    pub fn is_tripped(&self) -> bool {
        self.entry().is_some_and(|entry| entry & HELD == 0)
    }

    fn entry(&self) -> Option<u64> {
        let (index, mut entry) = (self.page.as_ptr().addr() / rustix::param::page_size(), [0; 8]);
        PAGE_MAP.as_ref()?.read_exact_at(&mut entry, 8 * index as u64).ok()?;
        Some(u64::from_ne_bytes(entry))
    }
}
