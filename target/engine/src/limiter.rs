//! Limits on IOPS and bandwidth that every reactor shares without a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Unused time that may be made up for, so that a late timer does not lower the rate.
const BURST_NS: u64 = 50_000_000;

/// A limit for reads and writes together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate {
    pub iops: Option<u64>,
    pub bytes_per_second: Option<u64>,
}

/// Hands out start times in the order asked. Each flow asks for one at a time, so they take turns.
pub struct Limiter {
    rate: Rate,
    free_at_ns: AtomicU64,
}

impl Limiter {
    /// `None` if the rate limits nothing. An unchanged one keeps its limiter, and with it the start
    /// times already handed out.
    pub fn after(old: Option<&Arc<Self>>, rate: Rate) -> Option<Arc<Self>> {
        let new = || Arc::new(Self { rate, free_at_ns: AtomicU64::new(0) });
        let same = old.filter(|old| old.rate == rate).cloned();
        (rate != Rate::default()).then(|| same.unwrap_or_else(new))
    }

    pub fn rate_of(limiter: Option<&Arc<Self>>) -> Rate {
        limiter.map(|limiter| limiter.rate).unwrap_or_default()
    }

    /// When a command of this size may start.
    pub fn reserve(&self, bytes: u32, now_ns: u64) -> u64 {
        let time = |amount: u64, rate: Option<u64>| {
            rate.map_or(0, |rate| (amount * 1_000_000_000).div_ceil(rate.max(1)))
        };
        let cost = time(1, self.rate.iops).max(time(bytes.into(), self.rate.bytes_per_second));
        let earliest = now_ns.saturating_sub(BURST_NS);
        self.free_at_ns.fetch_max(earliest, Relaxed);
        self.free_at_ns.fetch_add(cost, Relaxed)
    }
}
