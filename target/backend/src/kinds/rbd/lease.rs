//! Whether a client may still answer for its images.
//!
//! librbd answers reads and discards of objects that its cached object map lacks, without asking an
//! OSD. So the blocklist alone would let a deposed owner return zeroes for what its heir has written.

use std::io;
use std::ops::Add;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A moment on the clock that also counts while the machine is suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BootInstant(Duration);

pub fn now() -> BootInstant {
    let time = clock_gettime(ClockId::Boottime);
    BootInstant(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

impl BootInstant {
    pub fn from_boot(time: Duration) -> Self {
        Self(time)
    }

    pub fn since_boot(self) -> Duration {
        self.0
    }

    fn nanoseconds(self) -> u64 {
        self.0.as_nanos() as u64
    }
}

impl Add<Duration> for BootInstant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}

const ENDLESS: u64 = u64::MAX;

pub(super) struct Lease {
    until_ns: AtomicU64,
    expelled: AtomicBool,
}

impl Lease {
    /// One that is not `leased` needs no extending.
    pub fn new(leased: bool) -> Self {
        Self { until_ns: if leased { 0 } else { ENDLESS }.into(), expelled: false.into() }
    }

    pub fn extend(&self, until: BootInstant) {
        self.until_ns.fetch_max(until.nanoseconds(), SeqCst);
    }

    pub fn is_valid(&self) -> bool {
        let until_ns = self.until_ns.load(SeqCst);
        !self.is_expelled() && (until_ns == ENDLESS || now().nanoseconds() < until_ns)
    }

    pub fn expel(&self) {
        self.expelled.store(true, SeqCst);
    }

    pub fn is_expelled(&self) -> bool {
        self.expelled.load(SeqCst)
    }

    pub fn note_error(&self, error: &io::Error) {
        if error.raw_os_error() == Some(ceph::EBLOCKLISTED) {
            self.expel();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_lease_holds_from_its_extension_until_it_lapses_or_is_blocklisted() {
        let lease = Lease::new(true);
        assert!(!lease.is_valid());
        lease.extend(now());
        assert!(!lease.is_valid());
        lease.extend(now() + HOUR);
        lease.extend(now());
        lease.note_error(&io::Error::from_raw_os_error(libc::EIO));
        assert!(lease.is_valid());
        lease.note_error(&io::Error::from_raw_os_error(108));
        lease.extend(now() + HOUR);
        assert!(!lease.is_valid() && Lease::new(false).is_valid());
    }
}
