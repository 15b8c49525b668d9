//! The root state machine: queues come and go, and each command finds its handler.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use nvme::fabrics::Fctype;
use nvme::log::{ErrorEntry, GetLogPage};
use nvme::{Command, Fuse, Nqn, Nsid, Qid, Status};
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::SeedableRng;

use crate::limits::{CONNECT_DEADLINE, DISCOVERY_DEADLINE, ERROR_LOG_ENTRIES};
use crate::state::{Controller, Queue, Served};
use crate::*;

/// Every subsystem and controller of one process.
pub struct Target {
    pub(crate) ports: BTreeMap<PortId, Port>,
    /// The ports that do not listen yet.
    pub(crate) waiting_ports: BTreeSet<PortId>,
    pub(crate) subsystems: BTreeMap<Nqn, Served>,
    /// By UUID, for namespaces that no topology has named since.
    pub(crate) last_geometries: BTreeMap<[u8; 16], Geometry>,
    pub(crate) allocated_bytes: BTreeMap<StoreId, u64>,
    pub(crate) referrals: Vec<Referral>,
    pub(crate) limits: Limits,
    pub(crate) generation: u64,
    pub(crate) queues: BTreeMap<QueueId, Queue>,
    /// The queues that have a deadline.
    pub(crate) pending: BTreeSet<QueueId>,
    pub(crate) controllers: BTreeMap<ControllerId, Controller>,
    pub(crate) awaited: BTreeMap<Ticket, Awaited>,
    /// Authentication messages, which are slow to work through and so take one tick each.
    pub(crate) messages: VecDeque<(Tag, Vec<u8>)>,
    pub(crate) actions: VecDeque<Action>,
    pub(crate) random: ChaCha20Rng,
    pub(crate) now: Time,
    last_id: u64,
}

/// What goes on when a ticket comes back.
pub(crate) enum Awaited {
    Shutdown(ControllerId),
    Smart(Tag, ControllerId, GetLogPage),
    Reservation(Nqn, Nsid),
}

/// A command with what came with it.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub tag: Tag,
    pub command: &'a Command,
    pub length: u32,
    pub data: &'a [u8],
}

impl Request<'_> {
    pub fn expect_length(&self, bytes: usize) -> Result<(), Status> {
        if self.length as usize == bytes { Ok(()) } else { Err(Status::DATA_SGL_LENGTH_INVALID) }
    }
}

/// A handler's answer.
pub(crate) enum Reply {
    Result(u64),
    Data(Vec<u8>),
    /// The handler has completed the command itself, or will.
    Apart,
}

impl Reply {
    pub const DONE: Self = Self::Result(0);

    pub fn dword(value: impl Into<u32>) -> Self {
        Self::Result(value.into().into())
    }
}

impl Target {
    /// `seed` must be secret and random: authentication draws its challenges from it.
    pub fn new(seed: [u8; 32]) -> Self {
        Self {
            ports: BTreeMap::new(),
            waiting_ports: BTreeSet::new(),
            subsystems: BTreeMap::new(),
            last_geometries: BTreeMap::new(),
            allocated_bytes: BTreeMap::new(),
            referrals: Vec::new(),
            limits: Limits::default(),
            generation: 0,
            queues: BTreeMap::new(),
            pending: BTreeSet::new(),
            controllers: BTreeMap::new(),
            awaited: BTreeMap::new(),
            messages: VecDeque::new(),
            actions: VecDeque::new(),
            random: ChaCha20Rng::from_seed(seed),
            now: Time::ZERO,
            last_id: 0,
        }
    }

    /// Takes a new connection, which must finish Connect and authentication in time.
    pub fn admit(&mut self, origin: Origin, now: Time) -> Result<QueueId, Refusal> {
        if !self.ports.contains_key(&origin.port) {
            return Err(Refusal::NoSuchPort);
        }
        if origin.agreed.is_some_and(|(qid, _)| qid.0 > self.limits.max_queues_per_host) {
            return Err(Refusal::InvalidQid);
        }
        // One address may take only half the places, so it cannot lock the others out.
        let places = || self.pending.iter().map(|id| &self.queues[id]).filter(|q| !q.established);
        let own = places().filter(|queue| queue.origin.peer.ip() == origin.peer.ip());
        let limit = self.limits.max_pending_queues as usize;
        if places().count() >= limit || own.count() * 2 >= limit {
            return Err(Refusal::TooManyPendingQueues);
        }
        let id = QueueId(self.next_id());
        self.queues.insert(id, Queue::new(origin, now + CONNECT_DEADLINE));
        self.pending.insert(id);
        Ok(id)
    }

    /// Takes any command but a block command on a served I/O queue. `length` is the size of the
    /// transfer that its SGL describes, and `data` is what the host sent, if it sent any.
    pub fn command(&mut self, tag: Tag, command: &Command, length: u32, data: &[u8], now: Time) {
        self.now = now;
        if self.queues.contains_key(&tag.queue) {
            let reply = self.dispatch(Request { tag, command, length, data });
            if let Err(status) = reply {
                self.command_failed(tag.queue, command, status);
            }
            self.reply(tag, reply);
        }
    }

    fn dispatch(&mut self, request: Request) -> Result<Reply, Status> {
        let (command, queue) = (request.command, &self.queues[&request.tag.queue]);
        let fctype = (command.opcode == Command::FABRICS).then(|| Fctype(command.fctype()));
        if command.flags.fuse() != Fuse::NORMAL && queue.is_ready() {
            return Err(Status::INVALID_FIELD);
        }
        let Some((id, qid)) = queue.owner else {
            return match fctype {
                Some(Fctype::CONNECT) => self.connect(request),
                _ => Err(Status::COMMAND_SEQUENCE_ERROR),
            };
        };
        match fctype {
            Some(Fctype::CONNECT) => Err(Status::COMMAND_SEQUENCE_ERROR),
            Some(Fctype::AUTHENTICATION_SEND) => self.authentication_send(id, request),
            Some(Fctype::AUTHENTICATION_RECEIVE) => self.authentication_receive(id, request),
            _ if !queue.is_ready() => Err(Status::AUTHENTICATION_REQUIRED),
            Some(Fctype::PROPERTY_GET) if qid == Qid::ADMIN => self.property_get(id, request),
            Some(Fctype::PROPERTY_SET) if qid == Qid::ADMIN => self.property_set(id, request),
            Some(_) => Err(Status::INVALID_OPCODE),
            None if !self.controllers[&id].csts.rdy() => Err(Status::COMMAND_SEQUENCE_ERROR),
            None if qid == Qid::ADMIN => self.admin(id, request),
            // Sent before the host could know that the queue was connected.
            None if io::is_block_command(command) => Err(Status::COMMAND_SEQUENCE_ERROR),
            None => self.reservation(id, request),
        }
    }

    pub(crate) fn reply(&mut self, tag: Tag, reply: Result<Reply, Status>) {
        match reply {
            Ok(Reply::Apart) => {}
            Ok(Reply::Result(result)) => self.complete(tag, Status::SUCCESS, result, Vec::new()),
            Ok(Reply::Data(data)) => self.complete(tag, Status::SUCCESS, 0, data),
            Err(status) => self.complete(tag, status, 0, Vec::new()),
        }
    }

    pub(crate) fn complete(&mut self, tag: Tag, status: Status, result: u64, data: Vec<u8>) {
        if self.queues.contains_key(&tag.queue) {
            self.actions.push_back(Action::Complete { tag, status, result, data });
        }
    }

    /// Notes a command that a reactor failed, for the error log.
    pub fn command_failed(&mut self, queue: QueueId, command: &Command, status: Status) {
        let Some((id, qid)) = self.queues.get(&queue).and_then(|queue| queue.owner) else { return };
        let controller = self.controller(id);
        let on_blocks = qid != Qid::ADMIN && io::is_block_command(command);
        controller.error_count += 1;
        controller.errors.truncate(ERROR_LOG_ENTRIES - 1);
        controller.errors.push_front(ErrorEntry {
            error_count: controller.error_count.into(),
            sqid: qid.0.into(),
            cid: command.cid,
            status: (status.field() << 1).into(),
            parameter_location: u16::MAX.into(),
            lba: if on_blocks { command.slba() } else { 0 }.into(),
            nsid: if command.opcode == Command::FABRICS { 0.into() } else { command.nsid },
            ..ErrorEntry::default()
        });
    }

    /// Starts the keep-alive period again.
    pub(crate) fn keep_alive(&mut self, id: ControllerId) {
        let now = self.now;
        let controller = self.controller(id);
        let period = match controller.kato_ms {
            0 => controller.is_discovery().then_some(DISCOVERY_DEADLINE),
            ms => Some(Time::from_millis(ms.into())),
        };
        let deadline = period.map(|period| now + period);
        controller.expires = deadline;
        self.actions.push_back(Action::KeepAlive { controller: id, deadline });
    }

    /// Expires what is due, and works through one authentication message.
    pub fn tick(&mut self, now: Time) {
        self.now = now;
        let due = |deadline: Option<Time>| deadline.is_some_and(|deadline| deadline <= now);
        let late: Vec<_> =
            self.pending.iter().copied().filter(|id| due(self.queues[id].deadline)).collect();
        for id in late {
            let reason = match self.queues.get(&id).is_some_and(|q| q.exchange.has_failed()) {
                true => "authentication failed",
                false => "the host did not finish Connect and authentication in time",
            };
            self.close(id, reason);
        }
        let silent: Vec<_> =
            self.controllers.iter().filter(|(_, c)| due(c.expires)).map(|(&id, _)| id).collect();
        for id in silent {
            self.remove_controller(id, "no Keep Alive came in time");
        }
        if let Some((tag, message)) = self.messages.pop_front() {
            self.authentication_message(tag, &message);
        }
    }

    /// When [`tick`](Self::tick) next has work.
    pub fn next_deadline(&self) -> Option<Time> {
        let queues = self.pending.iter().filter_map(|id| self.queues[id].deadline);
        let controllers = self.controllers.values().filter_map(|controller| controller.expires);
        queues.chain(controllers).chain(self.messages.front().map(|_| self.now)).min()
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub(crate) fn controller(&mut self, id: ControllerId) -> &mut Controller {
        self.controllers.get_mut(&id).expect("a queue's controller outlives it")
    }

    pub(crate) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(crate) fn ticket(&mut self, awaited: Awaited) -> Ticket {
        let ticket = Ticket(self.next_id());
        self.awaited.insert(ticket, awaited);
        ticket
    }
}
