//! One thread's share of the data plane.

mod closing;
mod orders;
mod pace;
mod vigil;

use std::collections::VecDeque;
use std::sync::Arc;

use controller::{QueueId, StoreId, Transport};
use memory::{Class, Pool};

use self::pace::Pace;
use self::vigil::Vigil;
use crate::limits::{BATCH, PARTINGS_PER_TURN};
use crate::mailbox::Mailbox;
use crate::message::{Event, Message, ReactorHandle, Report};
use crate::path::index::{Position, QueueIndex, RequestIndex};
use crate::path::stages::Path;
use crate::platform::Platform;
use crate::ring::{Done, Ring, Source};
use crate::stats::PoolUsage;
use crate::transport::rdma::Rdma;
use crate::transport::tcp::Tcp;

/// Owns some queues, a pool and a ring, and shares nothing.
pub struct Reactor<P: Platform> {
    path: Path<P>,
    rdma: Rdma<P>,
    tcp: Tcp,
    /// Closed TCP queues for which their transport has work.
    partings: VecDeque<QueueId>,
    inbox: ReactorHandle<P>,
    done: Vec<Done>,
    stopped: bool,
    pace: Pace,
    vigil: Vigil,
    /// The last step left its submissions to this one.
    deferred: bool,
}

impl<P: Platform> Reactor<P> {
    /// `index` is its place among the handles that [`Control`](crate::Control) has.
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
            path: Path::new(index, ring, pool, events),
            tcp: Tcp::default(),
            partings: VecDeque::new(),
            inbox,
            vigil: Vigil::default(),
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
        let (worked, now_ns) = (self.turn(), self.path.now_ns);
        if worked {
            let in_flight = self.path.busy_requests();
            self.pace.worked(now_ns, in_flight, self.path.ring.awaits_disks());
            if self.path.ring.at_libraries() >= in_flight.max(1) {
                self.pace.stand_back();
            }
        }
        // If sleep is likely to follow, one more look lets a single call submit and sleep.
        self.deferred = worked
            && self.pace.spin_ns() == 0
            && !self.deferred
            && self.path.ring.has_unsubmitted();
        if self.deferred {
            self.rdma.arm();
            return;
        }
        let sleep =
            !worked && !self.stopped && self.pace.has_spun_enough(now_ns) && self.rdma.arm();
        if sleep {
            self.pace.fall_asleep();
        } else if !worked && self.pace.gives_way(now_ns) {
            self.path.ring.give_way();
        }
        self.path.ring.enter(sleep.then(|| self.next_deadline_ns()));
    }

    /// Advances everything that can be, and returns whether anything was. The caller then enters
    /// the ring.
    #[inline]
    pub fn turn(&mut self) -> bool {
        let mut worked = self.rdma.poll();
        self.path.ring.reap(&mut self.done);
        self.path.now_ns = self.path.ring.now_ns();
        // After polling: a change that a host could know of then holds for the commands just seen.
        if let Some(first) = self.inbox.mailbox.pop() {
            self.receive_backlog(first);
            worked = true;
        }
        worked |= !self.done.is_empty();
        let (path, queue) = (&mut self.path, QueueIndex::new);
        for &Done { source, result, extra } in &self.done {
            match source {
                Source::Disk(number) => path.ended(RequestIndex::new(number), result, extra),
                Source::Receive(number) => self.tcp.received(path, queue(number), result),
                Source::Send(number) => self.tcp.sent(path, queue(number), result, extra != 0),
                Source::Returned(number) => self.tcp.returned(path, queue(number), extra as u8),
                Source::Device(device) => self.rdma.notified(device),
            }
        }
        self.done.clear();
        self.rdma.process(&mut self.path);
        self.tcp.expire(&mut self.path);
        self.vigil.keep(&mut self.path);
        self.transmit();
        if !self.partings.is_empty() {
            self.part();
            worked = true;
        }
        self.path.outbox.ring();
        worked
    }

    /// Rings each doorbell once.
    #[inline]
    fn transmit(&mut self) {
        self.close_lost();
        if self.path.admit_waiting() {
            self.path.admission.grow(|extent| self.rdma.register(extent));
        }
        loop {
            self.close_lost();
            let Some(queue) = self.path.queues.next_dirty() else { return };
            match self.path.queues[queue].transport() {
                Transport::Rdma => self.rdma.transmit(&mut self.path, queue),
                Transport::Tcp if self.path.queues[queue].is_open() => {
                    self.tcp.transmit(&mut self.path, queue)
                }
                Transport::Tcp => self.partings.push_back(self.path.queues[queue].id()),
            }
        }
    }

    /// What this sets free is for the next turn.
    #[cold]
    fn part(&mut self) {
        for id in self.partings.drain(..self.partings.len().min(PARTINGS_PER_TURN)) {
            self.path.queues.find(id).inspect(|&queue| self.tcp.transmit(&mut self.path, queue));
        }
    }

    #[inline(always)]
    fn close_lost(&mut self) {
        if self.path.queues.has_lost() {
            closing::close_lost(&mut self.path);
        }
    }

    /// When a turn is next needed, if nothing comes before.
    pub fn next_deadline_ns(&self) -> u64 {
        let own =
            if self.partings.is_empty() { self.vigil.next_deadline_ns(&self.path) } else { 0 };
        own.min(self.path.admission.next_deadline_ns()).min(self.tcp.next_deadline_ns())
    }

    pub fn ring(&mut self) -> &mut P::Ring {
        &mut self.path.ring
    }

    /// Only those that are there now, so that a crowd that connects cannot keep it from its hosts.
    #[cold]
    fn receive_backlog(&mut self, first: Message<P>) {
        let rest = self.inbox.mailbox.backlog();
        self.receive(first);
        for _ in 0..rest {
            self.inbox.mailbox.pop().into_iter().for_each(|message| self.receive(message));
        }
    }

    fn receive(&mut self, message: Message<P>) {
        let path = &mut self.path;
        match message {
            Message::Count(number, stores) => self.count(number, stores.as_deref()),
            Message::StallDeadline(deadline_ns) => self.vigil.set_deadline(deadline_ns),
            Message::Order(order) => orders::obey(path, order),
            Message::AddDevice(id, fabric) => self.rdma.add_device(path, id, fabric),
            Message::RemoveDevice(id) => self.rdma.remove_device(path, id),
            Message::OpenRdma(id, queue, failing) => self.rdma.open(path, id, queue, failing),
            Message::PairFailed(id, qp) => self.rdma.pair_failed(path, id, qp),
            Message::OpenTcp(id, socket, tls) => self.tcp.open(path, id, socket, tls),
            Message::Drain(id) => self.rdma.drain(path, id),
            Message::Release(id) => self.rdma.release(path, id),
            Message::Stop => self.stopped = true,
        }
    }

    fn count(&mut self, number: u64, stores: Option<&[StoreId]>) {
        let (path, receives_posted) = (&mut self.path, self.rdma.receives_posted());
        let (buffers, relief) = (path.admission.buffers(), path.admission.relief());
        let spare_bytes: u64 = relief.extents().iter().map(|own| u64::from(own.length)).sum();
        let spares: u32 = Class::ALL.map(|class| relief.out(class)).iter().sum();
        let usage = PoolUsage {
            pool_bytes: buffers.memory().bytes() as u64 + spare_bytes,
            buffers_in_use: buffers.taken() + u64::from(spares) - receives_posted,
            receives_posted,
            queues: path.queues.count() as u64,
            commands: path.requests.in_use() as u64,
        };
        let counts = match stores {
            Some(stores) => path.flows.count_stores(stores),
            None => path.flows.count(),
        };
        path.outbox.report(Report::Counted(number, counts, usage));
    }
}
