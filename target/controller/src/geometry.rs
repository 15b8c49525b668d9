//! The size and shape of a store, and ranges within it.

use nvme::Status;

/// The shape of a store and what it promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    pub blocks: u64,
    /// The block size is `1 << block_shift`.
    pub block_shift: u8,
    /// The smallest write that needs no read-modify-write below us; 0 if unknown.
    pub physical_bytes: u32,
    /// 0 if unknown.
    pub optimal_io_bytes: u32,
    /// The unit of deallocation; 0 where nothing can be deallocated.
    pub discard_bytes: u32,
    pub deallocated_reads_zero: bool,
    pub write_cache: bool,
    pub zoned: Option<Zoned>,
}

impl Geometry {
    /// The bytes of `blocks` blocks from `slba`, if all of them exist.
    #[inline]
    pub fn extent(&self, slba: u64, blocks: u32) -> Result<Extent, Status> {
        match slba.checked_add(blocks.into()) {
            Some(end) if end <= self.blocks => Ok(Extent {
                offset: slba << self.block_shift,
                bytes: u64::from(blocks) << self.block_shift,
            }),
            _ => Err(Status::LBA_OUT_OF_RANGE),
        }
    }
}

/// The zones of a zoned namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Zoned {
    pub zone_blocks: u64,
    pub mar_0based: u32,
    pub mor_0based: u32,
    pub zoc: u16,
    pub ozcs: u16,
    /// The largest Zone Append, which cannot be split.
    pub max_append_bytes: u32,
}

/// A range of bytes within a namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub offset: u64,
    pub bytes: u64,
}

impl Extent {
    /// Any namespace, whole.
    pub const ALL: Self = Self { offset: 0, bytes: u64::MAX };

    #[inline]
    pub fn end(&self) -> u64 {
        self.offset + self.bytes
    }

    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        self.offset < other.end() && other.offset < self.end()
    }
}
