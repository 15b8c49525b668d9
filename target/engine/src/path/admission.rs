//! Who gets a buffer, and when. A request that cannot have one waits in its flow's order, and flows
//! take turns.

use std::collections::VecDeque;

use memory::{Buffers, CLASSES, Class, Pool};

use super::flow::Obstacles;
use super::flows::Flows;
use super::index::{FlowIndex, RequestIndex};
use super::list::List;
use super::request::{Request, Requests, State};

pub struct Admission {
    buffers: Buffers,
    /// Flows with waiting requests, in the order of their turns.
    line: VecDeque<FlowIndex>,
    /// The classes that ran out. Newcomers then wait their turn too.
    starved: [bool; CLASSES],
    /// When a waiting request may next be able to start.
    retry_at_ns: u64,
}

impl Admission {
    pub fn new(pool: Pool) -> Self {
        let (line, starved) = Default::default();
        Self { buffers: Buffers::new(pool), line, starved, retry_at_ns: u64::MAX }
    }

    #[inline(always)]
    pub fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    /// For their contents.
    #[inline(always)]
    pub fn buffers_mut(&mut self) -> &mut Buffers {
        &mut self.buffers
    }

    /// The small buffers that may become receives; commands need the rest.
    pub fn spare_receives(&self) -> u32 {
        self.buffers.free(Class::Small).saturating_sub(self.buffers.total(Class::Small) / 8)
    }

    pub fn take_receive(&mut self) -> Option<u32> {
        self.buffers.take(Class::Small)
    }

    pub fn give_receive(&mut self, buffer: u32) {
        self.buffers.give(Class::Small, buffer);
        self.retry_at_ns = 0;
    }

    /// Lends a newcomer its buffer, unless it must wait for that.
    #[inline(always)]
    pub(super) fn try_lend(
        &mut self,
        flows: &mut Flows,
        flow: FlowIndex,
        request: &mut Request,
        class: Class,
    ) -> bool {
        let shares = flows.allow(flow, class, self.buffers.free(class));
        let Some(shares) = shares.filter(|_| !self.starved[class as usize]) else { return false };
        shares.add(class);
        request.take_buffer(class, self.buffers.take(class).expect("it is within its share"));
        true
    }

    /// For one whose turn has come.
    pub(super) fn lend(&mut self, flows: &mut Flows, request: &mut Request, class: Class) {
        flows.shares(request.flow()).add(class);
        request.take_buffer(class, self.buffers.take(class).expect("it is within its share"));
    }

    #[inline(always)]
    pub(super) fn take_back(&mut self, flows: &mut Flows, request: &mut Request) {
        if let Some((class, buffer)) = request.give_buffer() {
            flows.shares(request.flow()).remove(class);
            self.buffers.give(class, buffer);
            self.retry_at_ns = 0;
        }
    }

    /// So that waiting never allocates.
    pub(super) fn reserve(&mut self, flows: &Flows) {
        self.line.reserve(flows.len());
    }

    pub(super) fn wait(&mut self, flows: &mut Flows, requests: &mut Requests, index: RequestIndex) {
        requests[index].enter(State::Waiting);
        let flow = requests[index].flow();
        if !flows[flow].meets(Obstacles::WAITERS) {
            self.line.push_back(flow);
            self.retry_at_ns = 0;
        }
        flows[flow].change_waiters(requests, |list, requests| list.push(requests, index));
    }

    /// Returns whether [`next`](Self::next) may have any.
    #[inline(always)]
    pub(super) fn begin_round(&mut self, now_ns: u64) -> bool {
        if self.retry_at_ns > now_ns {
            return false;
        }
        (self.retry_at_ns, self.starved) = (u64::MAX, Default::default());
        !self.line.is_empty()
    }

    /// The first request of the next flow that can start one.
    pub(super) fn next(
        &mut self,
        flows: &mut Flows,
        requests: &mut Requests,
        now_ns: u64,
    ) -> Option<RequestIndex> {
        for _ in 0..self.line.len() {
            let flow = self.line.pop_front()?;
            let first = flows[flow].first_waiter().expect("a flow in the line has a waiter");
            let starts = self.may_start(flows, &requests[first], now_ns);
            if !starts || flows[flow].change_waiters(requests, |list, all| _ = list.pop(all)) {
                self.line.push_back(flow);
            }
            if starts {
                flows[flow].start_at_ns = None;
                requests[first].enter(State::Ready);
                return Some(first);
            }
        }
        None
    }

    fn may_start(&mut self, flows: &mut Flows, request: &Request, now_ns: u64) -> bool {
        let flow = request.flow();
        let start_at_ns = flows[flow].start_at_ns.unwrap_or_else(|| {
            let times = flows.limiters(flow).map(|own| own.reserve(request.data().length, now_ns));
            times.max().unwrap_or(0)
        });
        flows[flow].start_at_ns = Some(start_at_ns);
        if start_at_ns > now_ns {
            self.retry_at_ns = self.retry_at_ns.min(start_at_ns);
            return false;
        }
        let Some(class) = request.wanted_buffer() else { return true };
        // Both halves at once: one that held a buffer while it waited for another could deadlock.
        let free = self.buffers.free(class).saturating_sub(request.partner().is_some().into());
        self.starved[class as usize] |= free == 0;
        flows.allow(flow, class, free).is_some()
    }

    /// When a turn is next needed for a waiting request.
    pub fn next_deadline_ns(&self) -> u64 {
        if self.line.is_empty() { u64::MAX } else { self.retry_at_ns }
    }

    /// A new limit must not wait out a time that the old one gave.
    pub fn forget_start_times(&mut self, flows: &mut Flows) {
        self.line.iter().for_each(|&flow| flows[flow].start_at_ns = None);
        self.retry_at_ns = 0;
    }

    pub fn extract_failed(&mut self, flows: &mut Flows, all: &mut Requests, failed: &mut List) {
        self.line.retain(|&flow| {
            flows[flow].change_waiters(all, |list, all| list.extract_failed(all, failed))
        });
        self.retry_at_ns = 0;
    }
}
