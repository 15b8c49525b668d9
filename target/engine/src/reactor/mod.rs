//! One thread's share of the data plane.
//!
//! A Write, or a disk's answer, goes through the functions named `_inline`, which become one stretch of code.
//! Every other caller shares one copy, under the plain name.

mod admission;
mod commands;
mod disk;
mod failures;
mod flush;
mod gate;
mod intake;
mod orders;
mod pace;
mod queues;
mod request;
mod respond;
mod sampler;
mod shortcut;
mod state;
mod table;
mod zoned;

use std::sync::Arc;

pub(crate) use intake::Data;
pub(crate) use request::{List, NONE};
pub(crate) use state::Core;

use self::pace::Pace;
use crate::limits::BATCH;
use crate::message::{Message, Order};
use crate::transport::{Rdma, Tcp};
use crate::*;

/// Owns some queues, a pool and a ring, and shares nothing.
pub struct Reactor<P: Platform> {
    core: Core<P>,
    rdma: Rdma<P>,
    tcp: Tcp,
    inbox: ReactorHandle<P>,
    done: Vec<Done>,
    stopped: bool,
    pace: Pace,
    /// The last step left its submissions to this one.
    deferred: bool,
}

impl<P: Platform> Reactor<P> {
    /// `index` is its place among the handles that [`Control`] has.
    pub fn new(
        index: usize,
        mut ring: P::Ring,
        pool: Pool,
        inbox: ReactorHandle<P>,
        events: Arc<Mailbox<Event<P>>>,
    ) -> Self {
        Self {
            pace: Pace::new(&mut ring),
            rdma: Rdma::new(&pool),
            core: Core::new(index, ring, pool, events),
            tcp: Tcp::default(),
            inbox,
            done: Vec::with_capacity(BATCH),
            stopped: false,
            deferred: false,
        }
    }

    /// Serves until told to stop.
    pub fn run(&mut self) {
        while !self.stopped {
            self.step();
        }
    }

    /// A turn, and then the ring, in which it sleeps unless its [`Pace`] has it spin.
    #[inline]
    pub fn step(&mut self) {
        let (worked, now_ns) = (self.turn(), self.core.now_ns);
        if worked {
            self.pace.worked(now_ns, self.core.requests.in_use() - self.core.forwarded);
        }
        // If sleep is likely to follow, one more look lets a single call submit and sleep.
        self.deferred = worked
            && self.pace.spin_ns() == 0
            && !self.deferred
            && self.core.ring.has_unsubmitted();
        if self.deferred {
            self.rdma.arm();
            return;
        }
        let sleep =
            !worked && !self.stopped && self.pace.has_spun_enough(now_ns) && self.rdma.arm();
        if sleep {
            self.pace.fall_asleep();
        } else if !worked && self.pace.is_patient() {
            self.core.ring.give_way();
        }
        self.core.ring.enter(sleep.then(|| self.next_deadline_ns()));
    }

    /// Advances everything that can be, and returns whether anything was. The caller then enters
    /// the ring.
    #[inline]
    pub fn turn(&mut self) -> bool {
        let mut worked = self.rdma.poll();
        self.core.ring.reap(&mut self.done);
        self.core.now_ns = self.core.ring.now_ns();
        // After polling: a change that a host could know of then holds for the commands just seen.
        while let Some(message) = self.inbox.0.pop() {
            self.receive(message);
            worked = true;
        }
        worked |= !self.done.is_empty();
        for index in 0..self.done.len() {
            let Done { source, result, extra } = self.done[index];
            match source {
                Source::Disk(r) => self.core.disk_done(r, result, extra),
                Source::Receive(q) => self.tcp.received(&mut self.core, q, result),
                Source::Send(q) => self.tcp.sent(&mut self.core, q, result, extra != 0),
                Source::Returned(q) => self.tcp.returned(&mut self.core, q, extra as u8),
                Source::Device(device) => self.rdma.notified(device),
            }
        }
        self.done.clear();
        self.rdma.process(&mut self.core);
        self.tcp.expire(&mut self.core);
        self.transmit();
        if std::mem::take(&mut self.core.reported) {
            self.core.events.ring();
        }
        worked
    }

    /// Rings each doorbell once.
    #[inline]
    fn transmit(&mut self) {
        self.core.admit_waiting();
        while let Some(q) = self.core.dirty.pop() {
            let queue = &mut self.core.queues[q];
            queue.dirty = false;
            match queue.tcp {
                false => self.rdma.transmit(&mut self.core, q),
                true => self.tcp.transmit(&mut self.core, q),
            }
        }
    }

    /// When a turn is next needed, if nothing comes before.
    pub fn next_deadline_ns(&self) -> u64 {
        let retry = if self.core.waiting.is_empty() { u64::MAX } else { self.core.retry_at_ns };
        retry.min(self.tcp.next_deadline_ns())
    }

    pub fn ring(&mut self) -> &mut P::Ring {
        &mut self.core.ring
    }

    #[cold]
    fn receive(&mut self, message: Message<P>) {
        let core = &mut self.core;
        match message {
            Message::Order(Order::Count(ticket)) => core.count(ticket, self.rdma.receives_posted()),
            Message::Order(order) => core.obey(order),
            Message::AddDevice(id, fabric) => self.rdma.add_device(core, id, fabric),
            Message::RemoveDevice(id) => self.rdma.remove_device(core, id),
            Message::OpenRdma(id, queue) => self.rdma.open(core, id, queue),
            Message::OpenTcp(id, socket) => self.tcp.open(core, id, socket),
            Message::Drain(id) => self.rdma.drain(core, id),
            Message::Release(id) => self.rdma.release(core, id),
            Message::Stop => self.stopped = true,
        }
    }
}
