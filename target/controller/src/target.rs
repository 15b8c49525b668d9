//! The crate's front: it holds the state, and hands each call the parts that it needs.

use std::collections::BTreeSet;

use nvme::{Command, Nsid, Status};
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::SeedableRng;

use crate::action::{Action, ControllerId, Health, Origin, QueueId, Refusal, Tag, Ticket, Time};
use crate::connections::Connections;
use crate::dispatch::dispatch;
use crate::geometry::Geometry;
use crate::outbox::Outbox;
use crate::request::Request;
use crate::reservation::sequence::Sequence;
use crate::served::Served;
use crate::topology::{PortId, StoreId, Topology};
use crate::view::{self, ControllerView};
use crate::{admin, auth, property, refresh, reload};

/// Every subsystem and controller of one process.
pub struct Target {
    served: Served,
    connections: Connections,
    outbox: Outbox,
    random: ChaCha20Rng,
    now: Time,
}

impl Target {
    /// `seed` must be secret and random: authentication draws its challenges from it.
    pub fn new(seed: [u8; 32]) -> Self {
        Self {
            served: Served::default(),
            connections: Connections::default(),
            outbox: Outbox::default(),
            random: ChaCha20Rng::from_seed(seed),
            now: Time::ZERO,
        }
    }

    /// Serves `topology` from now on, and tells or cuts off the hosts that it affects.
    pub fn apply(&mut self, topology: Topology, now: Time) {
        self.now = now;
        reload::apply(&mut self.served, &mut self.connections, topology, &mut self.outbox);
    }

    /// Leaves these ports out of the discovery log, in this topology and later ones, until the
    /// next call. A host would wait in vain for a listener that does not listen.
    pub fn set_waiting_ports(&mut self, ports: BTreeSet<PortId>) {
        reload::set_waiting_ports(&mut self.served, &mut self.connections, ports, &mut self.outbox);
    }

    /// Gives the geometry that a namespace had before this process started. The next topology that
    /// names the UUID takes it, and so keeps the namespace active if its store is already lost.
    pub fn set_last_geometry(&mut self, uuid: [u8; 16], geometry: Geometry) {
        self.served.set_last_geometry(uuid, geometry);
    }

    /// Says how much of a store is allocated, for Identify. It holds until a topology comes that
    /// does not name the store.
    pub fn set_allocated(&mut self, store: StoreId, bytes: u64) {
        self.served.set_allocated(store, bytes);
    }

    /// From now on, a controller of a subsystem with more than `above` namespaces gets no
    /// [`Action::Attach`] for one until [`attach`](Self::attach) asks for it.
    pub fn attach_on_demand(&mut self, above: usize) {
        self.served.attach_on_demand(above);
    }

    /// Attaches a namespace at once if the controller's host may see it, and keeps it up to date
    /// until an [`Action::Attach`] takes it away. `nsid` may be anything that a host sent.
    pub fn attach(&mut self, controller: ControllerId, nsid: u32) {
        if let (Some(_), Some(nsid)) =
            (self.connections.controllers().get(controller), Nsid::new(nsid))
        {
            self.connections.controller_mut(controller).attach(nsid, &mut self.outbox);
        }
    }

    /// Makes a store's namespaces inaccessible as if it were lost, though their attachments still
    /// name it. This holds until it is cleared, or a topology comes that does not name the store.
    pub fn set_stalled(&mut self, store: StoreId, stalled: bool) {
        self.served.set_stalled(store, stalled);
        let ids: Vec<_> = self.connections.controllers().iter().map(|own| own.id()).collect();
        for id in ids {
            refresh::refresh(&self.served, &mut self.connections, id, None, &mut self.outbox);
        }
    }

    /// Takes a new connection, which must finish Connect and authentication in time.
    pub fn admit(&mut self, origin: Origin, now: Time) -> Result<QueueId, Refusal> {
        let limits = self.served.limits();
        self.served.port(origin.port).ok_or(Refusal::NoSuchPort)?;
        if origin.agreed.is_some_and(|(qid, _)| qid.0 > limits.max_queues_per_host) {
            return Err(Refusal::InvalidQid);
        }
        self.connections.admit(origin, limits.max_pending_queues as usize, now)
    }

    /// The transport lost a connection. A queue that is already forgotten is ignored.
    pub fn queue_closed(&mut self, id: QueueId, reason: &str, now: Time) {
        self.now = now;
        self.connections.close(id, reason, &mut self.outbox);
    }

    /// Takes any command but a block command on a served I/O queue. `length` is the size of the
    /// transfer that its SGL describes, and `data` is what the host sent, if it sent any.
    pub fn command(&mut self, tag: Tag, command: &Command, length: u32, data: &[u8], now: Time) {
        self.now = now;
        if self.connections.queues().get(tag.queue).is_none() {
            return;
        }
        let request = Request { tag, command, length, data, now };
        let reply = dispatch(&mut self.served, &mut self.connections, request, &mut self.outbox);
        if let Err(status) = reply {
            self.command_failed(tag.queue, command, status);
        }
        self.outbox.reply(tag, reply);
    }

    /// Notes a command that a reactor failed, for the error log.
    pub fn command_failed(&mut self, queue: QueueId, command: &Command, status: Status) {
        if let Some((id, qid)) = self.connections.queues().get(queue).and_then(|own| own.binding())
        {
            self.connections.controller_mut(id).command_failed(qid, command, status);
        }
    }

    /// `in_time` is false if commands were still at the disk at the barrier's deadline.
    pub fn barrier_reached(&mut self, ticket: Ticket, in_time: bool) {
        if let Some(sequence) = self.reservation_awaiting(ticket) {
            sequence.barrier_reached(in_time);
        }
    }

    /// Answers [`Action::StoreReservations`].
    pub fn stored(&mut self, ticket: Ticket, success: bool) {
        if let Some(sequence) = self.reservation_awaiting(ticket) {
            sequence.recorded(success);
        }
    }

    /// Answers [`Action::Flush`].
    pub fn flushed(&mut self, ticket: Ticket, success: bool) {
        property::flushed(&mut self.connections, ticket, success, &mut self.outbox);
    }

    /// Answers [`Action::QueryHealth`].
    pub fn health(&mut self, ticket: Ticket, health: &Health) {
        admin::log::health(&self.connections, ticket, health, &mut self.outbox);
    }

    /// Expires what is due, and works through one authentication message.
    pub fn tick(&mut self, now: Time) {
        self.now = now;
        let Self { served, connections, outbox, random, .. } = self;
        connections.expire(now, outbox);
        auth::commands::take_next_message(served, connections, random, now, outbox);
    }

    /// When [`tick`](Self::tick) next has work.
    pub fn next_deadline(&self) -> Option<Time> {
        self.connections.next_deadline(self.now)
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.outbox.pop()
    }

    pub fn controllers(&self) -> Vec<ControllerView> {
        view::controllers(&self.connections)
    }

    fn reservation_awaiting(&mut self, ticket: Ticket) -> Option<Sequence<'_>> {
        Sequence::awaiting(&mut self.served, &mut self.connections, ticket, &mut self.outbox)
    }
}
