//! A queue pair's send queue: data and answers go out as work, within its entries.

use std::collections::VecDeque;

use verbs::WorkCompletion;

use super::sends::{Sends, answer, count_of, remote};
use super::window::Window;
use crate::fabric::Fabric;
use crate::message::{Failing, RdmaQueue, Report};
use crate::path::index::{QueueIndex, RequestIndex};
use crate::path::request::{State, Transfer};
use crate::path::stages::Path;
use crate::platform::Platform;

pub struct Pair<P: Platform> {
    /// It can hold no shared receive that was posted before this one.
    pub stamp_floor: u64,
    /// The same, when its device last looked.
    pub filed_floor: u64,
    /// Receives of its own that have yet to return to the pool.
    pub own_receives: u32,
    device: u32,
    /// `None` while a chore fails it, and once it is drained.
    qp: Option<<P::Fabric as Fabric>::Qp>,
    /// `None` once that has begun.
    failing: Option<Failing>,
    sends: Sends,
    window: Option<Box<Window>>,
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
        let window = Some(P::Fabric::window_bytes(&terms.qp)).filter(|&bytes| bytes > 0);
        let window = window.map(|bytes| Box::new(Window::new(bytes, terms.send_entries)));
        Self {
            stamp_floor,
            filed_floor: stamp_floor,
            own_receives: 0,
            device,
            qp: Some(terms.qp),
            failing: Some(failing),
            sends: Sends::new(queue, terms.send_entries, terms.max_reads.into()),
            window,
            sent: VecDeque::with_capacity(terms.send_entries as usize),
        }
    }

    #[inline(always)]
    pub fn device(&self) -> u32 {
        self.device
    }

    pub fn qp(&mut self) -> Option<&mut <P::Fabric as Fabric>::Qp> {
        self.qp.as_mut()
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
        self.window.into_iter().for_each(|window| window.give_back(path));
    }

    /// Posts what its queue has waiting, as far as its entries go.
    #[inline(always)]
    pub fn transmit(&mut self, path: &mut Path<P>, fabric: &mut P::Fabric, invalidates: bool) {
        let (queue, before) = (self.sends.queue, self.sends.posted());
        if !path.queues[queue].is_open() {
            return self.fail(path, fabric);
        }
        if let (Some(window), Some(qp)) = (&mut self.window, &mut self.qp) {
            window.gather(path, (fabric, qp), &mut self.sends, invalidates);
        } else {
            while self.gather_answers(path, fabric, invalidates) {}
            self.gather_fetches(path, fabric);
        }
        if let Some(qp) = self.qp.as_mut().filter(|_| self.sends.posted() != before)
            && let Err(error) = fabric.post(qp)
        {
            path.queues.lose(queue, format!("cannot post to the queue pair: {error}"));
        }
    }

    #[cold]
    fn fail(&mut self, path: &mut Path<P>, fabric: &mut P::Fabric) {
        let Some(failing) = self.failing.take() else { return };
        let qp = self.qp.take().expect("a pair fails before it is drained");
        match failing {
            Failing::OnReactor => fabric.fail(self.qp.insert(qp)),
            Failing::ByChore => {
                path.outbox.report(Report::FailPair(path.queues[self.sends.queue].id(), qp))
            }
        }
    }

    /// Gathers a run of answers. Returns whether it ended for want of a signal, so more may wait.
    #[inline(always)]
    fn gather_answers(
        &mut self,
        path: &mut Path<P>,
        fabric: &mut P::Fabric,
        invalidates: bool,
    ) -> bool {
        let sends = &mut self.sends;
        let (queue, end, mut holds_buffer) = (sends.queue, sends.end_of_run(), false);
        while sends.is_before(end)
            && let own = &mut path.queues[queue]
            && let Some((index, request)) = own.responses.pop_request(&mut path.requests)
        {
            let (sends_data, has_buffer) =
                (request.transfer == Transfer::Send, request.has_buffer());
            let id = sends.take(1 + u32::from(sends_data));
            if sends_data {
                fabric.write(id, request.data(), remote(&request.work.command, 0));
            }
            answer(fabric, (own, request), id, invalidates);
            if has_buffer {
                self.sent.push_back((index, sends.posted()));
                holds_buffer = true;
            } else {
                path.retire(index);
            }
        }
        let filling = sends.is_filling();
        if holds_buffer || filling {
            sends.signal(fabric);
        }
        filling
    }

    #[inline(always)]
    fn gather_fetches(&mut self, path: &mut Path<P>, fabric: &mut P::Fabric) {
        let sends = &mut self.sends;
        let fetches = &mut path.queues[sends.queue].fetches;
        while sends.room() > 0
            && sends.reads_allowed > 0
            && let Some((index, request)) = fetches.pop_request(&mut path.requests)
        {
            fabric.read(sends.take(1), request.data(), remote(&request.work.command, 0));
            sends.signal(fabric);
            sends.reads_allowed -= 1;
            self.sent.push_back((index, sends.posted()));
        }
    }

    /// All work up to this has succeeded, unless it has a window.
    #[inline(always)]
    pub fn completed(&mut self, path: &mut Path<P>, completion: &WorkCompletion) {
        self.sends.complete(count_of(completion));
        while let Some(&(index, end)) = self.sent.front()
            && self.sends.has_completed(end)
        {
            self.sent.pop_front();
            if path.requests[index].state() == State::Fetching {
                self.sends.reads_allowed += 1;
                path.fetched(index);
                // Each READ has a completion of its own, so it is usually the last.
                if end == count_of(completion) {
                    break;
                }
            } else {
                path.retire(index);
            }
        }
        let under_way = match (&mut self.window, &self.qp) {
            (Some(window), Some(qp)) => window.completed(path, qp, &mut self.sends, completion),
            _ => false,
        };
        let queue = &path.queues[self.sends.queue];
        if under_way || !queue.fetches.is_empty() || !queue.responses.is_empty() {
            path.queues.mark_dirty(self.sends.queue);
        }
    }
}
