//! Finds out whether a drive has filled a Read's buffer.
//!
//! A passthrough command counts blocks, and its result counts nothing. If the drive has been given
//! smaller blocks meanwhile, a Read succeeds, and leaves most of its buffer as its last user did.

use std::hash::{BuildHasher, RandomState};

use crate::operation::Port;
use crate::work::Work;

/// Random, so that no host can store it.
#[derive(Clone, Copy)]
pub struct Seal([u8; 8]);

impl Seal {
    pub fn random() -> Self {
        Self(RandomState::new().hash_one(0).to_ne_bytes())
    }

    /// The end of the blocks, and that of any tuples after them.
    #[inline(always)]
    fn places(work: &Work) -> [memory::Span; 2] {
        [work.io.extent.bytes as u32, work.data.length].map(|end| work.data.part(end - 8, 8))
    }

    #[inline(always)]
    pub fn set(self, work: &Work, port: &mut impl Port) {
        Self::places(work).iter().for_each(|place| port.buffers().write(place.offset, &self.0));
    }

    #[inline(always)]
    pub fn is_intact(self, work: &Work, port: &mut impl Port) -> bool {
        Self::places(work).iter().any(|&place| *port.buffers().bytes(place) == self.0)
    }
}
