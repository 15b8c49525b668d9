//! A controller, as one reactor knows it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use controller::ControllerId;

use super::index::FlowIndex;
use super::share::Held;
use crate::limiter::Limiter;

#[derive(Default)]
pub struct ServedController {
    pub(super) held: Held,
    pub(super) limiter: Option<Arc<Limiter>>,
    id: Option<ControllerId>,
    /// By namespace ID.
    flows: Vec<FlowIndex>,
    keep_alive_deadline_ns: Arc<AtomicU64>,
    /// Its flows, and one more until it is removed.
    references: u32,
}

impl ServedController {
    pub(super) fn new(id: Option<ControllerId>, keep_alive_deadline_ns: Arc<AtomicU64>) -> Self {
        Self { id, keep_alive_deadline_ns, references: 1, ..Self::default() }
    }

    pub fn id(&self) -> Option<ControllerId> {
        self.id
    }

    #[inline(always)]
    pub fn flow(&self, nsid: u32) -> FlowIndex {
        self.flows.get(nsid as usize).copied().unwrap_or(FlowIndex::NONE)
    }

    pub fn set_flow(&mut self, nsid: u32, flow: FlowIndex) {
        self.flows.resize(self.flows.len().max(nsid as usize + 1), FlowIndex::NONE);
        self.flows[nsid as usize] = flow;
    }

    pub fn take_flows(&mut self) -> impl Iterator<Item = FlowIndex> + use<> {
        std::mem::take(&mut self.flows).into_iter().filter(|&flow| flow != FlowIndex::NONE)
    }

    #[inline(always)]
    pub fn has_expired(&self, now_ns: u64) -> bool {
        now_ns > self.keep_alive_deadline_ns.load(Relaxed)
    }

    pub(super) fn refer(&mut self) {
        self.references += 1;
    }

    /// Returns whether that was the last reference.
    pub(super) fn let_go(&mut self) -> bool {
        self.references -= 1;
        self.references == 0
    }
}
