//! Which objects are alive, what depends on them, and what hosts have left behind.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use super::lock;

static SERVING: AtomicBool = AtomicBool::new(false);
static OWED: Mutex<BTreeMap<&str, u32>> = Mutex::new(BTreeMap::new());

/// What is made from now on is made for a host.
pub fn start_serving() {
    SERVING.store(true, SeqCst);
}

/// How many objects of each kind were made for hosts, and still live.
pub fn owed() -> Vec<(&'static str, u32)> {
    lock(&OWED).iter().map(|(&kind, &count)| (kind, count)).filter(|own| own.1 > 0).collect()
}

pub struct Life {
    kind: &'static str,
    alive: AtomicBool,
    owed: bool,
    dependants: AtomicU32,
    needs: Vec<&'static Life>,
}

impl Life {
    /// Of an object that the target may keep for later hosts.
    pub fn lasting(kind: &'static str, needs: &[&'static Life]) -> Self {
        for needed in needs {
            needed.dependants.fetch_add(1, SeqCst);
        }
        Self { kind, alive: true.into(), owed: false, dependants: 0.into(), needs: needs.into() }
    }

    /// Of one that must go when the hosts have gone, unless it was there before them.
    pub fn passing(kind: &'static str, needs: &[&'static Life]) -> Self {
        let owed = SERVING.load(SeqCst);
        *lock(&OWED).entry(kind).or_default() += u32::from(owed);
        Self { owed, ..Self::lasting(kind, needs) }
    }

    #[inline]
    pub fn check(&self) {
        require!(self.alive.load(SeqCst), "a {} was used after it was destroyed", self.kind);
    }

    pub fn end(&self) {
        require!(self.alive.swap(false, SeqCst), "a {} was destroyed twice", self.kind);
        require!(self.dependants.load(SeqCst) == 0, "a {} was destroyed while in use", self.kind);
        for needed in &self.needs {
            needed.dependants.fetch_sub(1, SeqCst);
        }
        if self.owed {
            *lock(&OWED).entry(self.kind).or_default() -= 1;
        }
    }
}
