//! When a copy has caught up with the hosts that write to its source, and how to slow them if it
//! does not.

use std::time::Duration;

use engine::Rate;

/// What hosts may have to wait for the last of a copy.
const FIRST_BUDGET: Duration = Duration::from_millis(20);
/// To come to an extent costs about as much as to copy this many bytes.
const EXTENT_BYTES: u64 = 64 << 10;
/// So little is tried under a hold before anything has been measured.
const SMALL_COST: u64 = 8 * EXTENT_BYTES;
/// Rounds after which hosts have to wait twice as long, since the copy must end whatever they do.
const ROUNDS_PER_BUDGET: u32 = 16;
/// Below these, waiting for the limit would itself be a long pause.
const LEAST_IOPS: u64 = 200;
const LEAST_BYTES_PER_SECOND: u64 = 16 << 20;

/// Extents, and their bytes.
pub type Size = (u64, u64);

#[derive(Default)]
pub struct Pace {
    rounds: u32,
    /// The last round that was carried, and how long it took.
    last: Option<(Size, Duration)>,
    /// Rounds that were not much smaller than the one before.
    setbacks: u32,
    throttle: Option<Rate>,
}

fn cost((extents, bytes): Size) -> u64 {
    extents * EXTENT_BYTES + bytes
}

impl Pace {
    /// How long to keep hosts waiting for this much, or `None` if it is to be copied beside them.
    pub fn patience(&mut self, size: Size) -> Option<Duration> {
        let budget = FIRST_BUDGET.saturating_mul(1 << (self.rounds / ROUNDS_PER_BUDGET).min(20));
        self.rounds += 1;
        let share = |(last, time): (Size, Duration)| {
            time.as_secs_f64() * cost(size) as f64 / cost(last).max(1) as f64
        };
        let fits = cost(size) <= SMALL_COST
            || self.last.is_some_and(|last| share(last) <= budget.as_secs_f64());
        fits.then_some(3 * budget)
    }

    /// The last step has outlasted its patience, as it always would on a slow disk.
    pub fn overran(&mut self) {
        self.rounds += ROUNDS_PER_BUDGET / 4;
    }

    /// Returns a new limit for the hosts, if they keep up with the copy.
    pub fn carried(&mut self, size @ (extents, bytes): Size, time: Duration) -> Option<Rate> {
        let before = self.last.replace((size, time));
        let shrinks = before.is_none_or(|(last, _)| cost(size) < cost(last) / 4 * 3);
        self.setbacks += u32::from(!shrinks);
        if shrinks || self.setbacks < 2 {
            return None;
        }
        let halve = |amount: u64, now: Option<u64>, least: u64| {
            let achieved = (amount as f64 / time.as_secs_f64().max(1e-6)) as u64;
            Some((now.map_or(achieved, |now| now.min(achieved)) / 2).max(least))
        };
        let now = self.throttle.unwrap_or_default();
        self.throttle = Some(Rate {
            iops: halve(extents.max(bytes / EXTENT_BYTES), now.iops, LEAST_IOPS),
            bytes_per_second: halve(bytes, now.bytes_per_second, LEAST_BYTES_PER_SECOND),
        });
        self.throttle
    }
}
