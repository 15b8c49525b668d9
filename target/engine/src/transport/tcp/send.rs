//! Requests for data and answers go out together, in one send at a time.

use nvme::tcp::{PduType, Transfer};
use zerocopy::transmute;

use super::loans::Loans;
use super::stream::Stream;
use super::writer::Writer;
use crate::limits::{MIN_LENT_BYTES, TCP_STALL_NS};
use crate::path::index::{Position, QueueIndex, RequestIndex};
use crate::path::list::List;
use crate::path::request;
use crate::path::stages::Path;
use crate::platform::Platform;
use crate::ring::{MAX_SEND_PARTS, Place, Ring};

/// Answers that one send carries.
pub const MAX_ANSWERS: u32 = 128;

pub struct Sender {
    /// ICResp has been sent.
    greeted: bool,
    /// What is being sent.
    parts: Vec<Place>,
    held: Held,
    deadline_ns: u64,
}

/// Requests whose buffers the socket needs.
#[derive(Default)]
struct Held {
    /// Until the send ends.
    answered: List,
    loans: Loans,
}

impl Default for Sender {
    fn default() -> Self {
        let parts = Vec::with_capacity(MAX_SEND_PARTS);
        Self { greeted: false, parts, held: Held::default(), deadline_ns: u64::MAX }
    }
}

impl Sender {
    pub fn is_busy(&self) -> bool {
        !self.parts.is_empty()
    }

    /// The socket holds nothing that we sent.
    pub fn is_idle(&self) -> bool {
        !self.is_busy() && self.held.loans.is_empty()
    }

    pub fn deadline_ns(&self) -> u64 {
        self.deadline_ns
    }

    pub fn send<P: Platform>(&mut self, path: &mut Path<P>, stream: &mut Stream) {
        let (Some(terms), false, queue) = (stream.terms, self.is_busy(), stream.queue) else {
            return;
        };
        let mut writer = Writer::new(&mut stream.staging, &mut self.parts, terms);
        if !std::mem::replace(&mut self.greeted, true) {
            writer.greeting();
        }
        while !stream.solicited.is_full()
            && let Some(index) = path.queues[queue].fetches.pop(&mut path.requests)
        {
            let (work, tag) =
                (&path.requests[index].work, stream.solicited.add(index, path.now_ns));
            let (cccid, ttag, length) = (work.command.cid, tag.into(), work.data.length.into());
            let transfer = Transfer { cccid, ttag, length, ..Transfer::default() };
            writer.head(PduType::R2T, transmute!(transfer), 0);
        }
        for _ in 0..MAX_ANSWERS {
            let next =
                writer.has_room().then(|| path.queues[queue].responses.pop(&mut path.requests));
            let Some(index) = next.flatten() else { break };
            self.held.answer(path, &mut writer, index);
        }
        if self.is_busy() {
            // Not a restart: a host must not keep a loan by asking for more.
            self.deadline_ns = self.deadline_ns.min(path.now_ns + TCP_STALL_NS);
            path.ring.send(queue.number(), &self.parts);
        }
    }

    /// The socket took `count` bytes, and with `kept` has kept the loan that they started with.
    pub fn sent<P: Platform>(
        &mut self,
        path: &mut Path<P>,
        queue: QueueIndex,
        mut count: u32,
        kept: bool,
    ) {
        let (open, Held { answered, loans }) = (path.queues[queue].is_open(), &mut self.held);
        if let (true, Place::Lent(_, loan)) = (kept, self.parts[0]) {
            loans.hold(loan);
        }
        self.parts.retain_mut(|part| {
            let (Place::Pool(span) | Place::Staging(span) | Place::Lent(span, _)) = part;
            let taken = count.min(span.length);
            (*span, count) = (span.part(taken, span.length - taken), count - taken);
            let stays = span.length > 0 && open;
            if let (false, &mut Place::Lent(_, loan)) = (stays, part) {
                // The host may delay its acknowledgement, which is no part of the command's time.
                path.stop_clock(loans.request(loan));
                loans.release(loan).inspect(|&index| path.retire(index));
            }
            stays
        });
        if !self.parts.is_empty() {
            return path.ring.send(queue.number(), &self.parts);
        }
        if loans.is_empty() {
            self.deadline_ns = u64::MAX;
        }
        path.queues.mark_dirty(queue);
        while let Some(index) = answered.pop(&mut path.requests) {
            path.retire(index);
        }
    }

    pub fn returned<P: Platform>(&mut self, path: &mut Path<P>, queue: QueueIndex, loan: u8) {
        if let Some(index) = self.held.loans.release(loan) {
            path.retire(index);
            self.deadline_ns = if self.is_idle() { u64::MAX } else { path.now_ns + TCP_STALL_NS };
            path.queues.mark_dirty(queue);
        }
    }
}

impl Held {
    #[inline(always)]
    fn answer<P: Platform>(
        &mut self,
        path: &mut Path<P>,
        writer: &mut Writer,
        index: RequestIndex,
    ) {
        let request = &path.requests[index];
        let (completion, data) = (path.queues[request.queue()].complete(request), request.data());
        let large = request.has_buffer() && data.length >= MIN_LENT_BYTES;
        let loan = large.then(|| self.loans.open(index)).flatten();
        if request.transfer == request::Transfer::Send {
            let (cccid, length) = (completion.cid, data.length.into());
            let transfer = Transfer { cccid, length, ..Transfer::default() };
            writer.head(PduType::C2H_DATA, transmute!(transfer), data.length);
            let place = loan.map_or(Place::Pool(data), |loan| Place::Lent(data, loan));
            writer.payload(place, || crc32c::crc32c(&path.admission.buffers().bytes(data)));
        }
        writer.head(PduType::CAPSULE_RESP, transmute!(completion), 0);
        match (request.has_buffer(), loan) {
            (false, _) => path.retire(index),
            (true, None) => self.answered.push(&mut path.requests, index),
            (true, Some(_)) => {}
        }
    }
}
