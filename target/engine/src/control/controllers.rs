//! The controllers that the reactors have been told of, with their hosts' limits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use controller::{Attachment, ControllerId, StoreId, Time};
use nvme::{Nqn, Nsid};

use super::reactors::Reactors;
use crate::limiter::{Limiter, Rate};
use crate::message::Order;
use crate::platform::Platform;

/// Of a subsystem and a host.
pub type Names = (Nqn, Nqn);

#[derive(Default)]
pub struct Controllers {
    all: BTreeMap<ControllerId, Told>,
    limiters: BTreeMap<Names, Arc<Limiter>>,
    /// Stores on which some host has lost or changed rights.
    touched: BTreeSet<StoreId>,
}

struct Told {
    names: Names,
    keep_alive_deadline_ns: Arc<AtomicU64>,
    attached: BTreeMap<Nsid, Attachment>,
}

impl Controllers {
    pub fn add<P: Platform>(&mut self, reactors: &mut Reactors<P>, id: ControllerId, names: Names) {
        let keep_alive_deadline_ns = Arc::new(AtomicU64::new(u64::MAX));
        reactors.broadcast(Order::AddController(id, keep_alive_deadline_ns.clone()));
        if let Some(limiter) = self.limiters.get(&names) {
            reactors.broadcast(Order::LimitController(id, Some(limiter.clone())));
        }
        self.all.insert(id, Told { names, keep_alive_deadline_ns, attached: BTreeMap::new() });
    }

    pub fn remove<P: Platform>(&mut self, reactors: &mut Reactors<P>, id: ControllerId) {
        if let Some(told) = self.all.remove(&id) {
            told.keep_alive_deadline_ns.store(0, Relaxed);
            self.touched.extend(told.attached.values().filter_map(|own| own.volume));
            reactors.broadcast(Order::RemoveController(id));
        }
    }

    pub fn attach<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        id: ControllerId,
        changes: Vec<(Nsid, Option<Attachment>)>,
    ) {
        let Some(told) = self.all.get_mut(&id) else { return };
        for &(nsid, new) in &changes {
            let old = match new {
                Some(attachment) => told.attached.insert(nsid, attachment),
                None => told.attached.remove(&nsid),
            };
            self.touched.extend(old.filter(|&old| Some(old) != new).and_then(|old| old.volume));
        }
        reactors.broadcast(Order::Attach(id, changes.into()));
    }

    pub fn keep_alive(&self, id: ControllerId, deadline: Option<Time>) {
        let deadline_ns = deadline.map_or(u64::MAX, |deadline| deadline.as_nanos() as u64);
        self.all.get(&id).inspect(|told| told.keep_alive_deadline_ns.store(deadline_ns, Relaxed));
    }

    pub fn stores(&self, id: Option<ControllerId>) -> impl Iterator<Item = StoreId> {
        let told = id.and_then(|id| self.all.get(&id));
        told.into_iter().flat_map(|told| told.attached.values().filter_map(|own| own.volume))
    }

    /// Since the last call.
    pub fn take_touched(&mut self) -> BTreeSet<StoreId> {
        std::mem::take(&mut self.touched)
    }

    pub fn set_rates<P: Platform>(&mut self, all: &mut Reactors<P>, rates: BTreeMap<Names, Rate>) {
        let old = std::mem::take(&mut self.limiters);
        for (names, rate) in rates {
            self.limiters.extend(Limiter::after(old.get(&names), rate).map(|new| (names, new)));
        }
        for (&id, told) in &self.all {
            let new = self.limiters.get(&told.names);
            if Limiter::rate_of(new) != Limiter::rate_of(old.get(&told.names)) {
                all.broadcast(Order::LimitController(id, new.cloned()));
            }
        }
    }
}
