//! The TCP transport.

mod loans;
mod pdu;
mod receive;
mod send;

use controller::limits::MAX_IO_QUEUE_ENTRIES;
use controller::{HOST_CLOSED, QueueId};

use super::Links;
use crate::limits::{MAX_LOANS, TCP_STALL_NS};
use crate::message::Report;
use crate::pool::Staging;
use crate::reactor::{Core, List, NONE};
use crate::ring::MAX_SEND_PARTS;
use crate::{Place, Platform, Ring};

/// A connection's staging memory: what has come in, then the headers that are going out.
const RECEIVE_BYTES: u32 = 64 << 10;
const SEND_BYTES: u32 = 8 << 10;
/// Commands of one queue whose data we have asked for.
const MAX_SOLICITED: usize = 32;
/// Answers that one send carries.
const MAX_ANSWERS: u32 = 128;

pub struct Tcp {
    links: Links<Link>,
    check_at_ns: u64,
}

impl Default for Tcp {
    fn default() -> Self {
        Self { links: Links::default(), check_at_ns: u64::MAX }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Socket {
    Open,
    /// Its operations have yet to end.
    Shut,
    /// Its loans have yet to return.
    Closed,
}

struct Link {
    q: u32,
    staging: Staging,
    terms: Option<pdu::Terms>,
    /// ICResp has yet to be sent.
    greet: bool,
    /// The bytes of staging that have come in and are not yet used.
    start: u32,
    end: u32,
    /// The H2CData that is coming in.
    incoming: Option<receive::Incoming>,
    receiving: bool,
    /// Requests by transfer tag.
    solicited: [u32; MAX_SOLICITED],
    solicited_count: usize,
    /// What is being sent, and the requests whose buffers that needs.
    parts: Vec<Place>,
    answered: List,
    loans: loans::Loans,
    fatal: Option<pdu::Fatal>,
    socket: Socket,
    send_deadline_ns: u64,
    data_deadline_ns: u64,
}

impl Tcp {
    pub fn open<P: Platform>(
        &mut self,
        core: &mut Core<P>,
        id: QueueId,
        socket: <P::Ring as Ring>::Socket,
    ) {
        let opened = Staging::new(RECEIVE_BYTES + SEND_BYTES).and_then(|staging| {
            Ok((
                staging,
                core.open_queue(id, MAX_IO_QUEUE_ENTRIES, MAX_ANSWERS + MAX_LOANS as u32)?,
            ))
        });
        let (staging, q) = match opened {
            Ok(opened) => opened,
            Err(error) => {
                return core
                    .report(Report::Lost(id, format!("no memory for the queue: {error}").into()));
            }
        };
        core.queues[q].tcp = true;
        core.ring.open_socket(q, socket, staging.memory());
        let mut link = Link {
            q,
            staging,
            terms: None,
            greet: false,
            start: 0,
            end: 0,
            incoming: None,
            receiving: false,
            solicited: [NONE; MAX_SOLICITED],
            solicited_count: 0,
            parts: Vec::with_capacity(MAX_SEND_PARTS),
            answered: List::default(),
            loans: Default::default(),
            fatal: None,
            socket: Socket::Open,
            send_deadline_ns: u64::MAX,
            data_deadline_ns: u64::MAX,
        };
        link.receive_more(core);
        self.links.insert(q, link);
    }

    pub fn received<P: Platform>(&mut self, core: &mut Core<P>, q: u32, result: i32) {
        let Some(link) = self.links.get(q) else { return };
        link.receiving = false;
        match result {
            _ if core.queues[q].closed => core.mark_dirty(q),
            1.. => link.take_in(core, result as u32),
            _ => core.lose(q, broken(result)),
        }
    }

    pub fn sent<P: Platform>(&mut self, core: &mut Core<P>, q: u32, result: i32, kept: bool) {
        let Some(link) = self.links.get(q) else { return };
        if let (true, Place::Lent(_, loan)) = (kept, link.parts[0]) {
            link.loans.hold(loan);
        }
        if result <= 0 {
            core.lose(q, broken(result));
        }
        link.advance(core, result.max(0) as u32);
    }

    pub fn returned<P: Platform>(&mut self, core: &mut Core<P>, q: u32, loan: u8) {
        let Some(link) = self.links.get(q) else { return };
        if let Some(r) = link.loans.release(loan) {
            core.retire(r);
            link.restart_send_deadline(core.now_ns);
            core.mark_dirty(q);
        }
    }

    pub fn transmit<P: Platform>(&mut self, core: &mut Core<P>, q: u32) {
        let Some(link) = self.links.get(q) else { return };
        if !core.queues[q].closed {
            link.send_more(core);
            self.check_at_ns = self.check_at_ns.min(link.deadline_ns());
            return;
        }
        if link.socket == Socket::Open {
            link.socket = Socket::Shut;
            // In the middle of another PDU it would be garbage.
            let farewell = link.fatal.filter(|_| link.parts.is_empty()).map(send::termination);
            core.ring.shut_down(q, farewell.as_ref().map_or(&[], |pdu| pdu));
        }
        if link.socket == Socket::Shut && !link.receiving && link.parts.is_empty() {
            link.socket = Socket::Closed;
            link.solicited.into_iter().filter(|&r| r != NONE).for_each(|r| core.abandon(r));
            core.ring.close_socket(q);
        }
        if link.socket == Socket::Closed && link.loans.is_empty() {
            self.links.remove(q);
            core.release_queue(q);
        }
    }

    /// Ends the connections that hold buffers and make no progress.
    #[inline]
    pub fn expire<P: Platform>(&mut self, core: &mut Core<P>) {
        if core.now_ns < self.check_at_ns {
            return;
        }
        self.check_at_ns = u64::MAX;
        for (q, link) in self.links.iter() {
            match link.deadline_ns() {
                deadline if deadline <= core.now_ns => core.lose(q, "the host stopped moving data"),
                deadline => self.check_at_ns = self.check_at_ns.min(deadline),
            }
        }
    }

    pub fn next_deadline_ns(&self) -> u64 {
        self.check_at_ns
    }
}

impl Link {
    fn deadline_ns(&self) -> u64 {
        self.send_deadline_ns.min(self.data_deadline_ns)
    }

    /// The socket holds nothing that we sent.
    fn is_idle(&self) -> bool {
        self.parts.is_empty() && self.loans.is_empty()
    }

    fn restart_send_deadline(&mut self, now_ns: u64) {
        self.send_deadline_ns = if self.is_idle() { u64::MAX } else { now_ns + TCP_STALL_NS };
    }

    fn restart_data_deadline(&mut self, now_ns: u64) {
        self.data_deadline_ns =
            if self.solicited_count > 0 { now_ns + TCP_STALL_NS } else { u64::MAX };
    }
}

fn broken(result: i32) -> String {
    match -result {
        0 | libc::ECONNRESET | libc::EPIPE => HOST_CLOSED.into(),
        errno => format!("the connection failed: {}", std::io::Error::from_raw_os_error(errno)),
    }
}
