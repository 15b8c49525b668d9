//! The life of a command: decode, admit, fetch, pass the gate, store, respond, retire.
//!
//! The stages are inlined into one stretch of code for each event that moves a command on. Whatever
//! is rare leaves that stretch for a cold function, and comes back into the same stages.

use std::sync::Arc;

use backend::{Channel, Fault, Step, Store};
use controller::io::{self, Io, Kind};
use controller::limits::{MAX_COPY_BLOCKS, in_capsule_bytes};
use controller::{QueueId, Tag, Transport};
use memory::{Class, Pool, Portion, Span};
use nvme::{Command, Direction, Fuse, Status};

use super::admission::Admission;
use super::aftermath::Aftermath;
use super::flow::{Flow, Obstacles};
use super::flows::{Flows, Retired};
use super::forwarded::{self, Forwarded};
use super::fused;
use super::index::{ControllerIndex, FlowIndex, Position, QueueIndex, RequestIndex, StoreIndex};
use super::list::List;
use super::outbox::Outbox;
use super::parked::Parked;
use super::port::StorePort;
use super::queue::Queue;
use super::queues::Queues;
use super::request::{Buffer, Duties, Request, Role, State, Transfer};
use super::requests::Requests;
use super::spill::Spill;
use super::store::ServedStore;
use super::tracking;
use crate::mailbox::Mailbox;
use crate::message::{Event, Report};
use crate::platform::Platform;
use crate::ring::Ring;
use crate::shortage::check_headroom;
use crate::stats::Stage;

/// Where a command's data is.
pub enum Data<'a> {
    /// With the host, or there is none.
    Apart,
    /// At the start of this small buffer, which may be exchanged for a free one.
    Buffer(&'a mut u32),
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    New,
    Parked,
    /// It paused its queue. If it still has no flow, there is no such namespace.
    LookedUp,
}

/// The parts of a reactor that a command passes through. It has no state but theirs.
pub struct Path<P: Platform> {
    pub ring: P::Ring,
    /// The time at the start of this turn.
    pub now_ns: u64,
    pub requests: Requests,
    pub queues: Queues,
    pub flows: Flows,
    pub admission: Admission,
    pub forwarded: Forwarded,
    pub outbox: Outbox<P>,
}

// Decode.
impl<P: Platform> Path<P> {
    /// `length` is that of the transfer, or what the transport found wrong with the SGL.
    #[inline(always)]
    pub fn submit(
        &mut self,
        queue: QueueIndex,
        command: &Command,
        length: Result<u32, Status>,
        data: Data,
    ) {
        self.take_up(queue, command, length, data, Arrival::New);
    }

    #[inline(always)]
    fn take_up(
        &mut self,
        queue: QueueIndex,
        command: &Command,
        length: Result<u32, Status>,
        data: Data,
        arrival: Arrival,
    ) {
        let own = &mut self.queues[queue];
        if arrival == Arrival::New && !own.arrive() {
            return self.queues.lose(queue, "the host sent more commands than the queue holds");
        }
        let fallback = (arrival == Arrival::LookedUp).then_some(FlowIndex::NONE);
        let is_block = own.controller() != ControllerIndex::NONE && io::is_block_command(command);
        let is_fused = own.first_half.is_some() || is_block && command.flags.fuse() != Fuse::NORMAL;
        let flow = match is_block {
            true => self.flows[own.controller()].flow(command.nsid.get()).or(fallback),
            false => Some(own.flow()).filter(|_| !own.is_paused()),
        };
        let Some(flow) = flow else { return self.park(queue, *command, length, data) };
        let (index, request) = self.requests.add(&mut own.stock);
        request.begin(command, length.unwrap_or(0), queue, flow);
        let (own, served) = self.flows.with_store(flow);
        own.arrive();
        let decoded = match length {
            Ok(length) if is_block => {
                let decoded = Self::decode(request, own, served, command, length);
                if P::COUNTING && decoded.is_ok() && !own.sampler.passes() {
                    self.start_clock(index, flow);
                }
                decoded
            }
            Ok(_) => forwarded::decode(request),
            Err(status) => Err(status),
        };
        match decoded {
            _ if is_fused => self.pair(index, decoded, data),
            Ok(()) => self.admit(index, flow, data),
            Err(status) => self.refuse(index, status),
        }
    }

    #[cold]
    #[inline(never)]
    fn park(
        &mut self,
        queue: QueueIndex,
        command: Command,
        length: Result<u32, Status>,
        data: Data,
    ) {
        let data = match data {
            Data::Apart => None,
            Data::Buffer(&mut offset) => {
                let span = Span { offset, length: length.unwrap_or(0) };
                Some(self.admission.buffers().bytes(span).to_vec())
            }
            Data::Bytes(bytes) => Some(bytes.to_vec()),
        };
        let own = &mut self.queues[queue];
        if !own.is_paused() {
            self.outbox.report(Report::WantFlow(own.id(), command.nsid.get()));
        }
        own.park(Parked { command, length, data });
    }

    /// The flow that paused a queue has come, or there is no such namespace.
    #[cold]
    pub fn resume(&mut self, queue: QueueIndex) {
        self.queues[queue].resume();
        let mut arrival = Arrival::LookedUp;
        while let Some(Parked { command, length, data }) = self.queues[queue].unpark() {
            let data = data.as_deref().map_or(Data::Apart, Data::Bytes);
            self.take_up(
                queue,
                &command,
                length,
                data,
                std::mem::replace(&mut arrival, Arrival::Parked),
            );
        }
    }

    #[inline(always)]
    fn decode(
        request: &mut Request,
        flow: &Flow,
        served: &ServedStore,
        command: &Command,
        length: u32,
    ) -> Result<(), Status> {
        let access = flow.access();
        let Io { kind, extent, mut fua } = io::decode(command, length, &served.geometry)
            .or_else(|status| served.decode_again(command, length, status))
            .map_err(|status| if access.read.is_success() { status } else { access.read })?;
        if flow.meets(Obstacles::RIGHTS) {
            access.check(kind)?;
            fua |= !access.write_cache && kind.writes();
        }
        request.work.io = Io { kind, extent, fua };
        request.want_buffer(served.channel().buffer_for(kind, length));
        request.transfer = match kind {
            Kind::Read | Kind::ZoneReceive => Transfer::Send,
            _ if length > 0 => Transfer::Fetch,
            _ => Transfer::None,
        };
        Ok(())
    }

    #[cold]
    fn start_clock(&mut self, index: RequestIndex, flow: FlowIndex) {
        self.flows[flow].sampler.restart(self.now_ns);
        self.requests.start_clock(index, self.now_ns);
    }

    /// Pairs fused halves in their order of arrival, before either has a buffer or its data.
    #[cold]
    fn pair(&mut self, index: RequestIndex, decoded: Result<(), Status>, data: Data) {
        let (queue, flow) = (self.requests[index].queue(), self.requests[index].flow());
        let mut first = self.queues[queue].first_half.take();
        if let Some(lone) = first.take_if(|_| !fused::is_second_half(&self.requests[index])) {
            self.abort(lone, Status::ABORTED_MISSING_FUSED);
        }
        let (request, partner) = (&self.requests[index], first.map(|own| &self.requests[own]));
        let checked = decoded.and(fused::check(request, partner, self.flows[flow].access()));
        match (first, checked) {
            // Even a bad first half waits, so that its second is not taken for an orphan.
            _ if fused::is_first_half(request) => {
                self.requests[index].role = Role::FusedFirst;
                self.queues[queue].first_half = Some(index);
                match checked {
                    Ok(()) => self.spill(index, data),
                    Err(status) => self.requests[index].status = status,
                }
            }
            (Some(first), Ok(())) => {
                self.requests[index].role = Role::FusedSecond;
                self.requests.pair(first, index);
                self.spill(index, data);
                self.admission.wait(&mut self.flows, &mut self.requests, first);
            }
            (None, Ok(())) => self.admit(index, flow, data),
            (first, Err(status)) => {
                first.inspect(|&first| self.abort(first, Status::ABORTED_FAILED_FUSED));
                self.refuse(index, status);
            }
        }
    }
}

// Admit, and fetch.
impl<P: Platform> Path<P> {
    #[inline(always)]
    fn admit(&mut self, index: RequestIndex, flow: FlowIndex, data: Data) {
        let request = &mut self.requests[index];
        let hindered = self.flows[flow].meets(Obstacles::LIMIT | Obstacles::WAITERS);
        match request.wanted_buffer() {
            Some(portion) => {
                if hindered || !self.admission.try_lend(&mut self.flows, flow, request, portion) {
                    return self.wait(index, data);
                }
                self.place(index, portion.class(), data);
            }
            // Keep Alive needs no buffer, and must not wait behind commands that do.
            None if hindered && request.role != Role::Forward => return self.wait(index, data),
            None => {}
        }
        self.fetch(index, flow);
    }

    /// Gives a request that has a buffer the data that came in its capsule.
    #[inline(always)]
    fn place(&mut self, index: RequestIndex, class: Class, data: Data) {
        let (request, buffers) = (&mut self.requests[index], self.admission.buffers_mut());
        let own = &mut request.work.data;
        match data {
            Data::Apart => return,
            Data::Buffer(buffer) if class == Class::Small => {
                std::mem::swap(buffer, &mut own.offset)
            }
            Data::Buffer(&mut offset) => buffers.copy(Span { offset, ..*own }, own.offset),
            Data::Bytes(bytes) => buffers.write(own.offset, bytes),
        }
        request.transfer = Transfer::None;
    }

    #[inline(never)]
    fn wait(&mut self, index: RequestIndex, data: Data) {
        if !matches!(data, Data::Apart) {
            self.spill(index, data);
        }
        self.admission.wait(&mut self.flows, &mut self.requests, index);
    }

    fn spill(&mut self, index: RequestIndex, data: Data) {
        let request = &mut self.requests[index];
        let spill = self.queues[request.queue()].spill();
        request.transfer = Transfer::Spilled(match data {
            Data::Apart => return,
            Data::Buffer(&mut offset) => {
                spill.put(&self.admission.buffers().bytes(Span { offset, ..request.data() }))
            }
            Data::Bytes(bytes) => spill.put(bytes),
        });
    }

    /// Lets each waiting flow start one request in turn, until none can. Returns whether any waited.
    #[inline(always)]
    pub fn admit_waiting(&mut self) -> bool {
        let any = self.admission.begin_round(&mut self.flows, self.now_ns);
        if any {
            self.end_waits();
        }
        any
    }

    #[inline(never)]
    fn end_waits(&mut self) {
        while let Some((index, buffer)) =
            self.admission.next(&mut self.flows, &mut self.requests, self.now_ns)
        {
            let first = &self.requests[index];
            let (flow, partner) = (first.flow(), first.partner());
            self.end_wait(index, buffer);
            match partner {
                None => self.fetch(index, flow),
                Some(second) => self.fetch_fused([index, second], flow, buffer),
            }
        }
    }

    #[inline(always)]
    fn end_wait(&mut self, index: RequestIndex, buffer: Buffer) {
        let request = self.requests.lap(index, Stage::Waiting, self.now_ns);
        self.admission.lend(&mut self.flows, request, buffer);
        if let (true, Transfer::Spilled(place)) = (request.has_buffer(), request.transfer) {
            let mut buffer = self.admission.buffers_mut().bytes_mut(request.data());
            self.queues[request.queue()].spill().take(place, &mut buffer);
            request.transfer = Transfer::None;
        }
    }

    /// The second half gets a buffer like that of the first.
    #[cold]
    fn fetch_fused(&mut self, [first, second]: [RequestIndex; 2], flow: FlowIndex, buffer: Buffer) {
        self.end_wait(second, buffer);
        let fetching = Some(second).filter(|&own| self.requests[own].transfer == Transfer::Fetch);
        [first].into_iter().chain(fetching).for_each(|half| self.fetch(half, flow));
    }

    /// The request has its buffer.
    #[inline(always)]
    fn fetch(&mut self, index: RequestIndex, flow: FlowIndex) {
        let request = &mut self.requests[index];
        if request.transfer != Transfer::Fetch {
            return self.dispatch(index, flow);
        }
        request.enter(State::Fetching);
        let queue = request.queue();
        self.queues.mark_dirty(queue).fetches.push(&mut self.requests, index);
    }

    /// The transport is done getting a request's data. If it failed, the request has its status.
    #[inline(never)]
    pub fn fetched(&mut self, index: RequestIndex) {
        let request = self.requests.lap(index, Stage::Fabric, self.now_ns);
        request.enter(State::Ready);
        request.transfer = Transfer::None;
        let flow = request.flow();
        self.dispatch(index, flow);
    }

    /// The request has its buffer and its data.
    #[inline(always)]
    fn dispatch(&mut self, index: RequestIndex, flow: FlowIndex) {
        match self.requests[index].role {
            Role::Block => self.gate(index, flow),
            _ => self.dispatch_to_control(index),
        }
    }

    #[cold]
    fn dispatch_to_control(&mut self, index: RequestIndex) {
        let request = &mut self.requests[index];
        match (request.role, request.partner()) {
            (Role::FusedFirst, Some(second)) => self.ask_for_barrier(index, second),
            (Role::FusedSecond, Some(first)) => self.ask_for_barrier(first, index),
            _ if !request.status.is_success() => self.abort(index, Status::INTERNAL_ERROR),
            (Role::Forward, _) => {
                let (command, span) = (request.work.command, request.data());
                let data = request.has_buffer().then(|| self.admission.buffers().bytes(span));
                let data = data.map(|bytes| bytes.to_vec()).unwrap_or_default();
                let tag = Tag { queue: self.queues[request.queue()].id(), slot: index.number() };
                self.admission.take_back(&mut self.flows, request);
                self.forwarded.hand_over(request);
                self.outbox.report(Report::Command { tag, command, length: span.length, data });
            }
            _ => {
                let buffers = self.admission.buffers_mut();
                self.forwarded.fill(index, &mut buffers.bytes_mut(request.data()));
                self.respond(index, Status::SUCCESS);
            }
        }
    }

    /// The control plane has answered a forwarded command.
    pub fn reply(&mut self, index: RequestIndex, status: Status, result: u64, data: Vec<u8>) {
        let request = &mut self.requests[index];
        self.forwarded.take_back(request);
        request.work.result = result;
        let (length, flow) = (request.data().length, request.flow());
        let sends = length > 0 && request.work.command.direction() == Direction::ToHost;
        if !status.is_success() || !sends {
            return self.respond(index, status);
        }
        request.want_buffer(Some(Portion::holding(length)));
        request.transfer = Transfer::Send;
        self.forwarded.keep_reply(index, data);
        self.admit(index, flow, Data::Apart);
    }

    fn ask_for_barrier(&mut self, first: RequestIndex, second: RequestIndex) {
        let halves = [&self.requests[first], &self.requests[second]];
        if halves.iter().any(|half| half.transfer == Transfer::Fetch) {
            return;
        }
        if let Some(failed) = halves.iter().find(|half| !half.status.is_success()) {
            return self.refuse(first, failed.status);
        }
        let (store, extent) = (self.flows[halves[0].flow()].store(), halves[0].io().extent);
        let (id, store) = (self.outbox.job_id(first), self.flows[store].shared().id);
        self.outbox.report(Report::WantBarrier(id, store, extent));
    }

    pub fn barrier_granted(&mut self, first: RequestIndex, in_time: bool) {
        if !in_time {
            return self.refuse(first, Status::NAMESPACE_NOT_READY);
        }
        self.requests[first].assume(Duties::OWNS_BARRIER);
        self.return_to_gate(first);
    }
}

// Pass the gate, and store.
impl<P: Platform> Path<P> {
    /// The last checks before a store: rights, barriers, and the writes of dead queues.
    #[inline(always)]
    fn gate(&mut self, index: RequestIndex, flow: FlowIndex) {
        let (own, request) = (&self.flows[flow], &self.requests[index]);
        let store = own.store();
        // Other threads fence a store and renew a controller, so neither can be an obstacle's bit.
        let write_in_doubt = || {
            self.flows[store].shared().is_fenced()
                || self.flows[own.controller()].has_expired(self.now_ns)
        };
        let in_doubt = own.meets(Obstacles::all().difference(Obstacles::WAITERS))
            || request.status != Status::SUCCESS
            || (request.io().kind.writes() || request.has(Duties::PAIRED)) && write_in_doubt();
        if !in_doubt || self.may_pass(index, store) {
            self.store(index, store);
        }
    }

    /// If not, the request has been held back or answered.
    #[inline(never)]
    fn may_pass(&mut self, index: RequestIndex, store: StoreIndex) -> bool {
        let request = &self.requests[index];
        let (flow, served) = (&self.flows[request.flow()], &self.flows[store]);
        let writes = request.io().kind.writes() || request.has(Duties::PAIRED);
        // Rights may have changed while it waited.
        let status = flow.access().check(request.io().kind).err().unwrap_or(request.status);
        if status != Status::SUCCESS {
            self.abort(index, status);
        } else if writes && self.flows[flow.controller()].has_expired(self.now_ns) {
            self.queues.lose(request.queue(), "no Keep Alive came in time");
            self.refuse(index, Status::ABORTED_SQ_DELETION);
        } else if writes && served.shared().is_broken() {
            // The host hears of it only once the loss is recorded.
            self.requests.lap(index, Stage::Waiting, self.now_ns);
            self.flows[store].pulse.enter(&mut self.requests[index]);
            let lost = Step::Failed(Fault::Command(Status::ANA_INACCESSIBLE));
            self.follow_up(store, |aftermath| aftermath.follow(index, lost));
        } else if served.gate.bars(request) || writes && served.shared().is_fenced() {
            self.flows[store].gate.hold(&mut self.requests, index);
        } else {
            self.charge_for_copy(index, store);
            if let Some(changes) = &served.changes {
                let list = || self.admission.buffers().bytes(request.data());
                tracking::mark(changes, &request.work, list, &served.geometry);
            }
            return true;
        }
        false
    }

    /// Only its data says what a Copy reads and writes.
    fn charge_for_copy(&self, index: RequestIndex, store: StoreIndex) {
        let request = &self.requests[index];
        if request.io().kind == Kind::Copy {
            let list = self.admission.buffers().bytes(request.data());
            let ranges = io::copy_ranges(&request.work.command, &list).iter();
            let blocks: u64 = ranges.map(|range| u64::from(range.nlb_0based.get()) + 1).sum();
            let bytes =
                blocks.min(MAX_COPY_BLOCKS.into()) << self.flows[store].geometry.block_shift;
            self.flows.limiters(request.flow()).for_each(|limiter| limiter.charge(2 * bytes));
        }
    }

    /// For a request that a barrier or a fence had stopped.
    #[inline(never)]
    pub fn return_to_gate(&mut self, index: RequestIndex) {
        self.gate(index, self.requests[index].flow());
    }

    #[inline(always)]
    fn store(&mut self, index: RequestIndex, store: StoreIndex) {
        let Self { ring, outbox, admission, .. } = self;
        let served = &mut self.flows[store];
        let request = self.requests.lap(index, Stage::Waiting, self.now_ns);
        served.pulse.enter(request);
        let (buffers, served) = (admission.buffers_mut(), &*served);
        let port = StorePort { ring, outbox, buffers, served, store, request: index };
        let step = served.channel().start(&mut request.work, port);
        self.stepped(index, store, step);
    }

    /// A request's operation, job, flush or inspection has ended.
    #[inline(always)]
    pub fn ended(&mut self, index: RequestIndex, result: i32, extra: u64) {
        let request = &mut self.requests[index];
        let store = self.flows[request.flow()].store();
        if request.state() != State::Storing {
            return self.follow_up(store, move |aftermath| aftermath.resume(index, result));
        }
        let Self { ring, outbox, admission, .. } = self;
        let (buffers, served) = (admission.buffers_mut(), &self.flows[store]);
        let port = StorePort { ring, outbox, buffers, served, store, request: index };
        let step = served.channel().ended(&mut request.work, port, result, extra);
        self.stepped(index, store, step);
    }

    #[inline(always)]
    fn stepped(&mut self, index: RequestIndex, store: StoreIndex, step: Step) {
        match step {
            Step::Pending => {}
            Step::Done if !self.requests[index].io().fua => {
                let (served, kind) = (&mut self.flows[store], self.requests[index].io().kind);
                served.shared().note(kind);
                served.pulse.leave(kind);
                self.left_store(index, store, Status::SUCCESS);
            }
            step => self.follow_up(store, move |aftermath| aftermath.follow(index, step)),
        }
    }

    pub fn release_held(&mut self, store: StoreIndex) {
        self.follow_up(store, |aftermath| aftermath.release_held());
    }

    #[inline(never)]
    fn follow_up(&mut self, store: StoreIndex, act: impl FnOnce(&mut Aftermath<P>)) {
        let Self { ring, outbox, requests, flows, admission, .. } = self;
        let (now_ns, finished) = (self.now_ns, List::default());
        let mut aftermath =
            Aftermath { store, now_ns, ring, outbox, requests, flows, admission, finished };
        act(&mut aftermath);
        let finished = aftermath.finished;
        self.conclude(finished);
    }

    /// Answers requests that have their statuses, and that nothing else has.
    #[inline(never)]
    pub fn conclude(&mut self, mut requests: List) {
        while let Some(index) = requests.pop(&mut self.requests) {
            let request = &self.requests[index];
            match request.state().is_at_store() {
                true => self.leave_store(index, self.flows[request.flow()].store(), request.status),
                false => self.refuse(index, request.status),
            }
        }
    }

    /// The store is done with a request, for good.
    fn leave_store(&mut self, index: RequestIndex, store: StoreIndex, status: Status) {
        self.flows[store].pulse.leave(self.requests[index].io().kind);
        self.left_store(index, store, status);
    }

    #[inline(always)]
    fn left_store(&mut self, index: RequestIndex, store: StoreIndex, status: Status) {
        match self.requests[index].has(Duties::all()) {
            true => self.leave_with_duties(index, store, status),
            false => self.respond(index, status),
        }
    }

    #[cold]
    fn leave_with_duties(&mut self, index: RequestIndex, store: StoreIndex, status: Status) {
        self.requests.lap(index, Stage::Disk, self.now_ns);
        let (request, served) = (&mut self.requests[index], &mut self.flows[store]);
        if let Some(barrier) = served.gate.leave(request) {
            self.outbox.report(Report::Reached(barrier, served.shared().id));
        }
        if request.discharge(Duties::ORPHAN) && served.shared().unfence() {
            self.outbox.report(Report::FencesDown(served.shared().id));
        }
        if request.discharge(Duties::ANSWERED) {
            request.enter(State::Responding);
            self.give_up_barrier(index);
            return self.retire(index);
        }
        // If the Compare matched, the Write goes on under the same barrier.
        let second = status.is_success().then(|| self.requests.unpair(index)).flatten();
        if let Some(second) = second {
            self.requests[index].discharge(Duties::OWNS_BARRIER);
            self.requests[second].assume(Duties::OWNS_BARRIER);
        }
        self.give_up_barrier(index);
        self.respond(index, status);
        second.inspect(|&second| self.return_to_gate(second));
    }

    fn give_up_barrier(&mut self, index: RequestIndex) {
        if self.requests[index].discharge(Duties::OWNS_BARRIER) {
            let store = self.flows[self.requests[index].flow()].store();
            self.outbox.report(Report::DoneWithBarrier(self.flows[store].shared().id));
        }
    }
}

// Respond, and retire.
impl<P: Platform> Path<P> {
    /// Takes a request that no list, store or transport has.
    #[inline(always)]
    fn respond(&mut self, index: RequestIndex, status: Status) {
        if status != Status::SUCCESS {
            return self.refuse(index, status);
        }
        let request = &self.requests[index];
        if P::COUNTING {
            self.flows[request.flow()].tally.succeeded(request.io().kind, request.data().length);
        }
        self.hand_to_transport(index, status);
    }

    /// An earlier failure of its own comes first.
    pub fn abort(&mut self, index: RequestIndex, status: Status) {
        let own = self.requests[index].status;
        self.refuse(index, if own.is_success() { status } else { own });
    }

    /// Gives up what a failed request holds, and fails its partner too.
    #[cold]
    #[inline(never)]
    fn refuse(&mut self, index: RequestIndex, status: Status) {
        self.give_up_barrier(index);
        let partner = self.requests.unpair(index);
        let request = &mut self.requests[index];
        let queue = &mut self.queues[request.queue()];
        if let Transfer::Spilled(place) = std::mem::take(&mut request.transfer) {
            queue.spill().discard(place);
        }
        if queue.is_open() {
            self.flows[request.flow()].tally.failed();
        }
        if request.role == Role::Reply {
            self.forwarded.drop_reply(index);
        } else if queue.is_open() && !self.outbox.is_backed_up() {
            self.outbox.report(Report::Failed(queue.id(), request.work.command, status));
        }
        self.hand_to_transport(index, status);
        partner.inspect(|&partner| self.refuse(partner, Status::ABORTED_FAILED_FUSED));
    }

    #[inline(always)]
    fn hand_to_transport(&mut self, index: RequestIndex, status: Status) {
        let request = &mut self.requests[index];
        request.enter(State::Responding);
        request.status = status;
        let queue = request.queue();
        if request.transfer != Transfer::Send {
            self.admission.take_back(&mut self.flows, request);
        }
        if !self.queues[queue].is_open() {
            return self.abandon(index);
        }
        self.queues.mark_dirty(queue).responses.push(&mut self.requests, index);
    }

    /// Gives back a request of a closed queue that its transport had.
    #[cold]
    #[inline(never)]
    pub fn abandon(&mut self, index: RequestIndex) {
        match self.requests[index].state() {
            State::Fetching => self.fetched(index),
            _ => self.retire(index),
        }
    }

    /// Records the time of a request, if it is being timed.
    #[cold]
    pub fn stop_clock(&mut self, index: RequestIndex) {
        if let Some(stage_ns) = self.requests.stop_clock(index, self.now_ns) {
            self.flows[self.requests[index].flow()].tally.timed(stage_ns);
        }
    }

    /// The transport no longer needs a request or its buffer.
    #[inline(always)]
    pub fn retire(&mut self, index: RequestIndex) {
        let mut request = &mut self.requests[index];
        if P::COUNTING && request.has(Duties::TIMED) {
            self.stop_clock(index);
            request = &mut self.requests[index];
        }
        let (queue, flow) = (request.queue(), request.flow());
        self.admission.take_back(&mut self.flows, request);
        let (own_flow, own_queue) = (&mut self.flows[flow], &mut self.queues[queue]);
        own_queue.stock.put_back(index, request);
        self.requests.count_out();
        own_flow.depart();
        own_queue.depart();
        if own_flow.is_spent() || own_queue.is_spent() {
            self.collect_flow(flow);
            self.collect_queue(queue);
        }
    }
}

// Requests end before their time.
impl<P: Platform> Path<P> {
    pub fn requests_of(&self, flow: FlowIndex) -> impl Iterator<Item = RequestIndex> {
        let own = &self.flows[flow];
        let queues = self.flows[own.controller()].queues().iter().filter(|_| !own.is_idle());
        let all = queues.flat_map(|&queue| self.requests.of(&self.queues[queue].stock));
        all.filter(move |&index| self.requests[index].flow() == flow)
    }

    pub fn requests_for(&self, store: StoreIndex) -> Vec<RequestIndex> {
        self.flows[store].flows().flat_map(|flow| self.requests_of(flow)).collect()
    }

    /// Fails those of them that have not reached a store: the ones in lists now, and the rest at
    /// their next step. With `all`, the host has no use for those at a store either.
    pub fn fail_early(&mut self, chosen: &[RequestIndex], status: Status, all: bool) {
        let Self { requests, flows, admission, outbox, .. } = self;
        let mut failed = List::default();
        for &index in chosen {
            let (state, kind) = (requests[index].state(), requests[index].io().kind);
            let store = flows[requests[index].flow()].store();
            if !(state.is_before_store() || all && state.is_at_store()) {
                continue;
            }
            requests[index].status = status;
            match state {
                State::Waiting => admission.withdraw(flows, requests, index),
                State::Gated => flows[store].gate.withdraw(requests, index),
                State::Flushing if flows[store].flushes.withdraw(requests, index) => {
                    flows[store].pulse.discount(kind)
                }
                State::Held | State::FlushHeld => {
                    flows[store].on_hold.remove(requests, index);
                    flows[store].pulse.discount(kind)
                }
                State::Storing if kind.writes() && !requests[index].has(Duties::ORPHAN) => {
                    requests[index].assume(Duties::ORPHAN);
                    flows[store].shared().fence();
                    if kind != Kind::Write {
                        outbox.report(Report::CancelJob(outbox.job_id(index)));
                    }
                    continue;
                }
                _ => continue,
            }
            failed.push(requests, index);
        }
        self.conclude(failed);
    }

    /// Answers for a request that its store keeps. It still has its buffer, and fences if it writes.
    pub fn answer_for(&mut self, index: RequestIndex, status: Status) {
        let request = &mut self.requests[index];
        let (command, queue, flow) = (request.work.command, request.queue(), request.flow());
        if request.has(Duties::ANSWERED) || !self.queues[queue].is_open() {
            return;
        }
        request.assume(Duties::ANSWERED);
        self.queues[queue].add_deputy();
        self.flows[flow].arrive();
        let (deputy, request) = self.requests.add(&mut self.queues[queue].stock);
        request.begin(&command, 0, queue, flow);
        self.refuse(deputy, status);
        self.requests.unpair(index).inspect(|&own| self.refuse(own, Status::ABORTED_FAILED_FUSED));
    }
}

// Queues, flows and stores come, and go with their last requests.
impl<P: Platform> Path<P> {
    pub fn new(reactor: usize, ring: P::Ring, pool: Pool, events: Arc<Mailbox<Event<P>>>) -> Self {
        let (requests, queues, forwarded) = Default::default();
        let (admission, outbox) = (Admission::new(pool), Outbox::new(reactor, events));
        Self {
            ring,
            now_ns: 0,
            requests,
            queues,
            flows: Flows::new(),
            admission,
            forwarded,
            outbox,
        }
    }

    /// Requests for events stay with the control plane for good, so its own do not count.
    #[inline(always)]
    pub fn busy_requests(&self) -> usize {
        self.requests.in_use() - self.forwarded.count()
    }

    /// Takes all that a queue of up to `entries` can need, with `unsent` answers on their way.
    pub fn open_queue(
        &mut self,
        id: QueueId,
        transport: Transport,
        entries: u16,
        unsent: u32,
    ) -> std::io::Result<QueueIndex> {
        check_headroom(self.queues.count())?;
        let most_requests = u32::from(entries) + unsent;
        let spill = Spill::new(entries, in_capsule_bytes(transport))?;
        self.requests.reserve(most_requests).map_err(std::io::Error::other)?;
        let flow = self.add_flow(ControllerIndex::NONE, StoreIndex::NONE);
        let queue = Queue::new(id, transport, (entries, most_requests), flow, spill);
        Ok(self.queues.insert(queue))
    }

    /// The transport has given back all that it had of a closed queue.
    pub fn release_queue(&mut self, queue: QueueIndex) {
        self.queues.release(queue);
        self.collect_queue(queue);
    }

    pub fn add_flow(&mut self, controller: ControllerIndex, store: StoreIndex) -> FlowIndex {
        let flow = self.flows.add(controller, store);
        self.admission.reserve(&self.flows);
        flow
    }

    /// Its requests that have yet to reach the store are refused with `status`.
    pub fn detach_flow(&mut self, flow: FlowIndex, status: Status) {
        self.flows[flow].detach(status);
        self.collect_flow(flow);
    }

    pub fn remove_store(&mut self, store: StoreIndex) {
        self.flows.remove_store(store).into_iter().for_each(|own| self.give_back(own));
    }

    pub fn replace_store(&mut self, index: StoreIndex, store: Arc<Store>) {
        let old = self.flows.replace_store(index, store);
        self.give_back((index, old));
        self.ring.attach(index.number(), self.flows[index].shared());
    }

    #[cold]
    fn collect_queue(&mut self, index: QueueIndex) {
        if let Some(queue) = self.queues.remove_if_spent(index) {
            self.requests.unreserve(queue.most_requests(), &queue.stock);
            self.flows[queue.owner()].remove_queue(index);
            self.detach_flow(queue.flow(), Status::INVALID_NAMESPACE);
        }
    }

    #[cold]
    fn collect_flow(&mut self, flow: FlowIndex) {
        self.flows.remove_if_spent(flow).into_iter().for_each(|own| self.give_back(own));
    }

    fn give_back(&mut self, (index, store): Retired) {
        self.ring.detach(index.number());
        self.outbox.report(Report::Retired(store));
    }
}
