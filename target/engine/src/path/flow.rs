//! One controller's use of one namespace: the unit of rights, order, fairness and counting.

use controller::io::Access;
use nvme::Status;

use super::index::{ControllerIndex, RequestIndex, StoreIndex};
use super::list::List;
use super::requests::Requests;
use super::sampler::Sampler;
use super::share::Turnover;
use super::tally::Tally;

bitflags::bitflags! {
    /// What can stand in the way of a flow's requests. Each stage tests this one word, and looks
    /// further only if it must.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Obstacles: u8 {
        /// A reservation, write protection or the like refuses some commands, or all are FUA.
        const RIGHTS = 1;
        /// Its controller or its store has a limit.
        const LIMIT = 2;
        /// Earlier requests wait for a buffer or a limit.
        const WAITERS = 4;
        /// Its store has a barrier.
        const BARRIER = 8;
        /// Its store is being copied, so writes are marked.
        const TRACKED = 16;
    }
}

pub struct Flow {
    pub tally: Tally,
    pub sampler: Sampler,
    pub(super) held: Turnover,
    /// At the last sweep it had kept a buffer, or its failure domain had kept a request.
    pub(super) slow: bool,
    /// When the limiters let the first waiting request start.
    pub(super) start_at_ns: Option<u64>,
    access: Access,
    obstacles: Obstacles,
    controller: ControllerIndex,
    store: StoreIndex,
    requests: u32,
    waiting: List,
    /// It goes with its last request.
    detached: bool,
}

impl Default for Flow {
    fn default() -> Self {
        Self::new(ControllerIndex::NONE, StoreIndex::NONE)
    }
}

impl Flow {
    /// It refuses everything at first.
    pub(super) fn new(controller: ControllerIndex, store: StoreIndex) -> Self {
        Self {
            tally: Tally::default(),
            sampler: Sampler::default(),
            held: Turnover::default(),
            slow: false,
            start_at_ns: None,
            access: Access::refused(Status::INVALID_NAMESPACE),
            obstacles: Obstacles::RIGHTS,
            controller,
            store,
            requests: 0,
            waiting: List::default(),
            detached: false,
        }
    }

    #[inline(always)]
    pub fn controller(&self) -> ControllerIndex {
        self.controller
    }

    #[inline(always)]
    pub fn store(&self) -> StoreIndex {
        self.store
    }

    #[inline(always)]
    pub fn meets(&self, any: Obstacles) -> bool {
        self.obstacles.intersects(any)
    }

    pub(super) fn set_obstacle(&mut self, obstacle: Obstacles, present: bool) {
        self.obstacles.set(obstacle, present);
    }

    #[inline(always)]
    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn set_access(&mut self, access: Access) {
        self.access = access;
        // Only a fused command asks whether it may be one.
        self.set_obstacle(Obstacles::RIGHTS, Access { fused: true, ..access } != Access::FULL);
    }

    pub(super) fn detach(&mut self, status: Status) {
        self.set_access(Access::refused(status));
        self.detached = true;
    }

    pub fn is_idle(&self) -> bool {
        self.requests == 0
    }

    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.detached && self.requests == 0
    }

    #[inline(always)]
    pub(super) fn arrive(&mut self) {
        self.requests += 1;
    }

    #[inline(always)]
    pub(super) fn depart(&mut self) {
        self.requests -= 1;
    }

    pub(super) fn first_waiter(&self) -> Option<RequestIndex> {
        self.waiting.front()
    }

    /// Returns whether any wait afterwards.
    #[inline(always)]
    pub(super) fn change_waiters(
        &mut self,
        requests: &mut Requests,
        change: impl FnOnce(&mut List, &mut Requests),
    ) -> bool {
        change(&mut self.waiting, requests);
        self.set_obstacle(Obstacles::WAITERS, !self.waiting.is_empty());
        !self.waiting.is_empty()
    }
}
