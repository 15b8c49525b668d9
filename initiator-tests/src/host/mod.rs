//! A host in userspace, which can send what the kernel's never would.

pub mod rdma;
pub mod tcp;

use std::collections::HashMap;

use commands::*;
use nvme::Command;
pub use wire::{Answer, Data, auth, commands};

use crate::Transport;
use crate::target::Endpoint;

/// One connection of either transport.
pub trait Wire {
    fn send(&mut self, command: Command, data: Data);
    /// Sends a capsule as it is, whatever its SGL says.
    fn send_raw(&mut self, capsule: &[u8]);
    /// `None` once the target has ended the connection.
    fn receive(&mut self) -> Option<Answer>;
}

pub struct Queue {
    pub wire: Box<dyn Wire>,
    next_cid: u16,
    early: HashMap<u16, Answer>,
}

impl Queue {
    /// A connection on which nothing has been sent.
    pub fn open(endpoint: Endpoint, hello: &Hello) -> Self {
        let wire: Box<dyn Wire> = match endpoint.transport {
            Transport::Rdma => Box::new(
                rdma::Rdma::connect(endpoint.address, &rdma::request(hello.qid, hello.entries))
                    .unwrap(),
            ),
            Transport::Tcp => Box::new(tcp::Tcp::connect(endpoint.address, 0)),
        };
        Self::over(wire)
    }

    pub fn over(wire: Box<dyn Wire>) -> Self {
        Self { wire, next_cid: 0x7000, early: HashMap::new() }
    }

    pub fn connect(endpoint: Endpoint, hello: &Hello) -> (Self, Answer) {
        let mut queue = Self::open(endpoint, hello);
        let answer = queue.with_data(hello.connect());
        (queue, answer)
    }

    /// Returns the command's ID.
    pub fn submit(&mut self, command: Command, data: Data) -> u16 {
        self.next_cid = self.next_cid.wrapping_add(1);
        self.wire.send(Command { cid: self.next_cid.into(), ..command }, data);
        self.next_cid
    }

    #[track_caller]
    pub fn wait(&mut self, cid: u16) -> Answer {
        self.wait_or_end(cid).expect("the connection stays")
    }

    fn wait_or_end(&mut self, cid: u16) -> Option<Answer> {
        loop {
            if let Some(answer) = self.early.remove(&cid) {
                return Some(answer);
            }
            let answer = self.wire.receive()?;
            self.early.insert(answer.completion.cid.get(), answer);
        }
    }

    /// `None` if the target ends the connection first.
    pub fn attempt(&mut self, command: Command, data: Data) -> Option<Answer> {
        let cid = self.submit(command, data);
        self.wait_or_end(cid)
    }

    #[track_caller]
    pub fn run(&mut self, command: Command, data: Data) -> Answer {
        let cid = self.submit(command, data);
        self.wait(cid)
    }

    /// Runs a command that has no data, and returns its status code.
    #[track_caller]
    pub fn code(&mut self, command: Command) -> u16 {
        self.run(command, Data::None).code()
    }

    #[track_caller]
    pub fn with_data(&mut self, (command, data): (Command, Vec<u8>)) -> Answer {
        self.run(command, Data::Out(&data))
    }

    #[track_caller]
    pub fn fetch(&mut self, command: Command, bytes: usize) -> Vec<u8> {
        self.run(command, Data::In(bytes)).ok().data
    }

    /// Returns whether the target accepted the secret. After a failure the target ends the
    /// connection, perhaps before it has said why.
    pub fn authenticate(&mut self, hello: &Hello, secret: &[u8]) -> bool {
        self.with_data(auth::negotiate()).ok();
        let challenge = self.fetch(auth::receive(), auth::RECEIVE_BYTES);
        self.with_data(auth::reply(&challenge, secret, hello).expect("a challenge comes")).ok();
        self.attempt(auth::receive(), Data::In(auth::RECEIVE_BYTES))
            .is_some_and(|answer| auth::is_success(&answer.data))
    }

    /// Waits until the target ends the connection.
    pub fn await_end(&mut self) {
        while self.wire.receive().is_some() {}
    }
}

/// An enabled controller with one I/O queue.
pub struct Host {
    pub admin: Queue,
    pub io: Queue,
    pub cntlid: u16,
    /// That of the namespace in use.
    pub block_size: usize,
}

impl Host {
    #[track_caller]
    pub fn new(endpoint: Endpoint, host: u8) -> Self {
        Self::with(endpoint, &Hello::admin(host))
    }

    /// If it is asked to, it authenticates with [`auth::KEY`].
    #[track_caller]
    pub fn with(endpoint: Endpoint, hello: &Hello) -> Self {
        let connect = |hello: &Hello| {
            let (mut queue, answer) = Queue::connect(endpoint, hello);
            let result = answer.ok().result();
            assert!(!auth::is_required(result) || queue.authenticate(hello, &auth::SECRET));
            (queue, result as u16)
        };
        let (mut admin, cntlid) = connect(hello);
        assert_eq!(admin.code(configure(ENABLE)), 0);
        let (io, _) = connect(&hello.io(cntlid, 1));
        Self { admin, io, cntlid, block_size: 4096 }
    }

    fn count(&self, bytes: usize) -> u32 {
        (bytes / self.block_size) as u32
    }

    /// Returns the status code.
    #[track_caller]
    pub fn write(&mut self, nsid: u32, slba: u64, data: &[u8]) -> u16 {
        let payload = if data.len() <= 4096 { Data::InCapsule(data) } else { Data::Out(data) };
        self.io.run(blocks(WRITE, nsid, slba, self.count(data.len())), payload).code()
    }

    #[track_caller]
    pub fn try_read(&mut self, nsid: u32, slba: u64, bytes: usize) -> Answer {
        self.io.run(blocks(READ, nsid, slba, self.count(bytes)), Data::In(bytes))
    }

    #[track_caller]
    pub fn read(&mut self, nsid: u32, slba: u64, bytes: usize) -> Vec<u8> {
        self.try_read(nsid, slba, bytes).ok().data
    }

    #[track_caller]
    pub fn flush(&mut self, nsid: u32) -> u16 {
        self.io.code(command(FLUSH, nsid, &[]))
    }

    /// Returns the status code.
    #[track_caller]
    pub fn reserve(&mut self, opcode: u8, dword10: u32, keys: &[u64]) -> u16 {
        self.io.with_data(reservation(opcode, dword10, keys)).code()
    }

    /// The codes of both halves.
    pub fn compare_and_write(&mut self, slba: u64, old: Data, new: Data) -> (u16, u16) {
        let first = self.io.submit(fused(blocks(COMPARE, 1, slba, 1), nvme::Fuse::FIRST), old);
        let second = self.io.submit(fused(blocks(WRITE, 1, slba, 1), nvme::Fuse::SECOND), new);
        (self.io.wait(first).code(), self.io.wait(second).code())
    }
}
