//! One [`Target`], with the test in the place of reactors, disks and the clock.

use std::collections::BTreeMap;

use controller::*;
use nvme::{Command, Nqn, Nsid, Status};
use wire::auth;
use wire::commands::*;

pub const GEOMETRY: Geometry = Geometry {
    blocks: 1000,
    block_shift: 12,
    physical_bytes: 0,
    optimal_io_bytes: 0,
    discard_bytes: 4096,
    deallocated_reads_zero: true,
    write_cache: true,
    zoned: None,
};

/// A namespace on the store of the same number.
pub fn namespace(id: u32) -> Namespace {
    let name = (u128::MAX / 255).wrapping_mul(id.into()).to_le_bytes();
    Namespace {
        id: Nsid::new(id).unwrap(),
        uuid: name,
        nguid: name,
        eui64: [0; 8],
        ana_group: 1,
        read_only: false,
        shared: false,
        volume: Some(Store { id: StoreId(id.into()), geometry: GEOMETRY }),
        stored_reservations: None,
    }
}

/// A Connect from one of more hosts than a [`Hello`] can name.
pub fn connect_as(host: u32, hello: &Hello) -> (Command, Vec<u8>) {
    let (command, mut data) = hello.connect();
    data[..4].copy_from_slice(&host.to_le_bytes());
    data[512..768].copy_from_slice(&crowd_nqn(host).to_field());
    (command, data)
}

pub fn crowd_nqn(host: u32) -> Nqn {
    format!("nqn.2026-12.org.example:crowd{host}").parse().unwrap()
}

/// Namespaces 1 and 2, on volumes of the same numbers, for any host through ports 1 and 2.
pub fn topology() -> Topology {
    let port = |id| Port {
        id: PortId(id),
        transport: Transport::Tcp,
        address: ([192, 0, 2, id as u8], 4420).into(),
        ana: BTreeMap::new(),
    };
    let subsystem = Subsystem {
        nqn: wire::NQN.parse().unwrap(),
        serial: "BENCH".into(),
        model: "bench".into(),
        ports: vec![PortId(1), PortId(2)],
        hosts: None,
        cntlids: 1..=99,
        namespaces: vec![namespace(1), namespace(2)],
    };
    Topology { ports: vec![port(1), port(2)], subsystems: vec![subsystem], ..Topology::default() }
}

pub struct Answer {
    pub status: Status,
    pub result: u64,
    pub data: Vec<u8>,
}

pub struct Bench {
    pub target: Target,
    pub topology: Topology,
    pub now: Time,
    /// What the target has asked for, but for completions.
    pub actions: Vec<Action>,
    answers: Vec<(Tag, Answer)>,
    last_slot: u32,
}

impl Bench {
    /// It serves nothing until the first [`change`](Self::change).
    pub fn idle() -> Self {
        let (target, topology) = (Target::new([0; 32]), topology());
        let (actions, answers, last_slot) = Default::default();
        Self { target, topology, now: Time::ZERO, actions, answers, last_slot }
    }

    pub fn new() -> Self {
        let mut bench = Self::idle();
        bench.change(|_| {});
        bench
    }

    /// It serves namespaces 1 to `count`, and attaches them on demand if they are over `above`.
    pub fn on_demand(above: usize, count: u32) -> Self {
        let mut bench = Self::idle();
        bench.target.attach_on_demand(above);
        bench.change(|subsystem| subsystem.namespaces = (1..=count).map(namespace).collect());
        bench
    }

    pub fn wait(&mut self, time: Time) {
        self.turn();
        self.now += time;
        self.turn();
    }

    /// Takes every Attach so far.
    pub fn attaches(&mut self) -> Vec<(ControllerId, u32, Option<Attachment>)> {
        self.turn();
        let mut all = Vec::new();
        self.actions.retain(|action| {
            let Action::Attach { controller, changes } = action else { return true };
            all.extend(changes.iter().map(|&(nsid, own)| (*controller, nsid.get(), own)));
            false
        });
        all
    }

    pub fn health_query(&mut self) -> Option<(Ticket, Vec<StoreId>)> {
        self.take(|action| match action {
            Action::QueryHealth { ticket, volumes } => Some((*ticket, volumes.clone())),
            _ => None,
        })
    }

    pub fn change(&mut self, edit: impl FnOnce(&mut Subsystem)) {
        edit(&mut self.topology.subsystems[0]);
        self.target.apply(self.topology.clone(), self.now);
        self.turn();
    }

    pub fn turn(&mut self) {
        self.target.tick(self.now);
        while let Some(action) = self.target.next_action() {
            match action {
                Action::Complete { tag, status, result, data } => {
                    self.answers.push((tag, Answer { status, result, data }))
                }
                other => self.actions.push(other),
            }
        }
    }

    /// Takes the earliest action that `pick` chooses.
    pub fn take<T>(&mut self, pick: impl Fn(&Action) -> Option<T>) -> Option<T> {
        self.turn();
        let index = self.actions.iter().position(|action| pick(action).is_some())?;
        pick(&self.actions.remove(index))
    }

    pub fn is_closed(&self, id: QueueId) -> bool {
        self.actions.iter().any(|a| matches!(a, Action::Disconnect { queue } if *queue == id))
    }

    /// What reactors were last told of a namespace, for the first controller.
    pub fn attachment(&self, nsid: u32) -> Option<Attachment> {
        let first = self.target.controllers()[0].id;
        let changes = self.actions.iter().flat_map(|action| match action {
            Action::Attach { controller, changes } if *controller == first => &changes[..],
            _ => &[],
        });
        changes.rev().find(|(own, _)| own.get() == nsid)?.1
    }

    pub fn submit(&mut self, queue: QueueId, command: Command, length: usize, data: &[u8]) -> Tag {
        self.last_slot += 1;
        let tag = Tag { queue, slot: self.last_slot };
        self.target.command(tag, &command, length as u32, data, self.now);
        self.turn();
        tag
    }

    pub fn answer(&mut self, tag: Tag) -> Option<Answer> {
        self.turn();
        let index = self.answers.iter().position(|(own, _)| *own == tag)?;
        Some(self.answers.remove(index).1)
    }

    pub fn start(&mut self, queue: QueueId, (command, data): (Command, Vec<u8>)) -> Tag {
        self.submit(queue, command, data.len(), &data)
    }

    #[track_caller]
    pub fn send(&mut self, queue: QueueId, command: (Command, Vec<u8>)) -> Answer {
        let tag = self.start(queue, command);
        self.answer(tag).expect("it is answered at once")
    }

    #[track_caller]
    pub fn run(&mut self, queue: QueueId, command: Command) -> Answer {
        self.send(queue, (command, Vec::new()))
    }

    /// A command that must succeed, and reads 4 KiB.
    #[track_caller]
    pub fn page(&mut self, queue: QueueId, command: Command) -> Vec<u8> {
        let tag = self.submit(queue, command, 4096, &[]);
        let mut answer = self.answer(tag).expect("it is answered at once");
        assert_eq!(answer.status, Status::SUCCESS);
        answer.data.resize(4096, 0);
        answer.data
    }

    /// The events that wait. It clears them, and so lets them come again.
    pub fn events(&mut self, admin: QueueId) -> Vec<u64> {
        let mut events = Vec::new();
        loop {
            let tag = self.submit(admin, command(EVENT_REQUEST, 0, &[]), 0, &[]);
            let Some(answer) = self.answer(tag) else { break };
            events.push(answer.result);
        }
        self.run(admin, command(0x08, 0, &[0]));
        for event in &events {
            self.page(admin, log((event >> 16) as u32, 0, 0, 4096));
        }
        events
    }

    pub fn admit(&mut self, address: u8) -> Result<QueueId, Refusal> {
        let (local, peer) = (([192, 0, 2, 1], 4420).into(), ([198, 51, 100, address], 1).into());
        let origin =
            Origin { port: PortId(1), transport: Transport::Tcp, local, peer, agreed: None };
        self.target.admit(origin, self.now)
    }

    pub fn authenticate(&mut self, queue: QueueId, host: u8, secret: &[u8]) -> bool {
        self.send(queue, auth::negotiate());
        let challenge = self.page(queue, auth::receive());
        self.send(queue, auth::reply(&challenge, secret, &Hello::admin(host)).unwrap());
        auth::is_success(&self.page(queue, auth::receive()))
    }

    /// Returns the queue and its controller's ID. An admin queue is enabled, with every event.
    pub fn connect(&mut self, hello: &Hello) -> (QueueId, u16) {
        let queue = self.admit(hello.host).unwrap();
        let Answer { status, result, .. } = self.send(queue, hello.connect());
        assert_eq!(status, Status::SUCCESS);
        assert!(!auth::is_required(result) || self.authenticate(queue, hello.host, &auth::SECRET));
        if hello.qid == 0 {
            self.run(queue, configure(ENABLE));
            self.run(queue, set_feature(0x0b, 0, u32::MAX));
        }
        (queue, result as u16)
    }

    /// Returns its admin queue and an I/O queue.
    pub fn host(&mut self, number: u8) -> (QueueId, QueueId) {
        let (admin, cntlid) = self.connect(&Hello::admin(number));
        (admin, self.connect(&Hello::admin(number).io(cntlid, 1)).0)
    }

    pub fn barrier(&mut self) -> Option<(Ticket, VolumeId)> {
        self.take(|action| match action {
            Action::RaiseBarrier { ticket, volume } => Some((*ticket, *volume)),
            _ => None,
        })
    }

    pub fn flush(&mut self) -> Option<(Ticket, Vec<VolumeId>)> {
        self.take(|action| match action {
            Action::Flush { ticket, volumes } => Some((*ticket, volumes.clone())),
            _ => None,
        })
    }
}

pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}
