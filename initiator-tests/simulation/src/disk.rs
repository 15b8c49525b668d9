//! A disk with a volatile cache. Each block holds one number, repeated.

use controller::io::Extent;

pub const BLOCK: usize = 512;
/// Enough for a transfer of the largest class of buffer.
pub const BLOCKS: u64 = 300;
/// Only Compare and Write changes this block, each time by one.
pub const COUNTER: u64 = BLOCKS - 1;
/// The one who flushes without being a reactor.
pub const CONTROL: usize = 8;

pub fn encode(values: impl Iterator<Item = u64>) -> Vec<u8> {
    values.map(|value| value.to_le_bytes().repeat(BLOCK / 8)).collect::<Vec<_>>().concat()
}

pub fn decode(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(BLOCK).map(|block| {
        assert!(block.len() == BLOCK && block[8..] == block[..BLOCK - 8], "a block is torn");
        u64::from_le_bytes(block[..8].try_into().unwrap())
    })
}

#[derive(Clone, Default)]
struct Block {
    value: u64,
    durable: u64,
    /// Values that a flush would make durable, oldest first, each with its version.
    dirty: Vec<(u64, u64)>,
}

pub struct Disk {
    blocks: Vec<Block>,
    pub version: u64,
    pub stalled: bool,
    /// Failed flushes. As in Linux, each open file hears of one once.
    errors: u32,
    heard: [u32; CONTROL + 1],
    /// The state folder's mark.
    pub flush_failure_recorded: bool,
    /// A host that holds a reservation for certain: nobody else's write may land.
    pub exclusive: Option<u8>,
    /// A reload has made the namespace read-only, and said that this is in force.
    pub frozen: bool,
    /// It takes any bytes, and keeps none.
    pub lenient: bool,
}

impl Disk {
    pub fn new() -> Self {
        let blocks = vec![Block::default(); BLOCKS as usize];
        Self {
            blocks,
            version: 0,
            stalled: false,
            errors: 0,
            heard: [0; CONTROL + 1],
            flush_failure_recorded: false,
            exclusive: None,
            frozen: false,
            lenient: false,
        }
    }

    pub fn value(&self, lba: u64) -> u64 {
        self.blocks[lba as usize].value
    }

    pub fn read(&self, extent: Extent) -> Vec<u8> {
        encode(
            (extent.offset / BLOCK as u64..extent.end() / BLOCK as u64).map(|lba| self.value(lba)),
        )
    }

    /// A value's low byte is its writer; a copy or a zero has none that means anything.
    pub fn write(&mut self, offset: u64, bytes: &[u8], durable: bool, is_copy: bool) {
        if self.lenient {
            assert!(offset + bytes.len() as u64 <= BLOCKS * BLOCK as u64);
            return;
        }
        assert!(!self.frozen, "a write landed after the namespace became read-only");
        self.version += 1;
        for (lba, value) in (offset / BLOCK as u64..).zip(decode(bytes)) {
            let block = &mut self.blocks[lba as usize];
            assert!(
                lba != COUNTER || value >> 8 == (block.value >> 8) + 1,
                "Compare and Write lost an update"
            );
            assert!(
                is_copy || value == 0 || self.exclusive.is_none_or(|holder| holder == value as u8),
                "a fenced host's write landed"
            );
            block.value = value;
            block.dirty.push((self.version, value));
            if durable {
                (block.durable, block.dirty) = (value, Vec::new());
            }
        }
    }

    /// A failure drops the dirty blocks, so that a later flush has nothing to write.
    pub fn sync(&mut self, file: usize, covers: u64, fail: bool) -> bool {
        self.errors += u32::from(fail);
        for block in &mut self.blocks {
            let count = block.dirty.iter().take_while(|(version, _)| *version <= covers).count();
            block.durable = block
                .dirty
                .drain(..count)
                .next_back()
                .filter(|_| !fail)
                .map_or(block.durable, |(_, value)| value);
        }
        std::mem::replace(&mut self.heard[file], self.errors) == self.errors
    }

    /// Whether a flush has failed that a restart would know nothing of.
    pub fn has_unrecorded_failure(&self) -> bool {
        self.errors > 0 && !self.flush_failure_recorded
    }

    pub fn cut_power(&mut self, rng: &mut fastrand::Rng) {
        for block in &mut self.blocks {
            let kept = block.dirty.get(rng.usize(..2 * block.dirty.len() + 1));
            let value = kept.map_or(block.durable, |&(_, value)| value);
            *block = Block { value, durable: value, dirty: Vec::new() };
        }
        (self.errors, self.heard) = Default::default();
    }
}
