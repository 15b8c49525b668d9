//! Which commands are timed. Each flow chooses its own, so a busy one cannot hide a quiet one.

use crate::limits::{
    BUSY_SAMPLE_PERIODS, QUIET_GAP_NS, RATE_WINDOW_COMMANDS, RATE_WINDOW_NS, SAMPLE_PERIOD,
};

pub struct Sampler {
    /// Commands to pass before one is timed.
    left: i32,
    period: u32,
    /// Those since `since_ns`, with the ones that are `left`.
    commands: u32,
    since_ns: u64,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { left: 0, period: SAMPLE_PERIOD, commands: 0, since_ns: 0 }
    }
}

impl Sampler {
    /// Whether this command goes untimed. Once false, it stays so until [`restart`](Self::restart).
    #[inline(always)]
    pub fn passes(&mut self) -> bool {
        self.left -= 1;
        self.left >= 0
    }

    /// A command is being timed.
    pub fn restart(&mut self, now_ns: u64) {
        let elapsed_ns = now_ns - self.since_ns;
        if self.commands == 0 {
            self.since_ns = now_ns;
        } else if self.commands >= RATE_WINDOW_COMMANDS || elapsed_ns >= RATE_WINDOW_NS {
            self.period = period(elapsed_ns / u64::from(self.commands));
            (self.commands, self.since_ns) = (0, now_ns);
        }
        self.commands += self.period;
        self.left = self.period as i32 - 1;
    }

    /// Has the next command timed, whatever the period.
    pub fn time_next(&mut self) {
        self.commands -= std::mem::take(&mut self.left).max(0) as u32;
    }
}

fn period(gap_ns: u64) -> u32 {
    match BUSY_SAMPLE_PERIODS.into_iter().find(|&(below_ns, _)| gap_ns < below_ns) {
        Some((_, period)) => period,
        None if gap_ns < QUIET_GAP_NS => SAMPLE_PERIOD,
        None => 1,
    }
}
