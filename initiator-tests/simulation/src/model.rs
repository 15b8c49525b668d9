//! What hosts have been promised.

use std::ops::Range;

use crate::disk::{BLOCKS, COUNTER, Disk};

/// A point in the order of what hosts have seen.
pub type Moment = u64;
const NEVER: Moment = Moment::MAX;

struct Write {
    /// `None` for a copy, which may bring any value.
    value: Option<u64>,
    issued: Moment,
    /// After this it must not land: it was answered, or its connection was known to be dead.
    ended: Moment,
    acknowledged: bool,
    /// It was refused with a status that promises no change.
    refused: bool,
    durable: bool,
}

pub struct Model {
    now: Moment,
    writes: Vec<Write>,
    /// The writes that each block has had.
    history: Vec<Vec<usize>>,
}

impl Model {
    pub fn new(disk: &Disk) -> Self {
        let first = |lba| Write {
            value: Some(disk.value(lba)),
            issued: 0,
            ended: 0,
            acknowledged: true,
            refused: false,
            durable: true,
        };
        Self {
            now: 0,
            writes: (0..BLOCKS).map(first).collect(),
            history: (0..BLOCKS as usize).map(|index| vec![index]).collect(),
        }
    }

    pub fn tick(&mut self) -> Moment {
        self.now += 1;
        self.now
    }

    pub fn issue(&mut self, blocks: Range<u64>, value: Option<u64>) -> usize {
        blocks.for_each(|lba| self.history[lba as usize].push(self.writes.len()));
        let issued = self.tick();
        self.writes.push(Write {
            value,
            issued,
            ended: NEVER,
            acknowledged: false,
            refused: false,
            durable: false,
        });
        self.writes.len() - 1
    }

    pub fn end(&mut self, write: usize) {
        self.writes[write].ended = self.writes[write].ended.min(self.tick());
    }

    pub fn acknowledge(&mut self, write: usize, fua: bool) {
        self.end(write);
        (self.writes[write].acknowledged, self.writes[write].durable) = (true, fua);
    }

    pub fn refuse(&mut self, write: usize) {
        self.writes[write].refused = true;
    }

    pub fn flushed(&mut self, issued: Moment) {
        self.writes
            .iter_mut()
            .filter(|write| write.acknowledged && write.ended < issued)
            .for_each(|write| write.durable = true);
    }

    /// Whether a block may hold `value`, given that the writes which `count` have been applied.
    fn allows(&self, lba: u64, value: u64, count: impl Fn(&Write) -> bool) -> bool {
        let writes = || self.history[lba as usize].iter().map(|&index| &self.writes[index]);
        let newest =
            writes().filter(|write| count(write)).map(|write| write.issued).max().unwrap_or(0);
        lba == COUNTER
            || writes().any(|write| {
                !write.refused
                    && write.ended >= newest
                    && write.value.is_none_or(|own| own == value)
            })
    }

    pub fn check_read(&self, lba: u64, value: u64, issued: Moment) {
        let allowed = self.allows(lba, value, |write| write.acknowledged && write.ended < issued);
        assert!(
            allowed,
            "block {lba} read as {value:#x}, which is stale or was never written there"
        );
    }

    /// A Compare that failed although every block can hold only `value` is wrong too.
    pub fn may_differ(&self, lba: u64, value: u64, issued: Moment) -> bool {
        let values = self.history[lba as usize].iter().map(|&index| self.writes[index].value);
        values.filter(|own| *own != Some(value)).any(|own| {
            own.is_none_or(|own| self.allows(lba, own, |w| w.acknowledged && w.ended < issued))
        })
    }

    pub fn check_after_power_cut(&self, disk: &Disk) {
        for lba in 0..BLOCKS {
            assert!(
                self.allows(lba, disk.value(lba), |write| write.durable),
                "block {lba} lost a durable write in a power cut"
            );
        }
    }
}
