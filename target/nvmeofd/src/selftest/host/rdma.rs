//! The host's side of NVMe/RDMA.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use memory::{Confined, Memory, Span};
use nvme::rdma::{Reject, RejectStatus, Request};
use nvme::{Command, Completion, Qid, Sgl, SglKind};
use verbs::{Call, Chain, Peer, Region, WorkCompletion};
use zerocopy::{FromBytes, IntoBytes};

use super::link::{Carriage, Link, PATIENCE, SLOTS, silent, stray};

const COMMAND_BYTES: u32 = size_of::<Command>() as u32;
const RESPONSE_BYTES: u32 = size_of::<Completion>() as u32;
/// Above the command's ID, in the ID of a send. That of a receive is its place.
const SEND: u64 = 1 << 16;
/// How long to wait without sleeping, which would add to the latency that is measured.
const SPIN: Duration = Duration::from_millis(2);

pub struct Rdma {
    call: Call,
    region: Region,
    chain: Chain,
    done: Vec<WorkCompletion>,
    /// A response may overtake the completion of its command's send.
    responses: VecDeque<Completion>,
    sending: [bool; SLOTS as usize],
}

impl Rdma {
    pub fn connect(
        target: SocketAddr,
        qid: Qid,
        entries: u16,
        memory: &Memory,
    ) -> io::Result<Self> {
        let request = Request {
            qid: qid.0.into(),
            hrqsize: entries.into(),
            hsqsize_0based: (entries - 1).into(),
            ..Request::default()
        };
        let sizes = (2 * u32::from(entries), entries.into());
        let call = Call::place(target, sizes, request.as_bytes(), PATIENCE)?;
        call.await_answer(PATIENCE)?.map_err(rejected)?;
        let rdma = Self {
            region: call.device.expose(memory)?,
            call,
            chain: Chain::new(1),
            done: Vec::with_capacity(2 * usize::from(SLOTS)),
            responses: VecDeque::new(),
            sending: [false; SLOTS as usize],
        };
        (0..entries.into()).try_for_each(|place| rdma.post_receive(place))?;
        Ok(rdma)
    }

    fn post_receive(&self, place: u32) -> io::Result<()> {
        let halves = [0, 8].map(|skip| Span { offset: place * RESPONSE_BYTES + skip, length: 8 });
        self.call.pair.post_receives(&self.region, std::iter::once((place.into(), halves)))
    }

    /// Returns whether anything had completed.
    fn reap(&mut self, memory: &Confined) -> io::Result<bool> {
        self.call.pair.completion_queue().poll(&mut self.done);
        for work in &self.done {
            if work.status() != 0 {
                return Err(io::Error::other(format!("the NIC reports: {}", work.status_text())));
            } else if work.id() & SEND != 0 {
                self.sending[usize::from(work.id() as u16)] = false;
            } else if work.length() != RESPONSE_BYTES {
                return Err(io::Error::other(format!("a response has {} bytes", work.length())));
            } else {
                self.responses.push_back(memory.read(work.id() as u32 * RESPONSE_BYTES));
                self.post_receive(work.id() as u32)?;
            }
        }
        Ok(!self.done.is_empty())
    }
}

impl Link for Rdma {
    fn send(
        &mut self,
        memory: &mut Confined,
        mut command: Command,
        data: Span,
        carriage: Carriage,
    ) -> io::Result<()> {
        let mut capsule = Span { offset: data.offset - COMMAND_BYTES, length: COMMAND_BYTES };
        command.sgl = if carriage == Carriage::InCapsule {
            capsule.length += data.length;
            Sgl::unkeyed(SglKind::IN_CAPSULE, 0, data.length)
        } else if data.length == 0 {
            Sgl::keyed(SglKind::KEYED, 0, 0, 0)
        } else {
            let address = memory.memory().pointer(data) as u64;
            Sgl::keyed(SglKind::KEYED, address, data.length, self.region.rkey())
        };
        memory.write(capsule.offset, command.as_bytes());
        self.sending[usize::from(command.cid.get())] = true;
        self.chain.send(SEND | u64::from(command.cid.get()), &self.region, capsule);
        self.chain.signal();
        self.chain.post(&mut self.call.pair)
    }

    fn receive(&mut self, memory: &mut Confined) -> io::Result<Completion> {
        let start = Instant::now();
        loop {
            if let Some(&response) = self.responses.front()
                && !*self.sending.get(usize::from(response.cid.get())).ok_or_else(stray)?
            {
                self.responses.pop_front();
                return Ok(response);
            }
            if self.reap(memory)? {
                continue;
            }
            match start.elapsed() {
                waited if waited < SPIN => std::thread::yield_now(),
                waited if waited > PATIENCE => return Err(silent()),
                _ if self.call.has_ended() => return Err(io::Error::other("the connection ended")),
                waited => std::thread::sleep((waited / 16).min(SPIN)),
            }
        }
    }
}

fn rejected(peer: Peer) -> io::Error {
    io::Error::other(match Reject::read_from_prefix(&peer.private_data) {
        Ok((reject, _)) if reject.sts != 0 => {
            format!("the target refused it with {:?}", RejectStatus(reject.sts.get()))
        }
        _ => "the connection manager refused it".into(),
    })
}
