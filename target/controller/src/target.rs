//! The crate's front: it holds the state, and hands each call the parts that it needs.

use std::collections::{BTreeMap, BTreeSet};

use nvme::admin::AsyncEvent;
use nvme::tls::PskIdentity;
use nvme::{Command, Fingerprint, Nqn, Nsid, Secret, Status, TlsKey};
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::SeedableRng;

use crate::action::{Action, ControllerId, Health, Origin, QueueId, Refusal, Tag, Ticket, Time};
use crate::connections::Connections;
use crate::connections::channels::Channel;
use crate::dispatch::dispatch;
use crate::geometry::Geometry;
use crate::outbox::Outbox;
use crate::protection::Protection;
use crate::request::Request;
use crate::reservation::sequence::{self, Sequence};
use crate::served::Served;
use crate::served::encryption::TlsMode;
use crate::sight::Sight;
use crate::topology::{PortId, StoreId, Subsystem, Topology};
use crate::view::{self, ControllerView, KeysUsed};
use crate::{admin, auth, property, refresh, reload, tls};

/// Every subsystem and controller of one process.
pub struct Target {
    served: Served,
    connections: Connections,
    outbox: Outbox,
    /// Calls of `set_stalled` that have yet to take effect. Stores stall together, by the thousand,
    /// and so each controller is visited once for them all.
    stalls: BTreeMap<StoreId, bool>,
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
            stalls: BTreeMap::new(),
            random: ChaCha20Rng::from_seed(seed),
            now: Time::ZERO,
        }
    }

    /// Serves `topology` from now on, and tells or cuts off the hosts that it affects.
    pub fn apply(&mut self, topology: Topology, now: Time) {
        self.now = now;
        self.apply_stalls();
        reload::apply(&mut self.served, &mut self.connections, topology, &mut self.outbox);
    }

    /// As [`apply`](Self::apply) with a topology that differs in one subsystem, at the cost of
    /// that one. `None` removes it. Its stores must be in no other subsystem.
    pub fn amend(&mut self, nqn: &Nqn, subsystem: Option<Subsystem>, now: Time) {
        self.now = now;
        self.apply_stalls();
        reload::amend(&mut self.served, &mut self.connections, (nqn, subsystem), &mut self.outbox);
    }

    /// While some of the topology could not be read, a host that is not listed is told to try again.
    pub fn set_incomplete(&mut self, is_incomplete: bool) {
        self.served.is_incomplete = is_incomplete;
    }

    /// The listeners that speak TLS. A topology must follow, which cuts off whom this keeps out.
    pub fn set_tls_ports(&mut self, ports: BTreeMap<PortId, TlsMode>) {
        self.served.encryption.ports = ports;
    }

    /// By host. As for [`set_tls_ports`](Self::set_tls_ports), that subsystem must follow.
    pub fn set_tls_keys(&mut self, subsystem: &Nqn, keys: BTreeMap<Nqn, TlsKey>) {
        match keys.is_empty() {
            true => self.served.encryption.keys.remove(subsystem),
            false => self.served.encryption.keys.insert(subsystem.clone(), keys),
        };
    }

    pub fn speaks_tls(&self, port: PortId) -> bool {
        self.served.encryption.ports.contains_key(&port)
    }

    /// The keys that a handshake with this identity may use, the newest first.
    pub fn tls_secrets(&self, identity: &PskIdentity) -> Vec<Secret> {
        tls::secrets(&self.served, &self.connections, identity)
    }

    /// For a queue just admitted, whose host has proved one of those keys.
    pub fn secure(&mut self, queue: QueueId, identity: PskIdentity, key: Fingerprint) {
        let PskIdentity { subsystem, host, is_generated, .. } = identity;
        self.connections.secure(queue, Channel { subsystem, host, key, is_generated });
    }

    /// False once it has been displaced, or has run out of time.
    pub fn is_open(&self, queue: QueueId) -> bool {
        self.connections.queues().get(queue).is_some()
    }

    pub fn keys_used(&self, controller: ControllerId) -> KeysUsed {
        view::keys_used(&self.connections, controller)
    }

    pub fn stores_of(&self, subsystem: &Nqn) -> Vec<StoreId> {
        self.served.stores_of(subsystem)
    }

    /// The hosts that are connected, and may see this namespace.
    pub fn hosts_using(&self, subsystem: &Nqn, nsid: Nsid) -> BTreeSet<Nqn> {
        let hosts = self.connections.controllers().of_subsystem(subsystem).map(|own| own.host());
        let sees = |host: &&Nqn| self.served.subsystem(subsystem).hosts().rights(host).shows(nsid);
        hosts.filter(sees).cloned().collect()
    }

    /// Reports a persistent internal error to every host, on which Linux resets its controller and
    /// connects again at once.
    pub fn ask_for_reset(&mut self) {
        let ids: Vec<_> = self.connections.controllers().iter().map(|own| own.id()).collect();
        for id in ids {
            let events = self.connections.controller_mut(id).events_mut();
            events.raise(AsyncEvent::PERSISTENT_INTERNAL_ERROR, &mut self.outbox);
        }
    }

    /// By namespace UUID, for [`Namespace::stored_reservations`](crate::Namespace) in the next process.
    pub fn reservations(&self) -> Vec<([u8; 16], Vec<u8>)> {
        self.served.arbiters().filter_map(|own| Some((own.uuid(), own.record()?))).collect()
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

    /// Says that other targets serve a namespace in turn with this one, for the next topology that
    /// names it. All its reservations are then stored, and are read anew whenever it gets a store.
    pub fn set_roaming(&mut self, uuid: [u8; 16]) {
        self.served.roaming.insert(uuid);
    }

    /// Says which ports of the next topology are other targets'.
    pub fn set_foreign_ports(&mut self, ports: BTreeSet<PortId>) {
        self.served.foreign_ports = ports;
    }

    /// Whether a host is registered with the namespace, or is about to be.
    pub fn has_registrants(&self, subsystem: &Nqn, nsid: Nsid) -> bool {
        let subsystem = self.served.subsystems().get(subsystem);
        subsystem
            .is_some_and(|own| own.facts(nsid).is_some() && own.arbiter(nsid).has_registrants())
    }

    /// Says that a store has protection information, before a topology names it. It holds until one
    /// comes that does not.
    pub fn set_protection(&mut self, store: StoreId, protection: Protection) {
        self.served.set_protection(store, protection);
    }

    /// Says how much of a store is allocated, for Identify. It holds until a topology comes that
    /// does not name the store.
    pub fn set_allocated(&mut self, store: StoreId, bytes: u64) {
        self.served.set_allocated(store, bytes);
    }

    /// From now on, a controller of a subsystem with more than `above` namespaces gets no
    /// [`Action::Attach`] for one until [`attach`](Self::attach) asks for it.
    pub fn attach_on_demand(&mut self, above: usize) {
        reload::attach_on_demand(&mut self.served, &mut self.connections, above, &mut self.outbox);
    }

    /// Attaches a namespace at once if the controller's host may see it, and keeps it up to date
    /// until an [`Action::Attach`] takes it away. `nsid` may be anything that a host sent.
    pub fn attach(&mut self, controller: ControllerId, nsid: u32) {
        self.apply_stalls();
        if let Some(nsid) = Nsid::new(nsid) {
            refresh::attach(
                &self.served,
                &mut self.connections,
                controller,
                nsid,
                &mut self.outbox,
            );
        }
    }

    /// Makes a store's namespaces inaccessible as if it were lost, though their attachments still
    /// name it. This holds until it is cleared, or a topology comes that does not name the store.
    pub fn set_stalled(&mut self, store: StoreId, stalled: bool) {
        self.stalls.insert(store, stalled);
    }

    /// Takes a new connection, which must finish Connect and authentication in time. If too many
    /// have yet to, the oldest from the address that has most is disconnected.
    pub fn admit(&mut self, origin: Origin, now: Time) -> Result<QueueId, Refusal> {
        let limits = self.served.limits();
        self.served.port(origin.port).ok_or(Refusal::NoSuchPort)?;
        if origin.agreed.is_some_and(|(qid, _)| qid.0 > limits.max_queues_per_host) {
            return Err(Refusal::InvalidQid);
        }
        self.connections.admit(origin, limits.max_pending_queues as usize, now, &mut self.outbox)
    }

    /// For a queue just admitted whose receives hold only a command. If it becomes an admin queue,
    /// its controller offers no in-capsule data.
    pub fn forbid_in_capsule_data(&mut self, queue: QueueId) {
        self.connections.forbid_in_capsule_data(queue);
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
        self.apply_stalls();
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

    /// Answers [`Action::StoreReservations`], however late, once the write can no longer land after
    /// a later one. Until then the namespace has no other.
    pub fn stored(&mut self, ticket: Ticket, success: bool) {
        self.apply_stalls();
        sequence::stored(
            &mut self.served,
            &mut self.connections,
            ticket,
            success,
            &mut self.outbox,
        );
    }

    /// Answers [`Action::Flush`].
    pub fn flushed(&mut self, ticket: Ticket, success: bool) {
        property::flushed(&self.served, &mut self.connections, ticket, success, &mut self.outbox);
    }

    /// Answers [`Action::QueryHealth`].
    pub fn health(&mut self, ticket: Ticket, health: &Health) {
        admin::smart::answer(&self.served, &mut self.connections, ticket, health, &mut self.outbox);
    }

    /// Expires what is due, and works through one authentication message.
    pub fn tick(&mut self, now: Time) {
        self.now = now;
        while let Some(ticket) = self.outbox.take_overdue(now) {
            if let Some(sequence) = self.reservation_awaiting(ticket) {
                sequence.record_is_overdue();
            }
        }
        let Self { served, connections, outbox, random, .. } = self;
        connections.expire(now, outbox);
        auth::commands::take_next_message(served, connections, random, now, outbox);
    }

    /// When [`tick`](Self::tick) next has work.
    pub fn next_deadline(&self) -> Option<Time> {
        let record = self.outbox.next_deadline(self.now);
        self.connections.next_deadline(self.now).into_iter().chain(record).min()
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.apply_stalls();
        self.outbox.pop()
    }

    pub fn controllers(&self) -> Vec<ControllerView> {
        view::controllers(&self.connections)
    }

    /// Whether Identify lists the namespace for this controller, attached or not.
    pub fn shows(&self, controller: ControllerId, nsid: Nsid) -> bool {
        let controller = self.connections.controllers().get(controller);
        let established = controller.filter(|own| own.is_established());
        established.is_some_and(|own| Sight::new(&self.served, own).shape(nsid).is_some())
    }

    fn apply_stalls(&mut self) {
        if !self.stalls.is_empty() {
            let stalls = std::mem::take(&mut self.stalls);
            reload::set_stalled(&mut self.served, &mut self.connections, stalls, &mut self.outbox);
        }
    }

    fn reservation_awaiting(&mut self, ticket: Ticket) -> Option<Sequence<'_>> {
        self.apply_stalls();
        Sequence::awaiting(&mut self.served, &mut self.connections, ticket, &mut self.outbox)
    }
}
