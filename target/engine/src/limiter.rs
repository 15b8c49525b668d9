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
    pub fn reserve(&self, bytes: u64, now_ns: u64) -> u64 {
        let earliest = now_ns.saturating_sub(BURST_NS);
        self.free_at_ns.fetch_max(earliest, Relaxed);
        self.free_at_ns.fetch_add(self.cost_ns(bytes), Relaxed)
    }

    /// For a command that was given a time, and will never start.
    pub fn refund(&self, bytes: u64) {
        let less = |free_at_ns: u64| Some(free_at_ns.saturating_sub(self.cost_ns(bytes)));
        let _ = self.free_at_ns.fetch_update(Relaxed, Relaxed, less);
    }

    /// For bytes that were not known when their command started. Later commands wait for them.
    pub fn charge(&self, bytes: u64) {
        self.free_at_ns.fetch_add(time_ns(bytes, self.rate.bytes_per_second), Relaxed);
    }

    fn cost_ns(&self, bytes: u64) -> u64 {
        time_ns(1, self.rate.iops).max(time_ns(bytes, self.rate.bytes_per_second))
    }
}

fn time_ns(amount: u64, rate: Option<u64>) -> u64 {
    /// So that sums of these cannot wrap.
    const LONGEST_NS: u64 = 1 << 46;
    let time_ns = |rate: u64| amount.saturating_mul(1_000_000_000).div_ceil(rate.max(1));
    rate.map_or(0, time_ns).min(LONGEST_NS)
}
