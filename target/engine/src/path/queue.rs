//! A submission queue with its completion queue.

use std::collections::VecDeque;

use controller::{QueueId, Transport};
use nvme::{Completion, Qid};

use super::index::{ControllerIndex, FlowIndex, RequestIndex};
use super::list::List;
use super::parked::Parked;
use super::request::Request;
use super::requests::Stock;
use super::spill::Spill;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Life {
    #[default]
    Open,
    /// It takes and answers nothing more, and is closed before its reactor's turn ends.
    Lost,
    /// Its requests have been told.
    Closed,
    /// Its transport is done with it. It goes with its last request.
    Released,
}

pub struct Queue {
    /// Requests for its transport to fetch the data of, and to answer.
    pub fetches: List,
    pub responses: List,
    /// A fused command that awaits its second half.
    pub first_half: Option<RequestIndex>,
    pub stock: Stock,
    id: QueueId,
    transport: Transport,
    life: Life,
    qid: u16,
    entries: u16,
    head: u16,
    /// All ones if the host turned flow control off, since SQHD must then be.
    head_mask: u16,
    /// Commands not yet answered.
    outstanding: u16,
    /// Requests, which last until the answer is delivered, and the most that it can have.
    requests: u32,
    most_requests: u32,
    /// None until its block commands may be served.
    owner: ControllerIndex,
    /// The same, but none while it is paused.
    controller: ControllerIndex,
    parked: VecDeque<Parked>,
    /// For its commands to the control plane.
    flow: FlowIndex,
    dirty: bool,
    spill: Option<Spill>,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            fetches: List::default(),
            responses: List::default(),
            first_half: None,
            id: QueueId(0),
            transport: Transport::Rdma,
            life: Life::Open,
            qid: 0,
            entries: 0,
            head: 0,
            head_mask: 0,
            outstanding: 0,
            requests: 0,
            most_requests: 0,
            owner: ControllerIndex::NONE,
            controller: ControllerIndex::NONE,
            parked: VecDeque::new(),
            stock: Stock::default(),
            flow: FlowIndex::NONE,
            dirty: false,
            spill: None,
        }
    }
}

impl Queue {
    /// Answers that are on their way take requests beyond its entries.
    pub(super) fn new(
        id: QueueId,
        transport: Transport,
        (entries, most_requests): (u16, u32),
        flow: FlowIndex,
        spill: Spill,
    ) -> Self {
        Self { id, transport, entries, most_requests, flow, spill: Some(spill), ..Self::default() }
    }

    pub fn id(&self) -> QueueId {
        self.id
    }

    pub fn transport(&self) -> Transport {
        self.transport
    }

    pub fn most_requests(&self) -> u32 {
        self.most_requests
    }

    #[inline(always)]
    pub fn controller(&self) -> ControllerIndex {
        self.controller
    }

    #[inline(always)]
    pub fn flow(&self) -> FlowIndex {
        self.flow
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.life == Life::Open
    }

    /// A life only goes forward. Returns whether that is news.
    pub fn reach(&mut self, life: Life) -> bool {
        let before = self.life;
        self.life = before.max(life);
        before < life
    }

    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.life == Life::Released && self.requests == 0
    }

    pub fn connect(&mut self, qid: Qid, entries: u16, sq_flow_control: bool) {
        (self.qid, self.entries, self.head) = (qid.0, entries, 1);
        self.head_mask = if sq_flow_control { 0 } else { u16::MAX };
    }

    pub fn serve(&mut self, controller: ControllerIndex) {
        if !self.is_paused() {
            self.controller = controller;
        }
        self.owner = controller;
    }

    pub fn owner(&self) -> ControllerIndex {
        self.owner
    }

    #[inline(always)]
    pub fn is_paused(&self) -> bool {
        self.controller != self.owner
    }

    /// The command that pauses it goes before those that are still parked from the last pause.
    pub(super) fn park(&mut self, command: Parked) {
        match self.is_paused() {
            true => self.parked.push_back(command),
            false => self.parked.push_front(command),
        }
        self.controller = ControllerIndex::NONE;
    }

    pub(super) fn resume(&mut self) {
        self.controller = self.owner;
    }

    pub(super) fn unpark(&mut self) -> Option<Parked> {
        if self.is_paused() { None } else { self.parked.pop_front() }
    }

    /// For one that has closed.
    pub fn drop_parked(&mut self) {
        self.requests -= std::mem::take(&mut self.parked).len() as u32;
    }

    /// A second request answers for one that its store keeps.
    pub(super) fn add_deputy(&mut self) {
        self.requests += 1;
    }

    /// Returns false if it has no room for another command.
    #[inline(always)]
    pub fn arrive(&mut self) -> bool {
        if !self.is_open() || self.outstanding >= self.entries {
            return false;
        }
        self.outstanding += 1;
        self.requests += 1;
        self.head = if self.head + 1 == self.entries { 0 } else { self.head + 1 };
        true
    }

    /// The answer to a request, which the transport must now send.
    #[inline(always)]
    pub fn complete(&mut self, request: &Request) -> Completion {
        self.outstanding -= 1;
        let (head, work) = (self.head | self.head_mask, &request.work);
        Completion::new(work.result, head, self.qid, work.command.cid, request.status)
    }

    #[inline(always)]
    pub fn depart(&mut self) {
        self.requests -= 1;
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.dirty
    }

    /// Returns whether it was.
    #[inline(always)]
    pub(super) fn set_dirty(&mut self, dirty: bool) -> bool {
        std::mem::replace(&mut self.dirty, dirty)
    }

    pub(super) fn spill(&mut self) -> &mut Spill {
        self.spill.as_mut().expect("the queue is not vacant")
    }
}
