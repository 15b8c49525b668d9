//! A queue pair's send queue: data and answers go out as work, within its entries.

use std::collections::VecDeque;

use nvme::{Command, SglKind};
use verbs::{Remote, WorkCompletion};
use zerocopy::transmute;

use crate::fabric::Fabric;
use crate::message::{Failing, RdmaQueue, Report};
use crate::path::index::{Position, QueueIndex, RequestIndex};
use crate::path::request::{State, Transfer};
use crate::path::stages::Path;
use crate::platform::Platform;

/// In a work ID, with the queue and its count of work; a receive's ID is its buffer.
const SEND_QUEUE: u64 = 1 << 63;

/// The queue whose work has ended; `None` for a receive.
#[inline(always)]
pub fn sender(completion: &WorkCompletion) -> Option<QueueIndex> {
    let id = completion.id();
    (id & SEND_QUEUE != 0).then(|| QueueIndex::new(((id & !SEND_QUEUE) >> 32) as u32))
}

pub struct Pair<P: Platform> {
    /// It can hold no shared receive that was posted before this one.
    pub stamp_floor: u64,
    /// The same, when its device last looked.
    pub filed_floor: u64,
    /// Receives of its own that have yet to return to the pool.
    pub own_receives: u32,
    queue: QueueIndex,
    device: u32,
    /// `None` while a chore fails it, and once it is drained.
    qp: Option<<P::Fabric as Fabric>::Qp>,
    /// `None` once that has begun.
    failing: Option<Failing>,
    send_entries: u32,
    /// Counts of work, which wrap.
    posted: u32,
    signalled: u32,
    completed: u32,
    reads_allowed: u32,
    /// Requests whose buffers the device has, with the count at which it is done with each.
    sent: VecDeque<(RequestIndex, u32)>,
}

impl<P: Platform> Pair<P> {
    pub fn new(
        queue: QueueIndex,
        device: u32,
        terms: RdmaQueue<P>,
        failing: Failing,
        stamp_floor: u64,
    ) -> Self {
        Self {
            stamp_floor,
            filed_floor: stamp_floor,
            own_receives: 0,
            queue,
            device,
            qp: Some(terms.qp),
            failing: Some(failing),
            send_entries: terms.send_entries,
            posted: 0,
            signalled: 0,
            completed: 0,
            reads_allowed: terms.max_reads.into(),
            sent: VecDeque::with_capacity(terms.send_entries as usize),
        }
    }

    #[inline(always)]
    pub fn device(&self) -> u32 {
        self.device
    }

    pub fn qp(&self) -> Option<&<P::Fabric as Fabric>::Qp> {
        self.qp.as_ref()
    }

    pub fn drain(&mut self) -> Option<<P::Fabric as Fabric>::Qp> {
        self.qp.take()
    }

    pub fn take_back(&mut self, qp: <P::Fabric as Fabric>::Qp) {
        self.qp = Some(qp);
    }

    /// Only once its queue pair is destroyed.
    pub fn give_back(self, path: &mut Path<P>) {
        self.sent.into_iter().for_each(|(index, _)| path.abandon(index));
    }

    /// Posts what its queue has waiting, as far as its entries go.
    #[inline(always)]
    pub fn transmit(&mut self, path: &mut Path<P>, fabric: &mut P::Fabric, invalidates: bool) {
        if !path.queues[self.queue].is_open() {
            return self.fail(path, fabric);
        }
        let before = self.posted;
        self.gather_answers(path, fabric, invalidates);
        self.gather_fetches(path, fabric);
        if let Some(qp) = self.qp.as_mut().filter(|_| self.posted != before)
            && let Err(error) = fabric.post(qp)
        {
            path.queues.lose(self.queue, format!("cannot post to the queue pair: {error}"));
        }
    }

    #[cold]
    fn fail(&mut self, path: &mut Path<P>, fabric: &mut P::Fabric) {
        let Some(failing) = self.failing.take() else { return };
        let qp = self.qp.take().expect("a pair fails before it is drained");
        match failing {
            Failing::OnReactor => fabric.fail(self.qp.insert(qp)),
            Failing::ByChore => {
                path.outbox.report(Report::FailPair(path.queues[self.queue].id(), qp))
            }
        }
    }

    #[inline(always)]
    fn room(&self) -> u32 {
        self.send_entries - self.posted.wrapping_sub(self.completed)
    }

    /// Returns the ID of the last.
    #[inline(always)]
    fn take_entries(&mut self, count: u32) -> u64 {
        self.posted = self.posted.wrapping_add(count);
        SEND_QUEUE | u64::from(self.queue.number()) << 32 | u64::from(self.posted)
    }

    #[inline(always)]
    fn gather_answers(&mut self, path: &mut Path<P>, fabric: &mut P::Fabric, invalidates: bool) {
        let (queue, before, mut holds_buffer) = (self.queue, self.posted, false);
        while self.room() >= 2
            && let Some(index) = path.queues[queue].responses.pop(&mut path.requests)
        {
            let request = &path.requests[index];
            let (completion, command) =
                (path.queues[queue].complete(request), &request.work.command);
            let sends_data = request.transfer == Transfer::Send;
            let id = self.take_entries(1 + u32::from(sends_data));
            if sends_data {
                fabric.write(id, request.data(), remote(command));
            }
            let invalidate = command.sgl.kind == SglKind::KEYED_INVALIDATE && invalidates;
            fabric.send(id, transmute!(completion), invalidate.then(|| command.sgl.key()));
            if request.has_buffer() {
                self.sent.push_back((index, self.posted));
                holds_buffer = true;
            } else {
                path.retire(index);
            }
        }
        // Unsignalled work keeps its entries until later work completes.
        let filling = self.posted.wrapping_sub(self.signalled) >= self.send_entries / 2;
        if self.posted != before && (holds_buffer || filling) {
            fabric.signal();
            self.signalled = self.posted;
        }
    }

    #[inline(always)]
    fn gather_fetches(&mut self, path: &mut Path<P>, fabric: &mut P::Fabric) {
        while self.room() > 0
            && self.reads_allowed > 0
            && let Some(index) = path.queues[self.queue].fetches.pop(&mut path.requests)
        {
            let request = &path.requests[index];
            fabric.read(self.take_entries(1), request.data(), remote(&request.work.command));
            fabric.signal();
            (self.signalled, self.reads_allowed) = (self.posted, self.reads_allowed - 1);
            self.sent.push_back((index, self.posted));
        }
    }

    /// All work up to this has succeeded.
    #[inline(always)]
    pub fn completed(&mut self, path: &mut Path<P>, completion: &WorkCompletion) {
        self.completed = completion.id() as u32;
        while let Some(&(index, end)) = self.sent.front()
            && self.completed.wrapping_sub(end) as i32 >= 0
        {
            self.sent.pop_front();
            if path.requests[index].state() == State::Fetching {
                self.reads_allowed += 1;
                path.fetched(index);
            } else {
                path.retire(index);
            }
        }
        let queue = &path.queues[self.queue];
        if !queue.fetches.is_empty() || !queue.responses.is_empty() {
            path.queues.mark_dirty(self.queue);
        }
    }
}

#[inline(always)]
fn remote(command: &Command) -> Remote {
    Remote { address: command.sgl.address.get(), key: command.sgl.key() }
}
