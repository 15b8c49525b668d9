//! Memory that devices read and write.

use std::io;
use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A range of a [`Memory`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub offset: u32,
    pub length: u32,
}

impl Span {
    /// `length` bytes, starting `skip` bytes in.
    #[inline]
    pub fn part(self, skip: u32, length: u32) -> Self {
        Self { offset: self.offset + skip, length }
    }
}

/// A zeroed mapping that stays at one address for as long as a clone lives.
///
/// It lends no references, since a device may write to it at any time; it is copied in and out.
#[derive(Clone)]
pub struct Memory {
    map: Arc<MmapRaw>,
    base: usize,
    bytes: usize,
    huge: bool,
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
        let _ = memory.map.advise(Advice::HugePage);
        Ok(memory)
    }

    fn of(map: MmapRaw, huge: bool) -> Self {
        let (base, bytes) = (map.as_mut_ptr().expose_provenance(), map.len());
        Self { map: Arc::new(map), base, bytes, huge }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn on_reserved_huge_pages(&self) -> bool {
        self.huge
    }

    /// Panics if the span is not inside.
    #[inline]
    pub fn pointer(&self, span: Span) -> *mut u8 {
        assert!(span.offset as usize + span.length as usize <= self.bytes);
        std::ptr::with_exposed_provenance_mut(self.base + span.offset as usize)
    }

    #[inline]
    pub fn read(&self, offset: u32, to: &mut [u8]) {
        let from = self.pointer(Span { offset, length: to.len().try_into().unwrap_or(u32::MAX) });
        // SAFETY: `pointer` checked the bounds, and any bytes are valid.
        unsafe { from.copy_to(to.as_mut_ptr(), to.len()) }
    }

    #[inline]
    pub fn write(&self, offset: u32, from: &[u8]) {
        let to = self.pointer(Span { offset, length: from.len().try_into().unwrap_or(u32::MAX) });
        // SAFETY: `pointer` checked the bounds, and the mapping is writable.
        unsafe { to.copy_from(from.as_ptr(), from.len()) }
    }
}
