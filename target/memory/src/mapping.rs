//! A mapping, and the two ways to its bytes: under a lock, or from the one thread that keeps it.
#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::ThreadId;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::mm::{MapFlags, ProtFlags};
use zerocopy::FromBytes;

use crate::span::Span;

pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A zeroed mapping that stays at one address for as long as a clone lives.
#[derive(Clone)]
pub struct Memory {
    shared: Arc<Shared>,
    base: usize,
    bytes: usize,
    /// Its bytes, and the reserve after them.
    reach: usize,
    huge: bool,
}

struct Shared {
    map: MmapRaw,
    /// The thread of its [`Confined`], if it has one.
    keeper: Mutex<Option<ThreadId>>,
    /// The references that its [`Confined`] has lent. Only the keeper changes this.
    loans: AtomicU64,
}

impl Memory {
    /// Costs nothing until it is touched.
    pub fn new(bytes: usize) -> io::Result<Self> {
        Ok(Self::of(MmapOptions::new().len(bytes).map_anon()?.into(), false))
    }

    /// On reserved huge pages if there are enough, and on transparent ones if not.
    pub fn with_huge_pages(bytes: usize) -> io::Result<Self> {
        let rounded = bytes.next_multiple_of(HUGE_PAGE_BYTES);
        let shift = HUGE_PAGE_BYTES.ilog2() as u8;
        if let Ok(map) = MmapOptions::new().len(rounded).huge(Some(shift)).map_anon() {
            return Ok(Self::of(map.into(), true));
        }
        let memory = Self::new(bytes)?;
        // Only a hint, which a kernel without them refuses.
        let _ = memory.shared.map.advise(Advice::HugePage);
        Ok(memory)
    }

    /// With address space after it, from the next huge page on. That costs nothing until it is
    /// touched, and is no part of [`bytes`](Self::bytes), so devices do not pin it.
    pub(crate) fn with_reserve(bytes: usize, reserve: usize, huge: bool) -> io::Result<Self> {
        let rounded = bytes.next_multiple_of(HUGE_PAGE_BYTES);
        let reserved = huge && Self::with_huge_pages(bytes)?.huge;
        let whole = rounded + reserve + HUGE_PAGE_BYTES;
        let mut memory =
            Self::of(MmapOptions::new().len(whole).no_reserve_swap().map_anon()?.into(), reserved);
        let skip = memory.base.next_multiple_of(HUGE_PAGE_BYTES) - memory.base;
        (memory.base, memory.reach) = (memory.base + skip, rounded + reserve);
        // A device maps a region with one page size, so a tail of small pages would lower it.
        memory.bytes = if huge { rounded } else { bytes };
        if reserved {
            let flags =
                MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::HUGETLB | MapFlags::HUGE_2MB;
            let (start, access) = (memory.checked(0, 0).cast(), ProtFlags::READ | ProtFlags::WRITE);
            // SAFETY: it replaces a part of a mapping that nothing else has yet.
            if let Err(error) = unsafe { rustix::mm::mmap_anonymous(start, rounded, access, flags) }
            {
                // It may have a hole now, which another thread could fill before it is unmapped.
                std::mem::forget(memory);
                return Err(error.into());
            }
        } else if huge {
            let _ = memory.shared.map.advise_range(Advice::HugePage, skip, memory.reach);
        }
        Ok(memory)
    }

    fn of(map: MmapRaw, huge: bool) -> Self {
        let (base, bytes) = (map.as_mut_ptr().expose_provenance(), map.len());
        let shared = Arc::new(Shared { map, keeper: None.into(), loans: 0.into() });
        Self { shared, base, bytes, reach: bytes, huge }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn reach(&self) -> usize {
        self.reach
    }

    pub fn on_reserved_huge_pages(&self) -> bool {
        self.huge
    }

    /// For a device. Panics if the span is not inside.
    #[inline]
    pub fn pointer(&self, span: Span) -> *mut u8 {
        self.checked(span.offset, span.length as usize)
    }

    #[inline]
    fn checked(&self, offset: u32, length: usize) -> *mut u8 {
        assert!(offset as usize + length <= self.reach);
        std::ptr::with_exposed_provenance_mut(self.base + offset as usize)
    }

    /// Takes a lock. Panics if it is confined to another thread, or a reference to it is out.
    pub fn read(&self, offset: u32, to: &mut [u8]) {
        let (_alone, from) = (self.alone(), self.checked(offset, to.len()));
        // SAFETY: in bounds, any bytes are valid, and `alone` keeps every other access away.
        unsafe { from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) }
    }

    /// As for [`read`](Self::read).
    pub fn write(&self, offset: u32, from: &[u8]) {
        let (_alone, to) = (self.alone(), self.checked(offset, from.len()));
        // SAFETY: in bounds, the mapping is writable, and `alone` keeps every other access away.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) }
    }

    fn keeper(&self) -> MutexGuard<'_, Option<ThreadId>> {
        self.shared.keeper.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn alone(&self) -> impl Drop {
        let keeper = self.keeper();
        let here = keeper.is_none_or(|keeper| keeper == std::thread::current().id());
        assert!(here, "the memory is confined to another thread");
        assert!(self.shared.loans.load(Relaxed) == 0, "a reference to the memory is out");
        keeper
    }
}

/// A mapping that only this thread can read and write, for as long as this lives.
pub struct Confined {
    memory: Memory,
    _this_thread: PhantomData<*const ()>,
}

impl Confined {
    /// Panics if it is confined already.
    pub fn new(memory: Memory) -> Self {
        let mut keeper = memory.keeper();
        assert!(keeper.is_none(), "the memory is confined already");
        *keeper = Some(std::thread::current().id());
        drop(keeper);
        Self { memory, _this_thread: PhantomData }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    #[inline]
    pub fn read<T: FromBytes>(&self, offset: u32) -> T {
        let from = self.memory.checked(offset, size_of::<T>());
        // SAFETY: in bounds, any bytes are a `T`, and the borrow rules a `BytesMut` out.
        unsafe { from.cast::<T>().read_unaligned() }
    }

    #[inline]
    pub fn write(&mut self, offset: u32, from: &[u8]) {
        let to = self.memory.checked(offset, from.len());
        // SAFETY: in bounds, and the borrow rules out any reference to the mapping, `from` too.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) }
    }

    /// The two may overlap.
    #[inline]
    pub fn copy(&mut self, from: Span, to: u32) {
        let length = from.length as usize;
        let (from, to) = (self.memory.pointer(from), self.memory.checked(to, length));
        // SAFETY: both are in bounds, and the borrow rules out any reference to the mapping.
        unsafe { to.copy_from(from, length) }
    }

    #[inline]
    pub fn bytes(&self, span: Span) -> Bytes<'_> {
        Bytes(self.lend(span))
    }

    #[inline]
    pub fn bytes_mut(&mut self, span: Span) -> BytesMut<'_> {
        BytesMut(self.lend(span))
    }

    #[inline]
    fn lend(&self, span: Span) -> Loan<'_> {
        let (start, loans) = (self.memory.pointer(span), &self.memory.shared.loans);
        loans.store(loans.load(Relaxed) + 1, Relaxed);
        Loan { bytes: std::ptr::slice_from_raw_parts_mut(start, span.length as usize), loans }
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        *self.memory.keeper() = None;
    }
}

/// Its pointer keeps it on the keeper's thread.
struct Loan<'a> {
    bytes: *mut [u8],
    loans: &'a AtomicU64,
}

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        self.loans.store(self.loans.load(Relaxed) - 1, Relaxed);
    }
}

/// A part of a [`Confined`], to read.
pub struct Bytes<'a>(Loan<'a>);

/// A part of a [`Confined`], to read and write.
pub struct BytesMut<'a>(Loan<'a>);

impl Deref for Bytes<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: in bounds. The borrow keeps the `Confined` from writing, and the loan a `Memory`.
        unsafe { &*self.0.bytes }
    }
}

impl Deref for BytesMut<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: as for `deref_mut`.
        unsafe { &*self.0.bytes }
    }
}

impl DerefMut for BytesMut<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: in bounds. The exclusive borrow keeps the `Confined` away, and the loan a `Memory`.
        unsafe { &mut *self.0.bytes }
    }
}
