//! A reactor's flows, with the controllers and stores that they join. Each of those lasts as long as
//! it has a flow, and each flow's [`Obstacles`] follow them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use backend::{Changes, Store};
use controller::io::Extent;
use controller::{ControllerId, Geometry, StoreId};
use memory::{CLASSES, Class};
use rustc_hash::{FxHashMap, FxHashSet};

use super::controller::ServedController;
use super::flow::{Flow, Obstacles};
use super::index::{ControllerIndex, FlowIndex, RequestIndex, StoreIndex};
use super::requests::Requests;
use super::share::Shares;
use super::store::ServedStore;
use super::table::Table;
use crate::limiter::Limiter;
use crate::message::Count;

pub struct Flows {
    flows: Table<FlowIndex, Flow>,
    controllers: Table<ControllerIndex, ServedController>,
    stores: Table<StoreIndex, ServedStore>,
    controller_ids: FxHashMap<ControllerId, ControllerIndex>,
    store_ids: FxHashMap<StoreId, StoreIndex>,
    /// For a sweep.
    slow_domains: FxHashSet<u64>,
}

/// A store that this reactor is done with.
pub type Retired = (StoreIndex, Arc<Store>);

impl Flows {
    pub fn new() -> Self {
        let (flows, controllers, stores, controller_ids, store_ids, slow_domains) =
            Default::default();
        let mut own = Self { flows, controllers, stores, controller_ids, store_ids, slow_domains };
        own.controllers.insert(ServedController::new(None, Arc::default()));
        own.stores.insert(ServedStore::default());
        assert_eq!(own.add(ControllerIndex::NONE, StoreIndex::NONE), FlowIndex::NONE);
        own
    }

    pub fn find_controller(&self, id: ControllerId) -> Option<ControllerIndex> {
        self.controller_ids.get(&id).copied()
    }

    pub fn find_store(&self, id: StoreId) -> Option<StoreIndex> {
        self.store_ids.get(&id).copied()
    }

    /// Vacant ones too.
    pub fn stores(&self) -> impl Iterator<Item = StoreIndex> + use<> {
        self.stores.indexes()
    }

    /// Vacant ones too.
    pub fn len(&self) -> usize {
        self.flows.indexes().len()
    }

    pub(super) fn add(&mut self, controller: ControllerIndex, store: StoreIndex) -> FlowIndex {
        let flow = self.flows.insert(Flow::new(controller, store));
        self.controllers[controller].refer();
        // That one has a flow for each queue, no obstacles, and no end.
        if store != StoreIndex::NONE {
            self.stores[store].add_flow(flow);
        }
        self.review(flow);
        flow
    }

    pub(super) fn remove_if_spent(&mut self, index: FlowIndex) -> Option<Retired> {
        let flow = self.flows[index].is_spent().then(|| self.flows.remove(index))?;
        self.stores[flow.store()].remove_flow(index, &flow.tally.totals());
        self.let_go(flow.controller());
        self.retire_if_spent(flow.store())
    }

    pub fn add_controller(&mut self, id: ControllerId, keep_alive_deadline_ns: Arc<AtomicU64>) {
        let controller = ServedController::new(Some(id), keep_alive_deadline_ns);
        self.controller_ids.insert(id, self.controllers.insert(controller));
    }

    /// Returns its flows, which must be detached.
    pub fn remove_controller(&mut self, id: ControllerId) -> Vec<FlowIndex> {
        let Some(index) = self.controller_ids.remove(&id) else { return Vec::new() };
        let flows = self.controllers[index].take_flows();
        self.let_go(index);
        flows
    }

    fn let_go(&mut self, controller: ControllerIndex) {
        if self.controllers[controller].let_go() {
            self.controllers.remove(controller);
        }
    }

    pub fn limit_controller(&mut self, index: ControllerIndex, limiter: Option<Arc<Limiter>>) {
        self.controllers[index].limiter = limiter;
        let own: Vec<_> = self.controllers[index].flows().collect();
        own.into_iter().for_each(|flow| self.review(flow));
    }

    pub fn add_store(&mut self, store: Arc<Store>) -> StoreIndex {
        let (id, index) = (store.id, self.stores.insert(ServedStore::new(store)));
        self.store_ids.insert(id, index);
        self.slow_domains.reserve(self.store_ids.len());
        index
    }

    pub fn set_store(
        &mut self,
        index: StoreIndex,
        geometry: Geometry,
        limit: Option<Arc<Limiter>>,
    ) {
        (self.stores[index].geometry, self.stores[index].limiter) = (geometry, limit);
        self.review_store(index);
    }

    /// Its flows, and the requests that its barrier holds back, stay. Returns the old store.
    pub(super) fn replace_store(&mut self, index: StoreIndex, store: Arc<Store>) -> Arc<Store> {
        self.store_ids.insert(store.id, index);
        let old = self.stores[index].replace(store);
        self.store_ids.remove(&old.id);
        self.review_store(index);
        old
    }

    pub fn track(&mut self, index: StoreIndex, changes: Option<Arc<Changes>>) {
        self.stores[index].changes = changes;
        self.review_store(index);
    }

    pub(super) fn remove_store(&mut self, index: StoreIndex) -> Option<Retired> {
        self.stores[index].mark_removed();
        self.retire_if_spent(index)
    }

    fn retire_if_spent(&mut self, index: StoreIndex) -> Option<Retired> {
        let store = self.stores[index].is_spent().then(|| self.stores.remove(index))?;
        self.store_ids.remove(&store.shared().id);
        Some((index, store.shared().clone()))
    }

    /// `own` are the store's requests. Returns whether the barrier is reached already.
    pub fn raise(
        &mut self,
        index: StoreIndex,
        barrier: (u64, Extent),
        requests: &mut Requests,
        own: &[RequestIndex],
    ) -> bool {
        let reached = self.stores[index].gate.raise(barrier, requests, own);
        self.review_store(index);
        reached
    }

    pub fn lift(&mut self, index: StoreIndex, requests: &mut Requests, own: &[RequestIndex]) {
        self.stores[index].gate.lift(requests, own);
        self.review_store(index);
    }

    fn review_store(&mut self, store: StoreIndex) {
        let own: Vec<_> = self.stores[store].flows().collect();
        own.into_iter().for_each(|flow| self.review(flow));
    }

    fn review(&mut self, index: FlowIndex) {
        let limited = self.limiters(index).next().is_some();
        let flow = &mut self.flows[index];
        flow.set_obstacle(Obstacles::LIMIT, limited);
        flow.set_obstacle(Obstacles::BARRIER, self.stores[flow.store()].gate.has_barrier());
        flow.set_obstacle(Obstacles::TRACKED, self.stores[flow.store()].changes.is_some());
    }

    pub(super) fn limiters(&self, index: FlowIndex) -> impl Iterator<Item = &Arc<Limiter>> {
        let flow = &self.flows[index];
        self.controllers[flow.controller()].limiter.iter().chain(&self.stores[flow.store()].limiter)
    }

    #[inline(always)]
    pub(super) fn with_store(&mut self, index: FlowIndex) -> (&mut Flow, &ServedStore) {
        let flow = &mut self.flows[index];
        let store = &self.stores[flow.store()];
        (flow, store)
    }

    #[inline(always)]
    pub(super) fn shares(&mut self, index: FlowIndex) -> Shares<'_> {
        let flow = &mut self.flows[index];
        let controller = &mut self.controllers[flow.controller()].held;
        Shares { controller, store: &mut self.stores[flow.store()].held, flow: &mut flow.held }
    }

    /// Marks the slow flows. Returns the buffers of each class that have been kept since the last
    /// sweep, and all that are held.
    pub(super) fn sweep(&mut self) -> ([u32; CLASSES], [u32; CLASSES]) {
        self.slow_domains.clear();
        for store in self.stores.indexes() {
            if self.stores[store].pulse.sweep() {
                self.slow_domains.insert(self.stores[store].domain());
            }
        }
        let (mut kept, mut held) = ([0; CLASSES], [0; CLASSES]);
        for index in self.flows.indexes() {
            let flow = &mut self.flows[index];
            let (own, store) = (flow.held.sweep(), &self.stores[flow.store()]);
            flow.slow = own != [0; CLASSES]
                || store.gate.holds_any()
                || self.slow_domains.contains(&store.domain());
            for (place, class) in Class::ALL.into_iter().enumerate() {
                kept[place] += own[place];
                held[place] += flow.held.of(class);
            }
        }
        (kept, held)
    }

    /// Those that have had commands. It also has each time its next command, so that one that is
    /// used between two counts has a latency to show for it.
    pub fn count(&mut self) -> Vec<Count> {
        self.flows.indexes().for_each(|index| self.flows[index].sampler.time_next());
        let mut counts = Vec::new();
        for (&id, &index) in &self.store_ids {
            let past = Some(self[index].past()).filter(|past| past.has_commands());
            counts.extend(past.map(|past| (None, id, past.clone())));
            let used = self[index].flows().map(|own| &self[own]).filter(|own| own.tally.has_any());
            counts.extend(used.map(|own| (self[own.controller()].id(), id, own.tally.totals())));
        }
        counts
    }

    /// One sum for each that has had commands.
    pub fn count_stores(&self, ids: &[StoreId]) -> Vec<Count> {
        let sum = |&id: &StoreId| {
            let store = &self[self.find_store(id)?];
            let used = store.flows().map(|own| &self[own].tally).filter(|own| own.has_any());
            let mut sum = Some(store.past()).filter(|past| past.has_commands()).cloned();
            used.for_each(|tally| sum.get_or_insert_default().add(&tally.totals()));
            Some((None, id, sum?))
        };
        ids.iter().filter_map(sum).collect()
    }
}

macro_rules! lookup {
    ($($table:ident[$index:ty] -> $entry:ty),*) => {$(
        impl Index<$index> for Flows {
            type Output = $entry;

            #[inline(always)]
            fn index(&self, index: $index) -> &$entry {
                &self.$table[index]
            }
        }

        impl IndexMut<$index> for Flows {
            #[inline(always)]
            fn index_mut(&mut self, index: $index) -> &mut $entry {
                &mut self.$table[index]
            }
        }
    )*};
}

lookup!(
    flows[FlowIndex] -> Flow,
    controllers[ControllerIndex] -> ServedController,
    stores[StoreIndex] -> ServedStore
);
