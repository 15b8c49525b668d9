//! Who gets a buffer, and when. A request that cannot have one waits in its flow's order, and flows
//! take turns.

use memory::{Buffers, Class, Pool, Portion, Span};

use super::flow::Obstacles;
use super::flows::Flows;
use super::index::{FlowIndex, RequestIndex};
use super::line::Line;
use super::relief::Relief;
use super::request::{Buffer, Request, State};
use super::requests::Requests;
use crate::limits::{PROBES_PER_TURN, SWEEP_PERIOD_NS};

pub struct Admission {
    buffers: Buffers,
    relief: Relief,
    line: Line,
    /// The flows to try before all are known to be stuck. All ones after any change.
    untried: usize,
    /// How many more may be tried in vain in this turn.
    probes: u32,
    /// When time alone may next let a request start.
    retry_at_ns: u64,
    /// A flow has lacked a buffer since the last sweep.
    sweeps: bool,
}

/// What a flow's turn comes to.
enum Verdict {
    Start(Buffer),
    RestUntil(u64),
    /// With the class that has run out, if one has.
    Stay(Option<Class>),
}

impl Admission {
    pub fn new(pool: Pool) -> Self {
        let buffers = Buffers::new(pool);
        let (relief, line) = (Relief::new(&buffers), Line::default());
        Self { buffers, relief, line, untried: 0, probes: 0, retry_at_ns: u64::MAX, sweeps: false }
    }

    pub fn relief(&self) -> &Relief {
        &self.relief
    }

    pub fn stop_relief(&mut self) {
        self.relief.stop();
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
        self.buffers.take(Class::Small.whole())
    }

    pub fn give_receive(&mut self, buffer: u32) {
        self.buffers.give(Class::Small.whole(), buffer);
        self.untried = usize::MAX;
    }

    /// Adds small buffers to the pool, for receives. Every device must first `register` them.
    pub fn add_small(&mut self, register: impl FnOnce(Span) -> bool) -> Option<Span> {
        self.relief.take_extent(register).inspect(|&extent| self.buffers.add_small(extent))
    }

    /// Lends a newcomer its buffer, unless it must wait for that.
    #[inline(always)]
    pub(super) fn try_lend(
        &mut self,
        flows: &mut Flows,
        flow: FlowIndex,
        request: &mut Request,
        portion: Portion,
    ) -> bool {
        let (shares, class) = (flows.shares(flow), portion.class());
        if !shares.allow(class, self.buffers.free(class)) || self.line.is_starved(class) {
            return false;
        }
        shares.add(portion);
        let offset = self.buffers.take(portion).expect("it is within its share");
        request.take_buffer(Buffer::Held(portion), offset);
        true
    }

    /// For one whose turn has come, with what [`next`](Self::next) allowed it.
    #[inline(always)]
    pub(super) fn lend(&mut self, flows: &mut Flows, request: &mut Request, buffer: Buffer) {
        let (portion, offset) = match buffer {
            Buffer::Held(portion) => (portion, self.buffers.take(portion).expect("it was allowed")),
            Buffer::Spare(class) => (class.whole(), self.relief.take(class)),
            Buffer::None | Buffer::Wanted(_) => return,
        };
        flows.shares(request.flow()).add(portion);
        request.want_buffer(Some(portion));
        request.take_buffer(buffer, offset);
    }

    #[inline(always)]
    pub(super) fn take_back(&mut self, flows: &mut Flows, request: &mut Request) {
        if !request.has_buffer() {
            return;
        }
        let offset = request.data().offset;
        let portion = match request.give_buffer() {
            Buffer::Held(portion) => (self.buffers.give(portion, offset), portion).1,
            Buffer::Spare(class) => (self.relief.give(class, offset), class.whole()).1,
            Buffer::None | Buffer::Wanted(_) => return,
        };
        flows.shares(request.flow()).remove(portion);
        self.untried = usize::MAX;
    }

    pub(super) fn reserve(&mut self, flows: &Flows) {
        self.line.reserve(flows.len());
    }

    #[inline(always)]
    pub(super) fn wait(&mut self, flows: &mut Flows, requests: &mut Requests, index: RequestIndex) {
        requests[index].enter(State::Waiting);
        let flow = requests[index].flow();
        if !flows[flow].meets(Obstacles::WAITERS) {
            self.line.join(flow, None);
            self.untried = usize::MAX;
        }
        flows[flow].change_waiters(requests, |list, requests| list.push(requests, index));
    }

    /// For a waiting request that has failed.
    pub(super) fn withdraw(&mut self, flows: &mut Flows, all: &mut Requests, index: RequestIndex) {
        let flow = all[index].flow();
        if flows[flow].first_waiter() == Some(index) {
            if flows[flow].start_at_ns.take().is_some() {
                flows.limiters(flow).for_each(|limiter| limiter.refund(all[index].weight()));
            }
            self.line.join(flow, None);
            self.untried = usize::MAX;
        }
        flows[flow].change_waiters(all, |list, all| list.remove(all, index));
    }

    /// Returns whether [`next`](Self::next) may have any.
    #[inline(always)]
    pub(super) fn begin_round(&mut self, flows: &mut Flows, now_ns: u64) -> bool {
        if self.retry_at_ns <= now_ns {
            self.catch_up(flows, now_ns);
        }
        (self.untried, self.probes) = (self.untried.min(self.line.len()), PROBES_PER_TURN);
        self.untried > 0
    }

    #[inline(never)]
    fn catch_up(&mut self, flows: &mut Flows, now_ns: u64) {
        while self.line.wake(now_ns).is_some() {}
        (self.untried, self.retry_at_ns) = (usize::MAX, self.line.wake_at_ns());
        if self.sweeps && now_ns >= self.relief.sweep_at_ns() {
            self.sweeps = false;
            self.relief.sweep(flows, now_ns);
        } else if self.sweeps {
            self.retry_at_ns = self.retry_at_ns.min(self.relief.sweep_at_ns());
        }
    }

    /// The first request of the next flow that can start one, and the buffer that it may have.
    #[inline(always)]
    pub(super) fn next(
        &mut self,
        flows: &mut Flows,
        requests: &mut Requests,
        now_ns: u64,
    ) -> Option<(RequestIndex, Buffer)> {
        while self.untried > 0 && self.probes > 0 {
            self.untried = self.untried.min(self.line.len()).saturating_sub(1);
            let flow = self.line.next()?;
            let Some(first) = flows[flow].first_waiter() else { continue };
            match self.judge(flows, &requests[first], now_ns) {
                Verdict::Start(buffer) => {
                    if flows[flow].change_waiters(requests, |list, all| _ = list.pop(all)) {
                        self.line.join(flow, None);
                        self.untried = usize::MAX;
                    }
                    flows[flow].start_at_ns = None;
                    requests[first].enter(State::Ready);
                    return Some((first, buffer));
                }
                Verdict::RestUntil(until_ns) => {
                    self.line.rest(flow, until_ns);
                    self.retry_at_ns = self.retry_at_ns.min(until_ns);
                }
                Verdict::Stay(starved_of) => {
                    self.line.join(flow, starved_of);
                    self.probes -= 1;
                }
            }
        }
        None
    }

    #[inline(always)]
    fn judge(&mut self, flows: &mut Flows, request: &Request, now_ns: u64) -> Verdict {
        let flow = request.flow();
        if flows[flow].meets(Obstacles::LIMIT) {
            let start_at_ns = Self::start_time_ns(flows, request, now_ns);
            if start_at_ns > now_ns {
                return Verdict::RestUntil(start_at_ns);
            }
        }
        let Some(portion) = request.wanted_buffer() else { return Verdict::Start(Buffer::None) };
        let class = portion.class();
        // Both halves at once: one that held a buffer while it waited for another could deadlock.
        let others = u32::from(request.partner().is_some());
        let free = self.buffers.free(class).saturating_sub(others);
        if flows.shares(flow).allow(class, free) {
            return Verdict::Start(Buffer::Held(portion));
        }
        self.judge_lack(flows, flow, (class, 1 + others), free, now_ns)
    }

    /// A flow's first request asks its limiters once.
    #[inline(never)]
    fn start_time_ns(flows: &mut Flows, request: &Request, now_ns: u64) -> u64 {
        let flow = request.flow();
        let start_at_ns = flows[flow].start_at_ns.unwrap_or_else(|| {
            flows.limiters(flow).map(|own| own.reserve(request.weight(), now_ns)).max().unwrap_or(0)
        });
        *flows[flow].start_at_ns.insert(start_at_ns)
    }

    /// For a flow that cannot have `count` buffers of the pool's own.
    #[inline(never)]
    fn judge_lack(
        &mut self,
        flows: &Flows,
        flow: FlowIndex,
        (class, count): (Class, u32),
        free: u32,
        now_ns: u64,
    ) -> Verdict {
        if self.relief.allows(&flows[flow], class, count) {
            return Verdict::Start(Buffer::Spare(class));
        }
        // Those of a stalled store stand aside, since there may be thousands.
        if flows[flows[flow].store()].pulse.is_quiet() {
            return Verdict::RestUntil(now_ns + 4 * SWEEP_PERIOD_NS);
        }
        self.sweeps = true;
        self.retry_at_ns = self.retry_at_ns.min(self.relief.sweep_at_ns());
        Verdict::Stay((free == 0).then_some(class))
    }

    /// Adds spares if a flow has just lacked one. Every device must first `register` them.
    pub fn grow(&mut self, register: impl FnOnce(Span) -> bool) {
        if self.relief.grow(register) {
            self.untried = usize::MAX;
        }
    }

    /// When a turn is next needed for a waiting request.
    pub fn next_deadline_ns(&self) -> u64 {
        if self.untried.min(self.line.len()) > 0 { 0 } else { self.retry_at_ns }
    }

    /// A new limit must not wait out a time that the old one gave.
    pub fn forget_start_times(&mut self, flows: &mut Flows) {
        while let Some(flow) = self.line.wake(u64::MAX - 1) {
            flows[flow].start_at_ns = None;
            self.untried = usize::MAX;
        }
    }
}
