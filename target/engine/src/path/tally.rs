//! What one flow's commands have come to.

use controller::io::Kind;
use nvme::Status;

use crate::stats::Counters;

const KINDS: usize = Kind::ZoneAppend as usize + 1;

#[derive(Default)]
pub struct Tally {
    /// Commands and their bytes, by kind, which is quicker than sorting them into `counters`.
    successes: [u64; KINDS],
    bytes: [u64; KINDS],
    counters: Counters,
}

impl Tally {
    #[inline(always)]
    pub fn succeeded(&mut self, kind: Kind, bytes: u32) {
        self.successes[kind as usize] += 1;
        self.bytes[kind as usize] += u64::from(bytes);
    }

    pub fn failed(&mut self) {
        self.counters.errors += 1;
    }

    pub fn failed_at_store(&mut self, status: Status) {
        let media = [Status::WRITE_FAULT.code(), Status::UNRECOVERED_READ_ERROR.code()];
        self.counters.media_errors += u64::from(media.contains(&status.code()));
    }

    pub fn timed(&mut self, stage_ns: [u64; 3]) {
        self.counters.sample(stage_ns);
    }

    pub fn has_any(&self) -> bool {
        self.successes != [0; KINDS] || self.counters.errors > 0
    }

    pub fn totals(&self) -> Counters {
        let [(reads, writes), (read_bytes, written_bytes)] =
            [self.successes, self.bytes].map(|of| {
                (of[Kind::Read as usize], of[Kind::Write as usize] + of[Kind::ZoneAppend as usize])
            });
        let others = self.successes.iter().sum::<u64>() - reads - writes;
        Counters { reads, read_bytes, writes, written_bytes, others, ..self.counters.clone() }
    }
}
