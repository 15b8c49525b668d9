//! Protection, parent and thread domains, and the rules for the regions in them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::thread::ThreadId;

use rdma_sys::{ibv_access_flags as Flags, ibv_sge};

use super::isolation;
use crate::c::memory::{self, Mapped};
use crate::plan::PROFILE;
use crate::report::SEEN;

pub const LOCAL_READ: u32 = 0;
pub const LOCAL_WRITE: u32 = Flags::IBV_ACCESS_LOCAL_WRITE.0;
pub const REMOTE_WRITE: u32 = Flags::IBV_ACCESS_REMOTE_WRITE.0;
const RELAXED_ORDERING: u32 = Flags::IBV_ACCESS_RELAXED_ORDERING.0;
/// A pool grows by whole huge pages, and keeps them.
const POOL_GROWTH_BYTES: u32 = 2 << 20;

static REGISTERED_BYTES: AtomicU64 = AtomicU64::new(0);

/// Its pairs ring one doorbell without a lock.
#[derive(Default)]
pub struct ThreadDomain(OnceLock<ThreadId>);

impl ThreadDomain {
    pub fn check_thread(&self) {
        let own = std::thread::current().id();
        require!(*self.0.get_or_init(|| own) == own, "two threads send in one thread domain");
    }
}

/// A parent domain has the number of its protection domain.
#[derive(Clone, Copy)]
pub struct Domain {
    pub number: u32,
    pub thread: Option<&'static ThreadDomain>,
    iwarp: bool,
}

impl Domain {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        Self { number: NEXT.fetch_add(1, Relaxed), thread: None, iwarp: PROFILE.is_iwarp() }
    }

    #[inline]
    pub fn is_iwarp(&self) -> bool {
        self.iwarp
    }

    /// The memory that an SGE of this domain's work names.
    #[inline]
    pub fn reach(&self, sge: &ibv_sge, access: u32) -> Mapped {
        let memory = memory::resolve(sge, self.number, access).unwrap_or_else(|fault| {
            fail!("an SGE of {} bytes with key {:#x} {fault}", sge.length, sge.lkey)
        });
        if self.iwarp {
            isolation::check_use(self.number, &memory);
        }
        memory
    }
}

pub struct Region {
    whole: ibv_sge,
    exposed: bool,
}

impl Region {
    /// `whole` has just been given its key.
    pub fn new(domain: &Domain, whole: ibv_sge, access: u32) -> Self {
        let exposed = access & REMOTE_WRITE != 0;
        let other = access & !(LOCAL_WRITE | REMOTE_WRITE | RELAXED_ORDERING);
        require!(
            other == 0,
            "a region lets hosts read it, or has other needless access: {other:#x}"
        );
        if exposed {
            require!(domain.iwarp, "a region has remote access, which only iWARP needs");
            require!(access & LOCAL_WRITE != 0, "remote write access needs local write access");
            let memory = memory::resolve(&whole, domain.number, access).expect("it is registered");
            isolation::expose(domain.number, whole.lkey, memory);
        }
        let bytes = u64::from(whole.length);
        SEEN.most_registered_bytes.raise_to(REGISTERED_BYTES.fetch_add(bytes, Relaxed) + bytes);
        SEEN.regions.add(true);
        SEEN.relaxed_regions.add(access & RELAXED_ORDERING != 0);
        SEEN.remotely_writable_regions.add(exposed);
        Self { whole, exposed }
    }

    pub fn may_outlast_hosts(&self) -> bool {
        !self.exposed && self.whole.length >= POOL_GROWTH_BYTES
    }

    pub fn deregister(&self) {
        if self.exposed {
            isolation::withdraw(self.whole.addr, self.whole.lkey);
        }
        memory::deregister(self.whole.lkey);
        REGISTERED_BYTES.fetch_sub(self.whole.length.into(), Relaxed);
    }
}
