//! On iWARP, a host can write to each remotely writable region of its pair's protection domain,
//! since keys can be guessed. Such memory must have nothing to do with any other connection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use super::lock;
use crate::c::memory::Mapped;
use crate::host::payload::{self, BLOCK_BYTES, Stamp};

struct Exposed {
    domain: u32,
    memory: Mapped,
    /// What its blocks began with when it was registered. A host cannot read that.
    stamps: Vec<Stamp>,
}

#[derive(Default)]
struct Members {
    pairs: u32,
    regions: u32,
    /// The queues that have been connected in it.
    owners: BTreeSet<u32>,
}

struct Exposure {
    /// By address and key.
    regions: BTreeMap<(u64, u32), Exposed>,
    longest_bytes: u64,
    domains: BTreeMap<u32, Members>,
}

static EXPOSURE: Mutex<Exposure> =
    Mutex::new(Exposure { regions: BTreeMap::new(), longest_bytes: 0, domains: BTreeMap::new() });

impl Exposure {
    fn is_open_to_others(&self, domain: u32, memory: &Mapped) -> bool {
        let (start, end) = memory.bounds();
        let near = self.regions.range((start.saturating_sub(self.longest_bytes), 0)..(end, 0));
        near.into_iter().any(|(_, own)| own.domain != domain && own.memory.bounds().1 > start)
    }

    fn change(&mut self, domain: u32, change: impl FnOnce(&mut Members)) {
        let members = self.domains.entry(domain).or_default();
        change(members);
        require!(
            members.regions == 0 || members.pairs <= 1,
            "a remotely writable region is in a protection domain with several connections"
        );
    }
}

fn stamps(memory: &Mapped) -> Vec<Stamp> {
    let first = memory.bounds().0.wrapping_neg() as usize % BLOCK_BYTES;
    let offsets =
        (first..(memory.len() + 1).saturating_sub(size_of::<Stamp>())).step_by(BLOCK_BYTES);
    offsets.map(|offset| memory.array(offset)).collect()
}

pub fn add_pair(domain: u32) {
    lock(&EXPOSURE).change(domain, |members| members.pairs += 1);
}

pub fn connect(domain: u32, owner: u32) {
    lock(&EXPOSURE).change(domain, |members| _ = members.owners.insert(owner));
}

pub fn remove_pair(domain: u32) {
    lock(&EXPOSURE).change(domain, |members| members.pairs -= 1);
}

pub fn expose(domain: u32, key: u32, memory: Mapped) {
    let (stamps, mut exposure) = (stamps(&memory), lock(&EXPOSURE));
    require!(
        !exposure.is_open_to_others(domain, &memory),
        "the same memory is remotely writable in two protection domains"
    );
    exposure.change(domain, |members| members.regions += 1);
    exposure.longest_bytes = exposure.longest_bytes.max(memory.len() as u64);
    exposure.regions.insert((memory.bounds().0, key), Exposed { domain, memory, stamps });
}

pub fn check_use(domain: u32, memory: &Mapped) {
    require!(
        !lock(&EXPOSURE).is_open_to_others(domain, memory),
        "work uses memory that another connection's host can write to"
    );
}

/// The stamps show another queue's data even if it came from the disk, unseen by the device.
pub fn withdraw(address: u64, key: u32) {
    let mut exposure = lock(&EXPOSURE);
    let region = exposure.regions.remove(&(address, key)).expect("it was exposed");
    exposure.change(region.domain, |members| members.regions -= 1);
    let owners = &exposure.domains[&region.domain].owners;
    for (now, before) in stamps(&region.memory).iter().zip(&region.stamps) {
        require!(
            now == before || payload::owner(now).is_none_or(|owner| owners.contains(&owner)),
            "another connection's data came into memory while a host could write to it"
        );
    }
}
