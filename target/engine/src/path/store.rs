//! A store, as one reactor knows it.

use std::sync::Arc;

use backend::{AnyChannel, Changes, Store};
use controller::io::Io;
use controller::{Geometry, Protection, StoreId};
use nvme::{Command, Status};
use rustc_hash::FxHashSet;

use super::flushes::Flushes;
use super::gate::Gate;
use super::index::FlowIndex;
use super::list::List;
use super::pulse::Pulse;
use super::share::Held;
use crate::limiter::Limiter;
use crate::message::Stall;
use crate::stats::Counters;

pub struct ServedStore {
    pub gate: Gate,
    pub flushes: Flushes,
    /// Those that wait for its device to come back from a reset.
    pub on_hold: List,
    pub(super) geometry: Geometry,
    pub(super) limiter: Option<Arc<Limiter>>,
    pub(super) changes: Option<Arc<Changes>>,
    pub(super) held: Held,
    pub pulse: Pulse,
    shared: Arc<Store>,
    channel: AnyChannel,
    domain: u64,
    /// The turn in which it was last seen to be the one at its path.
    seen_in_place_ns: u64,
    flows: FxHashSet<FlowIndex>,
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
            on_hold: List::default(),
            geometry: Geometry::default(),
            limiter: None,
            changes: None,
            held: Held::default(),
            pulse: Pulse::default(),
            domain: shared.route().failure_domain(),
            channel: AnyChannel::new(&shared),
            shared,
            seen_in_place_ns: u64::MAX,
            flows: FxHashSet::default(),
            removed: false,
            past: Counters::default(),
        }
    }

    /// Nothing may be at the old one, which is returned.
    pub(super) fn replace(&mut self, shared: Arc<Store>) -> Arc<Store> {
        (self.domain, self.channel) = (shared.route().failure_domain(), AnyChannel::new(&shared));
        (self.seen_in_place_ns, self.changes) = (u64::MAX, None);
        std::mem::replace(&mut self.shared, shared)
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

    pub(super) fn domain(&self) -> u64 {
        self.domain
    }

    /// Returns its [`Pulse::stall`] if that has changed.
    pub fn check(&mut self, now_ns: u64, deadline_ns: u64) -> Option<Option<Stall>> {
        let before = self.pulse.stall();
        self.pulse.check(self.shared.progress_ns(), now_ns, deadline_ns);
        Some(self.pulse.stall()).filter(|&now| now != before)
    }

    pub fn past(&self) -> &Counters {
        &self.past
    }

    /// For a command that `io::decode` has refused with `status`: its length may include tuples.
    #[cold]
    pub(super) fn decode_again(
        &self,
        command: &Command,
        length: u32,
        status: Status,
    ) -> Result<Io, Status> {
        if status != Status::DATA_SGL_LENGTH_INVALID || self.shared.protection().is_none() {
            return Err(status);
        }
        Protection::decode_extended(command, length, &self.geometry)
    }

    /// One look serves all that the ring had ended when this turn began.
    pub(super) fn is_surely_in_place(&mut self, now_ns: u64) -> bool {
        let in_place = self.seen_in_place_ns == now_ns || self.shared.is_surely_in_place();
        if in_place {
            self.seen_in_place_ns = now_ns;
        }
        in_place
    }

    pub(super) fn flows(&self) -> impl Iterator<Item = FlowIndex> {
        self.flows.iter().copied()
    }

    pub(super) fn add_flow(&mut self, flow: FlowIndex) {
        self.flows.insert(flow);
    }

    pub(super) fn remove_flow(&mut self, flow: FlowIndex, totals: &Counters) {
        self.flows.remove(&flow);
        self.past.add(totals);
    }

    pub(super) fn mark_removed(&mut self) {
        self.removed = true;
    }

    pub(super) fn is_spent(&self) -> bool {
        self.removed && self.flows.is_empty()
    }
}
