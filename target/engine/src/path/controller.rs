//! A controller, as one reactor knows it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use controller::ControllerId;

use super::index::{FlowIndex, QueueIndex};
use super::lookup::Lookup;
use super::share::Held;
use crate::limiter::Limiter;

#[derive(Default)]
pub struct ServedController {
    pub(super) held: Held,
    pub(super) limiter: Option<Arc<Limiter>>,
    id: Option<ControllerId>,
    /// By namespace ID.
    flows: Lookup<FlowIndex, 16>,
    /// Those of this reactor that it has served.
    queues: Vec<QueueIndex>,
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
    pub fn flow(&mut self, nsid: u32) -> Option<FlowIndex> {
        self.flows.find(nsid)
    }

    pub fn set_flow(&mut self, nsid: u32, flow: Option<FlowIndex>) {
        match flow {
            Some(flow) => self.flows.insert(nsid, flow),
            None => self.flows.remove(nsid),
        }
    }

    pub fn flows(&self) -> impl Iterator<Item = FlowIndex> {
        self.flows.indexes()
    }

    pub(super) fn take_flows(&mut self) -> Vec<FlowIndex> {
        std::mem::take(&mut self.flows).indexes().collect()
    }

    pub fn queues(&self) -> &[QueueIndex] {
        &self.queues
    }

    pub fn add_queue(&mut self, queue: QueueIndex) {
        self.remove_queue(queue);
        self.queues.push(queue);
    }

    pub(super) fn remove_queue(&mut self, queue: QueueIndex) {
        self.queues.retain(|&other| other != queue);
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
