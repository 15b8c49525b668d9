//! Turns extended blocks into all their data followed by all their tuples, and back, in place.

use controller::Protection;
use controller::limits::MAX_TRANSFER_BYTES;

const TUPLE: usize = Protection::TUPLE_BYTES as usize;
/// Of the largest transfer in the smallest blocks.
const MOST: usize = MAX_TRANSFER_BYTES as usize / 512 * TUPLE;

pub fn separate(buffer: &mut [u8], block_bytes: usize) {
    let (count, mut tuples) = (buffer.len() / (block_bytes + TUPLE), [0; MOST]);
    for (block, tuple) in (0..count).zip(tuples.chunks_exact_mut(TUPLE)) {
        let start = block * (block_bytes + TUPLE);
        tuple.copy_from_slice(&buffer[start + block_bytes..][..TUPLE]);
        buffer.copy_within(start..start + block_bytes, block * block_bytes);
    }
    buffer[count * block_bytes..].copy_from_slice(&tuples[..count * TUPLE]);
}

pub fn interleave(buffer: &mut [u8], block_bytes: usize) {
    let (count, mut tuples) = (buffer.len() / (block_bytes + TUPLE), [0; MOST]);
    tuples[..count * TUPLE].copy_from_slice(&buffer[count * block_bytes..]);
    for (block, tuple) in (0..count).zip(tuples.chunks_exact(TUPLE)).rev() {
        let start = block * (block_bytes + TUPLE);
        buffer.copy_within(block * block_bytes..(block + 1) * block_bytes, start);
        buffer[start + block_bytes..][..TUPLE].copy_from_slice(tuple);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_undoes_the_other_at_every_size() {
        for (block_bytes, count) in [(512, 1), (512, 2048), (4096, 3), (4096, 256)] {
            let block = |number: usize| (0..block_bytes).map(move |at| (at * 7 + number) as u8);
            let tuple = |number: usize| (!number as u64).to_be_bytes();
            let extended = Vec::from_iter((0..count).flat_map(|own| block(own).chain(tuple(own))));
            let apart =
                Vec::from_iter((0..count).flat_map(block).chain((0..count).flat_map(tuple)));
            let mut buffer = extended.clone();
            separate(&mut buffer, block_bytes);
            assert!(buffer == apart);
            interleave(&mut buffer, block_bytes);
            assert!(buffer == extended);
        }
    }
}
