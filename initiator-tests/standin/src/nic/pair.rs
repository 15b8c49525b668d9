//! A reliable connected queue pair at work, with the host's end of its connection.

use std::collections::VecDeque;

use rdma_sys::ibv_qp_state::{self, IBV_QPS_ERR, IBV_QPS_RESET, IBV_QPS_RTS};
use rdma_sys::ibv_wc_opcode::IBV_WC_RECV;
use rdma_sys::ibv_wc_status::{IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR};
use rdma_sys::{ibv_qp_cap, ibv_sge};

use super::domain::{Domain, LOCAL_READ, LOCAL_WRITE, REMOTE_WRITE};
use super::events::Events;
use super::receives::{Held, Receives, SharedReceives};
use super::wire::{Cargo, Completion, Wire};
use super::work::{Message, Operation, Work};
use crate::host::exchange::{Exchange, Presence};
use crate::host::stream::{Meter, Stream};
use crate::plan::PROFILE;
use crate::profile::Invalidation;
use crate::report::SEEN;

/// The names of pairs that have taken their last shared receive.
pub type LastWqeEvents = Events<usize>;

/// What a pair is made with.
#[derive(Clone, Copy)]
pub struct Terms {
    pub domain: Domain,
    pub shared: Option<&'static SharedReceives>,
    pub capacity: ibv_qp_cap,
    pub signals_all: bool,
    pub events: &'static LastWqeEvents,
    pub name: usize,
}

pub struct Pair {
    pub terms: Terms,
    pub state: ibv_qp_state::Type,
    pub reads_allowed: u8,
    pub exchange: Exchange,
    /// Takes the exchange's place under a measured load.
    pub stream: Option<Stream>,
    number: u32,
    /// Its place in its completion queue.
    index: u32,
    invalidation: Invalidation,
    lends_writes: bool,
    own: Receives,
    /// Counts of work, which wrap.
    posted: u32,
    freed: u32,
    reads: u8,
    /// Work that touches its memory only when it is due, each with its count.
    sending: VecDeque<(Work<Vec<ibv_sge>>, u32)>,
    /// A command that found no receive, and those behind it.
    stalled: VecDeque<u16>,
    /// Commands that the target has received and not answered.
    unanswered: u16,
}

impl Pair {
    pub fn new(terms: Terms, number: u32, index: u32) -> Self {
        let ibv_qp_cap { max_recv_wr, max_recv_sge, .. } = terms.capacity;
        Self {
            terms,
            state: IBV_QPS_RESET,
            reads_allowed: 0,
            exchange: Exchange::default(),
            stream: None,
            number,
            index,
            invalidation: PROFILE.invalidation,
            lends_writes: PROFILE.lends_writes,
            own: Receives::new(terms.domain, max_recv_wr, max_recv_sge),
            posted: 0,
            freed: 0,
            reads: 0,
            sending: VecDeque::new(),
            stalled: VecDeque::new(),
            unanswered: 0,
        }
    }

    pub fn send_command(&self, cid: u16, wire: &mut Wire) {
        if self.state != IBV_QPS_ERR {
            wire.tick();
            wire.launch(self.index, Cargo::Command { cid });
        }
    }

    pub fn post_receive(&mut self, id: u64, sges: &[ibv_sge], wire: &mut Wire) {
        require!(self.terms.shared.is_none(), "a pair that shares receives was given its own");
        require!(self.state != IBV_QPS_RESET, "a receive was posted in the reset state");
        self.own.post(id, sges);
        if self.state == IBV_QPS_ERR {
            self.flush(wire);
        }
    }

    /// On iWARP a send that finds no receive ends the connection, so a target that would only
    /// usually be quick enough fails here every time.
    pub fn check_receives_for(&self, commands: u16) {
        let posted = self.own.posted.len();
        require!(
            self.terms.shared.is_some() || posted >= commands.into(),
            "an iWARP host may now send {commands} commands, but {posted} receives are posted"
        );
    }

    #[inline]
    pub fn receive(&mut self, cid: u16, held: &mut Held, wire: &mut Wire, meter: &mut Meter) {
        if !self.stalled.is_empty() {
            meter.retries += 1;
            self.stalled.push_back(cid);
        } else if !self.land(cid, held, wire, meter) {
            self.stalled.push_back(cid);
            self.refuse(wire, meter);
        }
    }

    pub fn retry(&mut self, held: &mut Held, wire: &mut Wire, meter: &mut Meter) {
        while let Some(&cid) = self.stalled.front() {
            if !self.land(cid, held, wire, meter) {
                return self.refuse(wire, meter);
            }
            self.stalled.pop_front();
        }
    }

    #[cold]
    fn refuse(&mut self, wire: &mut Wire, meter: &mut Meter) {
        require!(
            !self.terms.domain.is_iwarp(),
            "an iWARP send found no receive, and so ended its connection"
        );
        meter.retries += self.stalled.len() as u64;
        wire.launch(self.index, Cargo::Retry);
    }

    /// Returns whether there was a receive.
    #[inline(always)]
    fn land(&mut self, cid: u16, held: &mut Held, wire: &mut Wire, meter: &mut Meter) -> bool {
        let receives = self.terms.shared.map_or(&mut self.own, |shared| held.get(shared));
        let Some(receive) = receives.posted.pop_front() else { return false };
        let bytes = if let Some(stream) = &self.stream {
            let (command, data_bytes) = stream.command(cid, meter);
            receive.fill(&receives.domain, &command, data_bytes);
            size_of_val(&command) as u32 + data_bytes
        } else {
            let capsule = self.exchange.capsule(cid);
            receive.scatter(&receives.domain, &capsule);
            capsule.len() as u32
        };
        self.unanswered += 1;
        let frees = Completion::FREES_NOTHING;
        let (id, pair_number, opcode) = (receive.id, self.number, IBV_WC_RECV as u8);
        wire.complete(Completion { id, pair_number, bytes, frees, opcode, status: 0 });
        true
    }

    #[inline]
    pub fn post<'a>(
        &mut self,
        chain: impl Iterator<Item = Work<&'a [ibv_sge]>>,
        wire: &mut Wire,
        meter: &mut Meter,
    ) {
        let measured = self.stream.is_some() && self.state == IBV_QPS_RTS;
        for mut work in chain {
            work.signalled |= self.terms.signals_all;
            self.admit(&work);
            if measured {
                self.carry_out_unmoved(&work, wire, meter);
            } else {
                self.defer(work, wire);
            }
        }
    }

    #[inline(always)]
    fn admit(&mut self, work: &Work<&[ibv_sge]>) {
        let capacity = &self.terms.capacity;
        require!(
            self.posted.wrapping_sub(self.freed) < capacity.max_send_wr,
            "a send queue overflowed"
        );
        require!(
            work.sges.len() as u32 <= capacity.max_send_sge,
            "work has more SGEs than its pair allows"
        );
        self.posted = self.posted.wrapping_add(1);
        match work.operation {
            Operation::Write(_) => {}
            Operation::Read(_) => {
                require!(
                    self.reads < self.reads_allowed,
                    "more RDMA READs are outstanding than were agreed"
                );
                self.reads += 1;
            }
            Operation::Send { invalidate } => {
                require!(
                    work.inline.is_none()
                        || capacity.max_inline_data as usize >= size_of::<Message>(),
                    "a send is inline on a pair with no room for that"
                );
                if invalidate.is_some() && self.invalidation != Invalidation::Works {
                    refuse_invalidation(self.invalidation);
                }
                self.unanswered = self.unanswered.saturating_sub(1);
            }
        }
    }

    #[inline(always)]
    fn carry_out_unmoved(&mut self, work: &Work<&[ibv_sge]>, wire: &mut Wire, meter: &mut Meter) {
        if work.signalled {
            let (id, count, opcode) = (work.id, self.posted, work.operation.completion_opcode());
            wire.launch(self.index, Cargo::Acknowledgement { id, count, opcode });
        }
        let access = match work.operation {
            Operation::Write(_) => LOCAL_READ,
            Operation::Read(_) => {
                require!(
                    work.signalled,
                    "unsignalled RDMA READs are not modelled under a measured load"
                );
                self.read_access(work.sges)
            }
            Operation::Send { .. } => {
                let message = self.message(work.inline, work.sges);
                let cid = self.stream.as_mut().expect("it is measured").answer(message, meter);
                return wire.launch(self.index, Cargo::Command { cid });
            }
        };
        for sge in work.sges {
            self.terms.domain.reach(sge, access);
        }
    }

    #[cold]
    fn defer(&mut self, work: Work<&[ibv_sge]>, wire: &mut Wire) {
        if let Some(thread) = self.terms.domain.thread {
            thread.check_thread();
        }
        self.sending.push_back((work.keep(), self.posted));
        if self.state == IBV_QPS_ERR {
            return self.flush(wire);
        }
        require!(self.state == IBV_QPS_RTS, "work was posted before its pair was ready to send");
        require!(
            work.signalled || !matches!(work.operation, Operation::Write(_)) || !self.lends_writes,
            "a WRITE is unsignalled, so nothing tells when this provider is done with its memory"
        );
        if self.terms.domain.is_iwarp() && matches!(work.operation, Operation::Send { .. }) {
            self.check_receives_for(self.exchange.depth().saturating_sub(self.unanswered));
        }
        wire.launch(self.index, Cargo::Work);
    }

    #[cold]
    pub fn carry_out_oldest(&mut self, wire: &mut Wire) {
        let presence = self.exchange.meet_work();
        if presence == Presence::Silent {
            return;
        }
        let (work, count) = self.sending.pop_front().expect("each has a packet");
        if presence == Presence::Unreachable {
            wire.complete(self.failure(work.id, (self.index, count), IBV_WC_RETRY_EXC_ERR));
            return self.fail(wire);
        }
        let (domain, sges) = (self.terms.domain, work.sges.iter());
        let bytes = sges.clone().map(|sge| sge.length as usize).sum();
        let reach = |access| sges.map(|sge| domain.reach(sge, access)).collect::<Vec<_>>();
        match work.operation {
            Operation::Write(remote) => {
                let (parts, mut to) =
                    (reach(LOCAL_READ), self.exchange.memory_to_write(remote, bytes));
                for part in parts {
                    part.read(0, to.split_off_mut(..part.len()).expect("they add up"));
                }
            }
            Operation::Read(remote) => {
                let parts = reach(self.read_access(&work.sges));
                let mut from = self.exchange.memory_to_read(remote, bytes);
                for part in parts {
                    part.write(0, from.split_off(..part.len()).expect("they add up"));
                }
                self.reads -= 1;
            }
            Operation::Send { invalidate } => {
                SEEN.inline_sends.add(work.inline.is_some());
                self.exchange.answer(self.message(work.inline, &work.sges), invalidate);
            }
        }
        if work.signalled {
            wire.complete(self.success(work.id, count, work.operation.completion_opcode()));
        }
    }

    #[inline]
    fn read_access(&self, sges: &[ibv_sge]) -> u32 {
        if !self.terms.domain.is_iwarp() {
            return LOCAL_WRITE;
        }
        require!(sges.len() == 1, "an RDMA READ on iWARP takes one SGE");
        LOCAL_WRITE | REMOTE_WRITE
    }

    #[inline(always)]
    fn message(&self, inline: Option<Message>, sges: &[ibv_sge]) -> Message {
        match (inline, sges) {
            (Some(message), _) => message,
            (None, [sge]) if sge.length as usize == size_of::<Message>() => {
                self.terms.domain.reach(sge, LOCAL_READ).array(0)
            }
            _ => fail!("a send is not one response capsule"),
        }
    }

    #[inline]
    pub fn acknowledge(&mut self, id: u64, count: u32, opcode: u8, wire: &mut Wire) {
        self.reads -= u8::from(opcode == rdma_sys::ibv_wc_opcode::IBV_WC_RDMA_READ as u8);
        wire.complete(self.success(id, count, opcode));
    }

    #[inline]
    pub fn free_sends(&mut self, count: u32) {
        self.freed = count;
    }

    #[inline]
    fn success(&self, id: u64, count: u32, opcode: u8) -> Completion {
        let frees = (self.index, count);
        Completion { id, pair_number: self.number, bytes: 0, frees, opcode, status: 0 }
    }

    /// The opcode and length of a failure mean nothing, so they are nonsense.
    fn failure(&self, id: u64, frees: (u32, u32), status: u32) -> Completion {
        let (bytes, opcode, status) = (u32::MAX, u8::MAX, status as u8);
        Completion { id, pair_number: self.number, bytes, frees, opcode, status }
    }

    /// Enters the error state.
    pub fn fail(&mut self, wire: &mut Wire) {
        if std::mem::replace(&mut self.state, IBV_QPS_ERR) == IBV_QPS_ERR {
            return;
        }
        require!(self.stream.is_none(), "a pair failed under a measured load");
        wire.packets.retain(|packet| packet.pair != self.index);
        self.stalled.clear();
        self.flush(wire);
        self.exchange.lose("its pair entered the error state");
        if self.terms.shared.is_some() && PROFILE.last_wqe_event {
            SEEN.last_wqe_events.add(true);
            self.terms.events.raise(self.terms.name);
        }
    }

    /// Unsignalled work completes too.
    fn flush(&mut self, wire: &mut Wire) {
        self.reads = 0;
        while let Some((work, count)) = self.sending.pop_front() {
            SEEN.flushed_work.add(true);
            wire.complete(self.failure(work.id, (self.index, count), IBV_WC_WR_FLUSH_ERR));
        }
        while let Some(receive) = self.own.posted.pop_front() {
            wire.complete(self.failure(receive.id, Completion::FREES_NOTHING, IBV_WC_WR_FLUSH_ERR));
        }
    }
}

#[cold]
fn refuse_invalidation(invalidation: Invalidation) -> ! {
    let why = match invalidation {
        Invalidation::Broken => "this provider's library posts an invalid opcode for it",
        Invalidation::DropsKey => {
            "this provider drops the key, and Linux then resets the controller"
        }
        _ => "this device does not advertise it",
    };
    fail!("a send asks for invalidation, but {why}")
}
