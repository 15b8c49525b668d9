//! The TCP transport.

mod loans;
mod pdu;
mod receive;
mod send;
mod solicited;
mod stream;
mod writer;

use controller::limits::MAX_IO_QUEUE_ENTRIES;
use controller::{HOST_CLOSED, QueueId, Transport};

use self::receive::Receiver;
use self::send::{MAX_ANSWERS, Sender};
use self::stream::Stream;
use super::links::Links;
use crate::limits::{BATCH, MAX_LOANS, MAX_SEND_DELAY_NS};
use crate::message::Report;
use crate::path::index::{Position, QueueIndex};
use crate::path::stages::Path;
use crate::platform::Platform;
use crate::ring::{Ring, Tls};

pub struct Tcp {
    links: Links<Link>,
    check_at_ns: u64,
    /// Those whose send waits for the next turn.
    delayed: Vec<QueueIndex>,
}

impl Default for Tcp {
    fn default() -> Self {
        Self { links: Links::default(), check_at_ns: u64::MAX, delayed: Vec::with_capacity(BATCH) }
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
    stream: Stream,
    receiver: Receiver,
    sender: Sender,
    socket: Socket,
    /// Since when its next send has waited.
    delayed_at_ns: Option<u64>,
}

impl Link {
    /// A send costs both ends much the same however little it holds. So while short receives keep
    /// coming back full, what they give rise to is gathered.
    #[inline(always)]
    fn delays_send(&mut self, now_ns: u64) -> bool {
        self.receiver.take_behind()
            && now_ns - *self.delayed_at_ns.get_or_insert(now_ns) < MAX_SEND_DELAY_NS
    }

    fn deadline_ns(&self) -> u64 {
        self.sender.deadline_ns().min(self.stream.solicited.deadline_ns())
    }
}

impl Tcp {
    pub fn open<P: Platform>(
        &mut self,
        path: &mut Path<P>,
        id: QueueId,
        socket: <P::Ring as Ring>::Socket,
        tls: Option<Box<dyn Tls>>,
    ) {
        let unsent = MAX_ANSWERS + MAX_LOANS as u32;
        let opened = stream::staging().and_then(|staging| {
            let queue = path.open_queue(id, Transport::Tcp, MAX_IO_QUEUE_ENTRIES, unsent)?;
            Ok(Stream { queue, staging, terms: None, solicited: Default::default() })
        });
        let mut stream = match opened {
            Ok(stream) => stream,
            Err(error) => {
                let reason = format!("no memory for the queue: {error}");
                return path.outbox.report(Report::Lost(id, reason.into()));
            }
        };
        path.ring.open_socket(stream.queue.number(), socket, stream.staging.memory());
        tls.into_iter().for_each(|tls| path.ring.set_tls(stream.queue.number(), tls));
        let (mut receiver, sender) = (Receiver::default(), Sender::default());
        receiver.receive(path, &mut stream);
        let link = Link { stream, receiver, sender, socket: Socket::Open, delayed_at_ns: None };
        self.links.insert(link.stream.queue, link);
    }

    #[inline(never)]
    pub fn received<P: Platform>(&mut self, path: &mut Path<P>, queue: QueueIndex, result: i32) {
        let Some(link) = self.links.get(queue) else { return };
        let count = if result > 0 { result as u32 } else { receive_failed(path, queue, result) };
        link.receiver.take_in(path, &mut link.stream, count);
    }

    #[inline(never)]
    pub fn sent<P: Platform>(
        &mut self,
        path: &mut Path<P>,
        queue: QueueIndex,
        result: i32,
        kept: bool,
    ) {
        let Some(link) = self.links.get(queue) else { return };
        let count = moved_bytes(path, queue, result);
        link.sender.sent(path, queue, count, kept);
    }

    #[inline(never)]
    pub fn returned<P: Platform>(&mut self, path: &mut Path<P>, queue: QueueIndex, loan: u8) {
        self.links.get(queue).into_iter().for_each(|link| link.sender.returned(path, queue, loan));
    }

    #[inline(never)]
    pub fn transmit<P: Platform>(&mut self, path: &mut Path<P>, queue: QueueIndex) {
        let Some(link) = self.links.get(queue) else { return };
        if path.queues[queue].is_open() {
            if link.delays_send(path.now_ns) && self.delayed.len() < BATCH {
                return self.delayed.push(queue);
            }
            link.delayed_at_ns = None;
            link.sender.send(path, &mut link.stream);
            self.check_at_ns = self.check_at_ns.min(link.deadline_ns());
            return;
        }
        if link.socket == Socket::Open {
            link.socket = Socket::Shut;
            // In the middle of another PDU it would be garbage.
            let fatal = link.receiver.fatal().filter(|_| !link.sender.is_busy());
            let farewell = fatal.map(writer::termination);
            path.ring.shut_down(queue.number(), farewell.as_ref().map_or(&[], |pdu| pdu));
        }
        if link.socket == Socket::Shut && !link.receiver.is_busy() && !link.sender.is_busy() {
            link.socket = Socket::Closed;
            link.stream.solicited.requests().for_each(|index| path.abandon(index));
            path.ring.close_socket(queue.number());
        }
        if link.socket == Socket::Closed && link.sender.is_idle() {
            self.links.remove(queue);
            path.release_queue(queue);
        }
    }

    /// Takes up the delayed sends, and ends the connections that hold buffers and make no progress.
    #[inline]
    pub fn expire<P: Platform>(&mut self, path: &mut Path<P>) {
        while let Some(queue) = self.delayed.pop() {
            self.links.get(queue).inspect(|_| _ = path.queues.mark_dirty(queue));
        }
        if path.now_ns < self.check_at_ns {
            return;
        }
        self.check_at_ns = u64::MAX;
        for (queue, link) in self.links.iter() {
            match link.deadline_ns() {
                due if due <= path.now_ns => {
                    path.queues.lose(queue, "the host stopped moving data")
                }
                deadline_ns => self.check_at_ns = self.check_at_ns.min(deadline_ns),
            }
        }
    }

    pub fn next_deadline_ns(&self) -> u64 {
        if self.delayed.is_empty() { self.check_at_ns } else { 0 }
    }
}

/// The kernel's TLS fails a receive that meets a record which is no data.
#[cold]
fn receive_failed<P: Platform>(path: &mut Path<P>, queue: QueueIndex, result: i32) -> u32 {
    let record = (-result == libc::EIO).then(|| path.ring.take_record(queue.number())).flatten();
    match record {
        None => return moved_bytes(path, queue, result),
        Some(Ok(true)) => {}
        Some(Ok(false)) => path.queues.lose(queue, HOST_CLOSED),
        Some(Err(reason)) => path.queues.lose(queue, reason),
    }
    0
}

/// An operation that moved nothing ends its queue.
#[inline]
fn moved_bytes<P: Platform>(path: &mut Path<P>, queue: QueueIndex, result: i32) -> u32 {
    match -result {
        ..0 => return result as u32,
        0 | libc::ECONNRESET | libc::EPIPE => path.queues.lose(queue, HOST_CLOSED),
        libc::EBADMSG | libc::EMSGSIZE => {
            path.queues.lose(queue, "a TLS record was damaged; check the network")
        }
        errno => {
            let error = std::io::Error::from_raw_os_error(errno);
            path.queues.lose(queue, format!("the connection failed: {error}"));
        }
    }
    0
}
