//! A store, as one reactor knows it.

use std::sync::Arc;

use backend::{AnyChannel, Store};
use controller::{Geometry, StoreId};

use super::flushes::Flushes;
use super::gate::Gate;
use super::index::FlowIndex;
use super::share::Held;
use crate::limiter::Limiter;
use crate::stats::Counters;

pub struct ServedStore {
    pub gate: Gate,
    pub flushes: Flushes,
    pub(super) geometry: Geometry,
    pub(super) limiter: Option<Arc<Limiter>>,
    pub(super) held: Held,
    /// Of those, the ones that are past the gate, and not with a host.
    pub(super) inside: Held,
    shared: Arc<Store>,
    channel: AnyChannel,
    /// The turn in which it was last seen to be the one at its path.
    seen_in_place_ns: u64,
    flows: Vec<FlowIndex>,
    /// It goes with its last flow.
    removed: bool,
    /// The sum of its flows that have gone.
    past: Counters,
}

impl Default for ServedStore {
    fn default() -> Self {
        Self::new(Arc::new(Store::null(StoreId(u64::MAX))))
    }
}

impl ServedStore {
    pub(super) fn new(shared: Arc<Store>) -> Self {
        // A thread's first look at an anchor allocates, so it must not be left to a command.
        shared.is_anchored();
        Self {
            gate: Gate::default(),
            flushes: Flushes::default(),
            geometry: Geometry::default(),
            limiter: None,
            held: Held::default(),
            inside: Held::default(),
            channel: AnyChannel::new(&shared),
            shared,
            seen_in_place_ns: u64::MAX,
            flows: Vec::new(),
            removed: false,
            past: Counters::default(),
        }
    }

    /// What all reactors have of it.
    #[inline(always)]
    pub fn shared(&self) -> &Arc<Store> {
        &self.shared
    }

    #[inline(always)]
    pub fn channel(&self) -> &AnyChannel {
        &self.channel
    }

    pub fn past(&self) -> &Counters {
        &self.past
    }

    /// One look serves all that the ring had ended when this turn began.
    pub(super) fn is_surely_in_place(&mut self, now_ns: u64) -> bool {
        let in_place = self.seen_in_place_ns == now_ns || self.shared.is_surely_in_place();
        if in_place {
            self.seen_in_place_ns = now_ns;
        }
        in_place
    }

    pub(super) fn flows(&self) -> &[FlowIndex] {
        &self.flows
    }

    pub(super) fn add_flow(&mut self, flow: FlowIndex) {
        self.flows.push(flow);
    }

    pub(super) fn remove_flow(&mut self, flow: FlowIndex, totals: &Counters) {
        self.flows.retain(|&other| other != flow);
        self.past.add(totals);
    }

    pub(super) fn mark_removed(&mut self) {
        self.removed = true;
    }

    pub(super) fn is_spent(&self) -> bool {
        self.removed && self.flows.is_empty()
    }
}
