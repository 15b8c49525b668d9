//! Volumes, controllers and limits, as the reactors are told of them.

use super::*;
use crate::Rate;

pub struct Volume {
    backing: Arc<Backing>,
    geometry: Geometry,
    limiter: Option<Arc<Limiter>>,
    /// To writes, in the last topology.
    closed: bool,
}

/// An unchanged rate keeps its limiter, and with it the start times already handed out.
fn limiter_for(rate: Rate, old: Option<&Arc<Limiter>>) -> Option<Arc<Limiter>> {
    old.filter(|old| old.rate == rate).cloned().or_else(|| Limiter::new(rate).map(Arc::new))
}

fn rate_of(limiter: Option<&Arc<Limiter>>) -> Rate {
    limiter.map(|limiter| limiter.rate).unwrap_or_default()
}

impl<P: Platform> Control<P> {
    /// Adds a volume, or changes its size or limit. It must come before a topology that names it.
    pub fn set_volume(&mut self, backing: &Arc<Backing>, geometry: Geometry, rate: Rate) {
        let old = self.volumes.get(&backing.id);
        let closed = old.is_none_or(|old| old.closed);
        if old.is_none_or(|old| (old.geometry, rate_of(old.limiter.as_ref())) != (geometry, rate)) {
            let limiter = limiter_for(rate, old.and_then(|old| old.limiter.as_ref()));
            self.broadcast(Order::SetVolume(backing.clone(), geometry, limiter.clone()));
            self.volumes
                .insert(backing.id, Volume { backing: backing.clone(), geometry, limiter, closed });
        }
    }

    /// Serves `topology`, and retires the volumes that it does not name. `rates` are by subsystem
    /// and host. Returns the number that [`Output::Settled`] will have.
    pub fn apply(
        &mut self,
        topology: Topology,
        rates: BTreeMap<(Nqn, Nqn), Rate>,
        now: Time,
    ) -> u64 {
        self.now = now;
        self.carry_out();
        self.touched.clear();
        let namespaces = topology.subsystems.iter().flat_map(|subsystem| &subsystem.namespaces);
        let named: BTreeMap<_, _> =
            namespaces.filter_map(|ns| Some((ns.volume?.id, ns.read_only))).collect();
        // Even with no host attached, one that has gone may have writes at the disk.
        for (id, volume) in &mut self.volumes {
            let closed = named.get(id).copied().unwrap_or(true);
            self.touched.extend((closed && !volume.closed).then_some(*id));
            volume.closed = closed;
        }
        self.target.apply(topology, now);
        self.carry_out();
        self.set_rates(rates);
        let touched = std::mem::take(&mut self.touched);
        let number = self.settle(touched);
        for id in
            self.volumes.keys().copied().filter(|id| !named.contains_key(id)).collect::<Vec<_>>()
        {
            self.broadcast(Order::RemoveVolume(id));
            self.outputs
                .extend(self.volumes.remove(&id).map(|volume| Output::Retired(volume.backing)));
        }
        number
    }

    fn set_rates(&mut self, rates: BTreeMap<(Nqn, Nqn), Rate>) {
        let old = std::mem::take(&mut self.limiters);
        for (names, rate) in rates {
            self.limiters
                .extend(limiter_for(rate, old.get(&names)).map(|limiter| (names, limiter)));
        }

        let changed = self.controllers.iter().filter_map(|(&id, served)| {
            let new = self.limiters.get(&served.names);
            (rate_of(new) != rate_of(old.get(&served.names)))
                .then(|| Order::LimitController(id, new.cloned()))
        });
        changed.collect::<Vec<_>>().into_iter().for_each(|order| self.broadcast(order));
    }

    pub(super) fn backings(
        &self,
        ids: impl IntoIterator<Item = VolumeId>,
    ) -> impl Iterator<Item = Arc<Backing>> {
        ids.into_iter().filter_map(|id| Some(self.volumes.get(&id)?.backing.clone()))
    }

    pub(super) fn add_controller(&mut self, id: ControllerId, names: (Nqn, Nqn)) {
        let deadline_ns = Arc::new(AtomicU64::new(u64::MAX));
        self.broadcast(Order::AddController(id, deadline_ns.clone()));
        if let Some(limiter) = self.limiters.get(&names) {
            self.broadcast(Order::LimitController(id, Some(limiter.clone())));
        }
        self.controllers.insert(id, Served { names, deadline_ns, attached: BTreeMap::new() });
    }

    pub(super) fn remove_controller(&mut self, id: ControllerId) {
        if let Some(served) = self.controllers.remove(&id) {
            served.deadline_ns.store(0, Relaxed);
            self.touched
                .extend(served.attached.values().filter_map(|attachment| attachment.volume));
            self.broadcast(Order::RemoveController(id));
        }
    }

    pub(super) fn attach(&mut self, id: ControllerId, changes: Vec<(Nsid, Option<Attachment>)>) {
        let Some(served) = self.controllers.get_mut(&id) else { return };
        for &(nsid, new) in &changes {
            let old = match new {
                Some(attachment) => served.attached.insert(nsid, attachment),
                None => served.attached.remove(&nsid),
            };
            self.touched.extend(old.filter(|&old| Some(old) != new).and_then(|old| old.volume));
        }
        self.broadcast(Order::Attach(id, changes.into()));
    }
}
