//! A host with an I/O queue on each reactor. It tells the oracles what it hears.

use std::collections::BTreeMap;

use controller::{QueueId, Transport};
use nvme::Command;
use uuid::Uuid;
use wire::commands::{
    ENABLE, FLUSH, Hello, READ, REGISTER, WRITE, blocks, command, configure, fua, reservation,
};
use wire::tcp::Protocol;
use wire::{Answer, Data};

use super::data_oracle::{Request, Sent};
use super::disks::REACTORS;
use super::process::Process;
use crate::disk::{BLOCK, decode, encode};
use crate::ring::Socket;
use crate::system::origin;

const MAX_PENDING: usize = 24;
/// In a registration: keep it through a power cut.
const PERSIST: u32 = 0b11 << 30;
const RESERVATION_REPORT: u8 = 0x0e;
/// In a report: with host IDs of 128 bits.
const EXTENDED: u32 = 1;
const REPORT_BYTES: usize = 64;

enum Purpose {
    Connect(u16),
    Enable,
    Register(u32, Uuid),
    Report,
    /// Nothing is promised where the namespace is not served.
    Io(u32, Request, Option<Sent>),
}

#[derive(Default)]
pub struct Host {
    /// The admin queue, and then those for I/O that have connected.
    queues: Vec<QueueId>,
    cntlid: u16,
    pending: BTreeMap<u16, (QueueId, Purpose)>,
    last_cid: u16,
    /// The status of the last Flush of each namespace.
    pub flushes: BTreeMap<u32, u16>,
    /// In the last Reservation Report that succeeded.
    pub registrants: Option<u16>,
}

impl Host {
    pub fn connect(&mut self, process: &Process) {
        if self.last_cid == 0 {
            self.open(process, Hello::admin(1));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queues.len() > REACTORS && self.pending.is_empty()
    }

    fn open(&mut self, process: &Process, hello: Hello) {
        let (mut control, now) = (process.control.borrow_mut(), process.setup.computer.now());
        let Ok(queue) = control.target.admit(origin(Transport::Tcp, &hello), now) else { return };
        let mut socket = Socket::default();
        socket.host = Protocol::new(0);
        process.network.borrow_mut().sockets.insert(queue, socket);
        control.open_tcp(queue, queue);
        let (connect, data) = hello.connect();
        self.send(process, queue, connect, Data::InCapsule(&data), Purpose::Connect(hello.qid));
    }

    fn send(
        &mut self,
        process: &Process,
        queue: QueueId,
        mut command: Command,
        data: Data,
        purpose: Purpose,
    ) {
        if let Some(socket) = process.network.borrow_mut().sockets.get_mut(&queue) {
            self.last_cid += 1;
            command.cid = self.last_cid.into();
            socket.host.send(command, data);
            self.pending.insert(self.last_cid, (queue, purpose));
        }
    }

    fn choose_queue(&self, process: &Process) -> Option<QueueId> {
        let queues = self.queues.get(1..).filter(|_| self.pending.len() < MAX_PENDING)?;
        process.setup.computer.get().rng.choice(queues).copied()
    }

    pub fn register(&mut self, process: &Process, nsid: u32) {
        let Some(queue) = self.choose_queue(process) else { return };
        let (command, keys) = reservation(REGISTER, PERSIST, &[0, 1]);
        let purpose = Purpose::Register(nsid, process.setup.namespaces.borrow_mut().get(nsid).uuid);
        self.send(
            process,
            queue,
            Command { nsid: nsid.into(), ..command },
            Data::InCapsule(&keys),
            purpose,
        );
    }

    pub fn report(&mut self, process: &Process, nsid: u32) {
        let Some(queue) = self.choose_queue(process) else { return };
        let report = command(RESERVATION_REPORT, nsid, &[REPORT_BYTES as u32 / 4 - 1, EXTENDED]);
        self.send(process, queue, report, Data::In(REPORT_BYTES), Purpose::Report);
    }

    pub fn request(&mut self, process: &Process, nsid: u32, request: Request) {
        let written = |request: Request| match request {
            Request::Write { block, .. } => Some(block),
            _ => None,
        };
        // Two writes of one block could land in either order.
        let clashes = |(_, purpose): &(_, Purpose)| {
            matches!(*purpose, Purpose::Io(own, other, _)
                if own == nsid && written(other).is_some() && written(other) == written(request))
        };
        let queue = self.choose_queue(process).filter(|_| !self.pending.values().any(clashes));
        let (Some(queue), setup) = (queue, &process.setup) else { return };
        let sent = setup
            .serving(nsid)
            .map(|store| setup.data.borrow_mut().send(&setup.computer.get(), nsid, store));
        let bytes;
        let (command, data) = match request {
            Request::Read { block } => (blocks(READ, nsid, block as u64, 1), Data::In(BLOCK)),
            Request::Write { block, value, fua: durable } => {
                let write = blocks(WRITE, nsid, block as u64, 1);
                bytes = encode([value].into_iter());
                (if durable { fua(write) } else { write }, Data::InCapsule(&bytes))
            }
            Request::Flush => (command(FLUSH, nsid, &[]), Data::None),
        };
        self.send(process, queue, command, data, Purpose::Io(nsid, request, sent));
        self.mark_those_beside_fua(nsid);
    }

    fn mark_those_beside_fua(&mut self, nsid: u32) {
        let any = self.pending.values().any(|(_, purpose)| {
            matches!(*purpose, Purpose::Io(own, Request::Write { fua: true, .. }, _) if own == nsid)
        });
        for (_, purpose) in self.pending.values_mut() {
            if let Purpose::Io(own, _, Some(sent)) = purpose {
                sent.beside_fua |= any && *own == nsid;
            }
        }
    }

    /// Takes an answer, and returns whether there was any.
    pub fn listen(&mut self, process: &Process) -> bool {
        let mut network = process.network.borrow_mut();
        let answer = network.sockets.values_mut().find_map(|socket| socket.host.answer());
        drop(network);
        let Some(answer) = answer else { return false };
        let pending = self.pending.remove(&answer.completion.cid.get());
        let (queue, purpose) = pending.expect("a command completes once");
        self.take(process, queue, purpose, &answer);
        true
    }

    fn take(&mut self, process: &Process, queue: QueueId, purpose: Purpose, answer: &Answer) {
        let setup = &process.setup;
        setup.computer.get().tally.commands += 1;
        match (purpose, answer.code()) {
            (Purpose::Connect(0), 0) => {
                (self.queues, self.cntlid) = (vec![queue], answer.result() as u16);
                self.send(process, queue, configure(ENABLE), Data::None, Purpose::Enable);
            }
            (Purpose::Connect(_), 0) => self.queues.push(queue),
            (Purpose::Enable, 0) => {
                (1..=REACTORS as u16)
                    .for_each(|qid| self.open(process, Hello::admin(1).io(self.cntlid, qid)));
            }
            (Purpose::Register(nsid, uuid), 0) => {
                let mut namespaces = setup.namespaces.borrow_mut();
                let expected = namespaces.get(nsid);
                expected.registered |= expected.uuid == uuid;
            }
            (Purpose::Report, 0) => {
                self.registrants = Some(u16::from_le_bytes([answer.data[5], answer.data[6]]))
            }
            (Purpose::Io(nsid, request, Some(sent)), code)
                if setup.serving(nsid) == Some(sent.store) =>
            {
                if request == Request::Flush {
                    self.flushes.insert(nsid, code);
                }
                let value = || match request {
                    Request::Read { .. } => decode(&answer.data).sum(),
                    _ => 0,
                };
                let outcome = if code == 0 { Ok(value()) } else { Err(code) };
                trace!("  namespace {nsid}: {request:?} gives {outcome:?}");
                setup.heed_confirmations();
                setup.data.borrow_mut().answer(&mut setup.computer.get(), &sent, request, outcome);
            }
            _ => {}
        }
    }
}
