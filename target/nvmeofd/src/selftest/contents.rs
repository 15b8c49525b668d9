//! What each block of the scratch file must hold.
//!
//! A block's bytes follow from its number and from the write that made them, so a block that is
//! misplaced or stale differs as surely as one that is damaged.

use super::plan::{BLOCK_BYTES, SCRATCH_BYTES};

const BLOCK: usize = BLOCK_BYTES as usize;

/// Which write a block holds. Zero is none, and stands for zeroes.
#[derive(Clone, Copy, Default)]
struct Block {
    acknowledged: u64,
    /// Differs while a write has no answer, and the block may hold either.
    sent: u64,
}

pub struct Contents {
    blocks: Vec<Block>,
    writes: u64,
}

impl Contents {
    pub fn new() -> Self {
        Self { blocks: vec![Block::default(); SCRATCH_BYTES as usize / BLOCK], writes: 0 }
    }

    /// Makes the data of a new write.
    pub fn fill(&mut self, offset: u64, data: &mut [u8]) {
        self.writes += 1;
        for (number, bytes) in (offset as usize / BLOCK..).zip(data.chunks_exact_mut(BLOCK)) {
            self.blocks[number].sent = self.writes;
            bytes.copy_from_slice(&pattern(number, self.writes));
        }
    }

    pub fn acknowledge(&mut self, offset: u64, bytes: u32) {
        for block in &mut self.blocks[offset as usize / BLOCK..][..bytes as usize / BLOCK] {
            block.acknowledged = block.sent;
        }
    }

    /// The error is the offset of the first wrong block. A write without an answer is settled by
    /// what is seen here.
    pub fn check(&mut self, offset: u64, data: &[u8]) -> Result<(), u64> {
        for (number, bytes) in (offset as usize / BLOCK..).zip(data.chunks_exact(BLOCK)) {
            let Block { acknowledged, sent } = self.blocks[number];
            let held = [acknowledged, sent].into_iter().find(|&own| *bytes == pattern(number, own));
            let held = held.ok_or((number * BLOCK) as u64)?;
            self.blocks[number] = Block { acknowledged: held, sent: held };
        }
        Ok(())
    }
}

fn pattern(block: usize, write: u64) -> [u8; BLOCK] {
    let mut bytes = [0; BLOCK];
    if write != 0 {
        // Two draws and a sum, since the host must keep up with the NIC.
        let mut random = fastrand::Rng::with_seed(write << 24 | block as u64);
        let (mut word, step) = (random.u64(..), random.u64(..) | 1);
        for place in bytes.chunks_exact_mut(8) {
            place.copy_from_slice(&word.to_le_bytes());
            word = word.wrapping_add(step);
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(contents: &mut Contents, offset: u64) -> [u8; 1024] {
        let mut data = [0; 1024];
        contents.fill(offset, &mut data);
        contents.acknowledge(offset, 1024);
        data
    }

    #[test]
    fn damaged_misplaced_stale_and_lost_blocks_are_found() {
        let mut contents = Contents::new();
        let [stale, data, other] = [4096, 4096, 0].map(|offset| written(&mut contents, offset));
        assert_eq!(contents.check(4096, &data), Ok(()));
        for wrong in [&stale[..], &other, &data[512..], &[0; 1024]] {
            assert_eq!(contents.check(4096, wrong), Err(4096));
        }
        for bit in 0..1024 * 8 {
            let mut damaged = data;
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(contents.check(4096, &damaged), Err(4096 + bit as u64 / 4096 * 512));
        }
    }

    #[test]
    fn a_write_without_an_answer_may_land_or_not_but_never_later() {
        let mut contents = Contents::new();
        let (old, mut new) = (written(&mut contents, 0), [0; 1024]);
        contents.fill(0, &mut new);
        assert_eq!(contents.check(0, &[&new[..512], &old[512..]].concat()), Ok(()));
        assert_eq!(contents.check(0, &new), Err(512));
        assert_eq!(contents.check(0, &old), Err(0));
    }
}
