//! Places connections on reactors, and takes them apart in the order that devices need.

use nvme::Qid;

use super::*;
use crate::limits::LAST_WQE_DEADLINE;
use crate::{Fabric, Ring};

/// A queue pair that is ready, with what was agreed for it.
pub struct RdmaQueue<P: Platform> {
    pub device: DeviceId,
    pub qp: <P::Fabric as Fabric>::Qp,
    pub entries: u16,
    pub send_entries: u32,
    /// The most receives of its own; zero on a shared receive queue.
    pub receives: u32,
    pub max_reads: u8,
}

/// One reactor, as the control plane sees it.
pub struct Lane<P: Platform> {
    handle: ReactorHandle<P>,
    unrung: bool,
    io_queues: u32,
    /// The completion queue entries that no pair has claimed, on each device.
    room: BTreeMap<DeviceId, u32>,
}

impl<P: Platform> Lane<P> {
    pub fn new(handle: ReactorHandle<P>) -> Self {
        Self { handle, unrung: false, io_queues: 0, room: BTreeMap::new() }
    }

    pub(super) fn send(&mut self, message: Message<P>) {
        self.handle.0.push(message);
        self.unrung = true;
    }

    pub fn wake(&mut self) {
        if std::mem::take(&mut self.unrung) {
            self.handle.0.ring();
        }
    }
}

pub struct Connection {
    reactor: usize,
    /// Its device, and the completion queue entries that it claims there.
    rdma: Option<(DeviceId, u32)>,
    counts_as_load: bool,
    controller: Option<ControllerId>,
    closing: bool,
    last_wqe: bool,
    /// Held until its reactor has closed it, and has fenced what it really has in flight.
    fenced: Vec<Arc<Backing>>,
}

impl<P: Platform> Control<P> {
    /// Gives one reactor its share of a device.
    pub fn add_device(&mut self, reactor: usize, id: DeviceId, fabric: P::Fabric) {
        let (traits, lane) = (fabric.traits(), &mut self.reactors[reactor]);
        lane.room.insert(id, traits.cq_entries - traits.shared_receives);
        lane.send(Message::AddDevice(id, fabric));
    }

    /// Closes the device's queues, and then drops all that the reactors have of it.
    pub fn remove_device(&mut self, id: DeviceId, reason: &str, now: Time) {
        self.queues_on(id)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|q| self.target.queue_closed(q, reason, now));
        self.leaving_devices.insert(id);
        self.drop_unused_device(id);
    }

    fn queues_on(&self, id: DeviceId) -> impl Iterator<Item = QueueId> {
        self.queues
            .iter()
            .filter(move |(_, c)| c.rdma.is_some_and(|(own, _)| own == id))
            .map(|(&q, _)| q)
    }

    fn drop_unused_device(&mut self, id: DeviceId) {
        if self.leaving_devices.contains(&id) && self.queues_on(id).next().is_none() {
            self.leaving_devices.remove(&id);
            for lane in &mut self.reactors {
                lane.room.remove(&id).inspect(|_| lane.send(Message::RemoveDevice(id)));
            }
        }
    }

    /// The reactor for an RDMA queue: the least loaded, and of those a `near` one. `None` if no
    /// completion queue has room for its `claim` of sends and receives, since a full one loses completions.
    pub fn place(
        &self,
        device: DeviceId,
        qid: Qid,
        claim: u32,
        near: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let fits = |&index: &usize| {
            (index == ADMIN_REACTOR) == (qid == Qid::ADMIN)
                && self.reactors[index].room.get(&device).is_some_and(|&room| room >= claim)
        };
        (0..self.reactors.len())
            .filter(fits)
            .min_by_key(|&index| (self.reactors[index].io_queues, !near(index)))
    }

    /// `queue` comes from [`Target::admit`], and `reactor` from [`place`](Self::place).
    pub fn open_rdma(&mut self, queue: QueueId, reactor: usize, rdma: RdmaQueue<P>) {
        let claim = rdma.send_entries + rdma.receives;
        self.reactors[reactor].room.entry(rdma.device).and_modify(|room| *room -= claim);
        self.open(queue, reactor, Some((rdma.device, claim)), Message::OpenRdma(queue, rdma));
    }

    /// A TCP queue has memory of its own to receive in, so an admin queue can share a reactor.
    pub fn open_tcp(&mut self, queue: QueueId, socket: <P::Ring as Ring>::Socket) {
        let lanes = (ADMIN_REACTOR + 1..self.reactors.len())
            .min_by_key(|&index| self.reactors[index].io_queues);
        self.open(
            queue,
            lanes.expect("there is an I/O reactor"),
            None,
            Message::OpenTcp(queue, socket),
        );
    }

    fn open(
        &mut self,
        queue: QueueId,
        reactor: usize,
        rdma: Option<(DeviceId, u32)>,
        message: Message<P>,
    ) {
        self.reactors[reactor].io_queues += 1;
        self.reactors[reactor].send(message);
        let connection = Connection {
            reactor,
            rdma,
            counts_as_load: true,
            controller: None,
            closing: false,
            last_wqe: false,
            fenced: Vec::new(),
        };
        self.queues.insert(queue, connection);
    }

    /// Queues of which anything is left.
    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    pub(super) fn order(&mut self, queue: QueueId, order: Order) {
        if let Some(connection) = self.queues.get(&queue) {
            self.reactors[connection.reactor].send(Message::Order(order));
        }
    }

    pub(super) fn opened(&mut self, queue: QueueId) {
        if self.queues.get(&queue).is_some_and(|connection| !connection.closing) {
            self.outputs.push_back(Output::Accept(queue));
        }
    }

    pub(super) fn connected(&mut self, queue: QueueId, qid: Qid) {
        if let Some(connection) = self.queues.get_mut(&queue).filter(|_| qid == Qid::ADMIN) {
            connection.counts_as_load = false;
            self.reactors[connection.reactor].io_queues -= 1;
        }
    }

    pub(super) fn serve(&mut self, queue: QueueId, controller: ControllerId) {
        self.queues.entry(queue).and_modify(|connection| connection.controller = Some(controller));
        self.order(queue, Order::Serve(queue, controller));
    }

    pub(super) fn disconnect(&mut self, queue: QueueId) {
        let Some(connection) = self.queues.get(&queue) else { return };
        let served = connection.controller.and_then(|id| self.controllers.get(&id));
        let volumes =
            served.into_iter().flat_map(|served| served.attached.values().filter_map(|a| a.volume));
        let fenced: Vec<_> = self.backings(volumes).inspect(|backing| backing.fence()).collect();
        self.outputs.extend(connection.rdma.map(|_| Output::HangUp(queue)));
        self.queues
            .entry(queue)
            .and_modify(|connection| (connection.closing, connection.fenced) = (true, fenced));
        self.order(queue, Order::Close(queue));
    }

    pub(super) fn closed(&mut self, queue: QueueId) {
        let Some(connection) = self.queues.get_mut(&queue) else { return };
        let cleared = connection.fenced.drain(..).filter(|backing| backing.unfence()).count();
        match (connection.rdma, connection.last_wqe) {
            (None, _) => self.forget(queue),
            (_, true) => self.drain(queue),
            (_, false) => drop(self.draining.insert(queue, self.now + LAST_WQE_DEADLINE)),
        }
        if cleared > 0 {
            self.broadcast(Order::Recheck);
        }
    }

    /// The device will complete no more shared receives for this pair.
    pub fn last_wqe_reached(&mut self, queue: QueueId) {
        self.queues.entry(queue).and_modify(|connection| connection.last_wqe = true);
        if self.draining.remove(&queue).is_some() {
            self.drain(queue);
        }
    }

    pub(super) fn expire_draining(&mut self) {
        let late: Vec<_> =
            self.draining.iter().filter(|(_, at)| **at <= self.now).map(|(&q, _)| q).collect();
        late.into_iter().for_each(|queue| self.last_wqe_reached(queue));
    }

    fn drain(&mut self, queue: QueueId) {
        self.reactors[self.queues[&queue].reactor].send(Message::Drain(queue));
    }

    pub(super) fn destroyed(&mut self, queue: QueueId) {
        if let Some(connection) = self.queues.get(&queue) {
            self.reactors[connection.reactor].send(Message::Release(queue));
            self.forget(queue);
        }
    }

    fn forget(&mut self, queue: QueueId) {
        let Some(connection) = self.queues.remove(&queue) else { return };
        self.draining.remove(&queue);
        let lane = &mut self.reactors[connection.reactor];
        lane.io_queues -= u32::from(connection.counts_as_load);
        self.outputs.push_back(Output::Gone(queue));
        if let Some((device, claim)) = connection.rdma {
            lane.room.entry(device).and_modify(|room| *room += claim);
            self.drop_unused_device(device);
        }
    }
}
