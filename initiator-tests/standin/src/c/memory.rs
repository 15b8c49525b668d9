//! The target's registered memory, which the model can reach only through a key.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rdma_sys::{ibv_access_flags, ibv_sge};

use crate::nic::lock;

/// A key's low bits are its slot, and the rest count the slot's uses.
const SLOTS: u32 = 1 << 16;

struct Slot {
    /// Zero while it is free.
    key: AtomicU32,
    domain: AtomicU32,
    access: AtomicU32,
    bytes: AtomicU32,
    start: AtomicU64,
}

/// Read without a lock, by every reactor.
static TABLE: [Slot; SLOTS as usize] = [const {
    let (key, domain) = (AtomicU32::new(0), AtomicU32::new(0));
    Slot {
        key,
        domain,
        access: AtomicU32::new(0),
        bytes: AtomicU32::new(0),
        start: AtomicU64::new(0),
    }
}; SLOTS as usize];
/// How many slots have been used, and the last keys of those that are free again.
static FREE: Mutex<(u32, VecDeque<u32>)> = Mutex::new((0, VecDeque::new()));

/// Returns the key, or `None` if there are no more.
///
/// # Safety
/// The memory must stay mapped, and writable if `access` says so, until the key is deregistered and
/// no work that names it is being carried out.
pub unsafe fn register(start: u64, bytes: u32, domain: u32, access: u32) -> Option<u32> {
    let (used, free) = &mut *lock(&FREE);
    let last =
        free.pop_front().or_else(|| (*used < SLOTS).then(|| std::mem::replace(used, *used + 1)))?;
    let key = last.checked_add(SLOTS).unwrap_or(SLOTS + last % SLOTS);
    let slot = &TABLE[(key % SLOTS) as usize];
    slot.domain.store(domain, Relaxed);
    slot.access.store(access, Relaxed);
    slot.bytes.store(bytes, Relaxed);
    slot.start.store(start, Relaxed);
    slot.key.store(key, Release);
    Some(key)
}

pub fn deregister(key: u32) {
    TABLE[(key % SLOTS) as usize].key.store(0, Release);
    lock(&FREE).1.push_back(key);
}

/// The error says what is wrong with the SGE.
#[inline]
pub fn resolve(sge: &ibv_sge, domain: u32, access: u32) -> Result<Mapped, &'static str> {
    let slot = &TABLE[(sge.lkey % SLOTS) as usize];
    let (known, granted) = (slot.key.load(Acquire) == sge.lkey, slot.access.load(Relaxed));
    let (offset, bytes) =
        (sge.addr.wrapping_sub(slot.start.load(Relaxed)), slot.bytes.load(Relaxed));
    if !known || sge.lkey == 0 {
        Err("names no region")
    } else if slot.domain.load(Relaxed) != domain {
        Err("names a region of another protection domain")
    } else if offset.saturating_add(sge.length.into()) > bytes.into() {
        Err("goes beyond its region")
    } else if granted & access != access {
        Err("lacks the access that its work needs")
    } else {
        let writable = access & ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 != 0;
        Ok(Mapped { address: sge.addr as usize, bytes: sge.length as usize, writable })
    }
}

/// Part of a region. It is not kept beyond the region's life.
pub struct Mapped {
    address: usize,
    bytes: usize,
    writable: bool,
}

impl Mapped {
    pub fn len(&self) -> usize {
        self.bytes
    }

    pub fn bounds(&self) -> (u64, u64) {
        (self.address as u64, (self.address + self.bytes) as u64)
    }

    #[inline]
    fn pointer(&self, offset: usize, bytes: usize) -> *mut u8 {
        require!(offset <= self.bytes && bytes <= self.bytes - offset, "an SGE is too short");
        std::ptr::with_exposed_provenance_mut(self.address + offset)
    }

    #[inline]
    pub fn read(&self, offset: usize, to: &mut [u8]) {
        // SAFETY: the bytes are within a region, which `register`'s caller keeps mapped.
        unsafe { self.pointer(offset, to.len()).copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) }
    }

    #[inline]
    pub fn array<const BYTES: usize>(&self, offset: usize) -> [u8; BYTES] {
        let mut array = [0; BYTES];
        self.read(offset, &mut array);
        array
    }

    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) {
        assert!(self.writable);
        // SAFETY: as in `read`, and the region is one that the device may write.
        unsafe {
            self.pointer(offset, from.len()).copy_from_nonoverlapping(from.as_ptr(), from.len())
        }
    }
}
