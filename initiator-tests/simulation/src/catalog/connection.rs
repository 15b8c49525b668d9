//! A host's controller, with an I/O queue on each reactor. `P` is what a command is sent for.

use std::collections::BTreeMap;

use controller::{QueueId, Transport};
use nvme::Command;
use wire::commands::{ENABLE, Hello, configure};
use wire::tcp::Protocol;
use wire::{Answer, Data};

use super::disks::REACTORS;
use super::engine::Engine;
use crate::ring::Socket;
use crate::system::origin;

const MAX_PENDING: usize = 24;

enum Purpose<P> {
    Connect(u16),
    Enable,
    Callers(P),
}

pub struct Connection<P> {
    /// The admin queue, and then those for I/O that have connected.
    queues: Vec<QueueId>,
    cntlid: u16,
    pending: BTreeMap<u16, (QueueId, Purpose<P>)>,
    last_cid: u16,
}

impl<P> Default for Connection<P> {
    fn default() -> Self {
        Self { queues: Vec::new(), cntlid: 0, pending: BTreeMap::new(), last_cid: 0 }
    }
}

impl<P> Connection<P> {
    pub fn connect(&mut self, engine: &Engine) {
        if self.last_cid == 0 {
            self.open(engine, Hello::admin(1));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queues.len() > REACTORS && self.pending.is_empty()
    }

    pub fn pending(&mut self) -> impl Iterator<Item = &mut P> {
        self.pending.values_mut().filter_map(|(_, purpose)| match purpose {
            Purpose::Callers(own) => Some(own),
            _ => None,
        })
    }

    pub fn choose_queue(&self, engine: &Engine) -> Option<QueueId> {
        let queues = self.queues.get(1..).filter(|_| self.pending.len() < MAX_PENDING)?;
        engine.computer.get().rng.choice(queues).copied()
    }

    pub fn send(
        &mut self,
        engine: &Engine,
        queue: QueueId,
        command: Command,
        data: Data,
        purpose: P,
    ) {
        self.submit(engine, queue, command, data, Purpose::Callers(purpose));
    }

    /// Takes an answer, and returns whether there was any.
    pub fn listen(&mut self, engine: &Engine, take: impl FnOnce(P, &Answer)) -> bool {
        let mut network = engine.network.borrow_mut();
        let answer = network.sockets.values_mut().find_map(|socket| socket.host.answer());
        drop(network);
        let Some(answer) = answer else { return false };
        let pending = self.pending.remove(&answer.completion.cid.get());
        let (queue, purpose) = pending.expect("a command completes once");
        engine.computer.get().tally.commands += 1;
        match (purpose, answer.code()) {
            (Purpose::Connect(0), 0) => {
                (self.queues, self.cntlid) = (vec![queue], answer.result() as u16);
                self.submit(engine, queue, configure(ENABLE), Data::None, Purpose::Enable);
            }
            (Purpose::Connect(_), 0) => self.queues.push(queue),
            (Purpose::Enable, 0) => {
                (1..=REACTORS as u16)
                    .for_each(|qid| self.open(engine, Hello::admin(1).io(self.cntlid, qid)));
            }
            (Purpose::Callers(own), _) => take(own, &answer),
            _ => {}
        }
        true
    }

    fn open(&mut self, engine: &Engine, hello: Hello) {
        let (mut control, now) = (engine.control.borrow_mut(), engine.computer.now());
        let Ok(queue) = control.target.admit(origin(Transport::Tcp, &hello), now) else { return };
        let mut socket = Socket::default();
        socket.host = Protocol::new(0);
        engine.network.borrow_mut().sockets.insert(queue, socket);
        control.open_tcp(queue, queue);
        let (connect, data) = hello.connect();
        self.submit(engine, queue, connect, Data::InCapsule(&data), Purpose::Connect(hello.qid));
    }

    fn submit(
        &mut self,
        engine: &Engine,
        queue: QueueId,
        mut command: Command,
        data: Data,
        purpose: Purpose<P>,
    ) {
        if let Some(socket) = engine.network.borrow_mut().sockets.get_mut(&queue) {
            self.last_cid += 1;
            command.cid = self.last_cid.into();
            socket.host.send(command, data);
            self.pending.insert(self.last_cid, (queue, purpose));
        }
    }
}
