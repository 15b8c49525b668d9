//! Payloads in which each block says whose it is.

pub const BLOCK_BYTES: usize = 512;
const MAGIC: [u8; 8] = *b"stand-in";

/// The start of a block: the magic, its owner, and which of the owner's writes it is from.
pub type Stamp = [u8; 16];

pub fn make(owner: u32, serial: u32, bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    fastrand::Rng::with_seed(u64::from(owner) << 32 | u64::from(serial)).fill(&mut data);
    let stamp = [&MAGIC[..], &owner.to_le_bytes(), &serial.to_le_bytes()].concat();
    for block in data.chunks_mut(BLOCK_BYTES) {
        block[..stamp.len()].copy_from_slice(&stamp);
    }
    data
}

pub fn owner(stamp: &Stamp) -> Option<u32> {
    Some(u32::from_le_bytes(*stamp.strip_prefix(&MAGIC)?.first_chunk()?))
}
