//! One queue, as its host's thread uses it.

use std::net::Ipv4Addr;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use nvme::{Command, Completion, rdma};

use super::exchange::{News, Presence, Request};
use crate::nic::manager::{Connection, Listener};
use crate::nic::pairs::PairKey;

/// Generous, since the machine may be busy. No run passes by waiting it out.
pub const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_HOST: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);

pub struct Queue {
    host: u32,
    qid: u16,
    connection: &'static Connection,
    news: Receiver<News>,
}

/// The same for a queue each time that it connects.
pub fn owner(host: u32, qid: u16) -> u32 {
    host << 16 | u32::from(qid)
}

impl Queue {
    pub fn open(listener: Listener, host: u32, qid: u16, entries: u16, cntlid: u16) -> Self {
        let request = rdma::Request {
            qid: qid.into(),
            hrqsize: entries.into(),
            hsqsize_0based: (entries - 1).into(),
            cntlid: cntlid.into(),
            ..Default::default()
        };
        let (from, (sender, news)) = (Ipv4Addr::from(FIRST_HOST.to_bits() + host), channel());
        let connection = Connection::request(listener, from, request, owner(host, qid), sender);
        let queue = Self { host, qid, connection, news };
        assert!(matches!(queue.hear(), News::Accepted));
        queue
    }

    pub fn pair(&self) -> PairKey {
        self.connection.pair().expect("it was accepted")
    }

    pub fn submit(&self, request: Request) {
        self.pair().with(|pair, wire| {
            if let Some(cid) = pair.exchange.submit(request) {
                pair.send_command(cid, wire);
            }
        });
    }

    /// The next answer, which must be a success. `None` once the host has left.
    pub fn answer(&self) -> Option<(Request, Completion)> {
        let News::Answer(request, completion) = self.hear() else { return None };
        let (opcode, status) = (request.command.opcode, completion.status());
        require!(
            status.is_success(),
            "{self}: opcode {opcode:#x} failed with status {:#x}",
            status.code()
        );
        Some((request, completion))
    }

    /// Returns the result and the data.
    pub fn run(&self, command: Command, data: Vec<u8>, in_capsule: bool) -> (u64, Vec<u8>) {
        self.submit(Request { command, data, in_capsule, tag: 0 });
        let (request, completion) = self.answer().expect("the host stays");
        (completion.result.get(), request.data)
    }

    pub fn leave_after(&self, work: u32, how: Presence) {
        self.pair().with(|pair, _| pair.exchange.leave_after(work, how));
    }

    pub fn disconnect(&self) {
        self.connection.disconnect();
    }

    fn hear(&self) -> News {
        match self.news.recv_timeout(PATIENCE) {
            Ok(News::Lost(why)) => fail!("{self}: {why}"),
            Ok(news) => news,
            Err(_) => fail!("{self}: the target does not answer"),
        }
    }
}

impl std::fmt::Display for Queue {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(to, "host {}, queue {}", self.host, self.qid)
    }
}
