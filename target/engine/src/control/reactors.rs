//! The reactors, as the control plane sees them: their mailboxes, their load and their room.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use nvme::Qid;

use crate::fabric::Fabric;
use crate::message::{DeviceId, Message, Order, ReactorHandle};
use crate::platform::Platform;

/// The reactor that has the RDMA admin queues, so that no load of I/O can delay a Keep Alive.
const ADMIN_REACTOR: usize = 0;

pub struct Reactors<P: Platform>(Vec<Remote<P>>);

struct Remote<P: Platform> {
    handle: ReactorHandle<P>,
    unrung: bool,
    io_queues: u32,
    /// The completion queue entries that no pair has claimed, on each device.
    room: BTreeMap<DeviceId, u32>,
}

impl<P: Platform> Reactors<P> {
    pub fn new(handles: Vec<ReactorHandle<P>>) -> Self {
        assert!(handles.len() > ADMIN_REACTOR + 1);
        let remote = |handle| Remote { handle, unrung: false, io_queues: 0, room: BTreeMap::new() };
        Self(handles.into_iter().map(remote).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn has_lingering_sockets(&self) -> bool {
        self.0.iter().any(|remote| remote.handle.lingering.load(Relaxed) > 0)
    }

    /// Those that serve I/O, and so have stores and controllers.
    pub fn for_io(&self) -> std::ops::Range<usize> {
        ADMIN_REACTOR + 1..self.0.len()
    }

    /// The reactor may sleep on until [`wake`](Self::wake).
    pub(crate) fn send(&mut self, reactor: usize, message: Message<P>) {
        self.0[reactor].handle.mailbox.push(message);
        self.0[reactor].unrung = true;
    }

    pub(crate) fn send_all(&mut self, message: impl Fn() -> Message<P>) {
        (0..self.0.len()).for_each(|reactor| self.send(reactor, message()));
    }

    pub(crate) fn order(&mut self, reactor: usize, order: Order) {
        self.send(reactor, Message::Order(order));
    }

    /// To every reactor that serves I/O.
    pub(crate) fn broadcast(&mut self, order: Order) {
        self.for_io().for_each(|reactor| self.order(reactor, order.clone()));
    }

    pub fn wake(&mut self) {
        for remote in &mut self.0 {
            if std::mem::take(&mut remote.unrung) {
                remote.handle.mailbox.ring();
            }
        }
    }

    pub fn add_device(&mut self, reactor: usize, id: DeviceId, fabric: P::Fabric) {
        let traits = fabric.traits();
        self.0[reactor].room.insert(id, traits.cq_entries - traits.shared_receives);
        self.send(reactor, Message::AddDevice(id, fabric));
    }

    pub fn remove_device(&mut self, id: DeviceId) {
        for reactor in 0..self.0.len() {
            if self.0[reactor].room.remove(&id).is_some() {
                self.send(reactor, Message::RemoveDevice(id));
            }
        }
    }

    /// As for [`Control::place`](crate::Control::place).
    pub fn place_rdma(
        &self,
        device: DeviceId,
        qid: Qid,
        claim: u32,
        near: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let fits = |&reactor: &usize| {
            (reactor == ADMIN_REACTOR) == (qid == Qid::ADMIN)
                && self.0[reactor].room.get(&device).is_some_and(|&room| room >= claim)
        };
        (0..self.0.len()).filter(fits).min_by_key(|&own| (self.0[own].io_queues, !near(own)))
    }

    /// A TCP queue has memory of its own to receive in, so an admin queue can share a reactor.
    pub fn place_tcp(&self) -> usize {
        self.for_io().min_by_key(|&own| self.0[own].io_queues).expect("there is an I/O reactor")
    }

    pub fn add_load(&mut self, reactor: usize) {
        self.0[reactor].io_queues += 1;
    }

    pub fn remove_load(&mut self, reactor: usize) {
        self.0[reactor].io_queues -= 1;
    }

    pub fn claim_room(&mut self, reactor: usize, device: DeviceId, entries: u32) {
        self.0[reactor].room.entry(device).and_modify(|room| *room -= entries);
    }

    pub fn return_room(&mut self, reactor: usize, device: DeviceId, entries: u32) {
        self.0[reactor].room.entry(device).and_modify(|room| *room += entries);
    }
}
