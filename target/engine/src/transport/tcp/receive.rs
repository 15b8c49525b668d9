//! Bytes from a host become commands and their data, wherever the stream happens to be cut.

use memory::Span;
use nvme::tcp::{Fes, Transfer};
use nvme::{Command, SglKind, Status};

use super::pdu::{self, Body, DIGEST_BYTES, Fatal, Pdu};
use super::stream::{RECEIVE_BYTES, Stream};
use crate::path::index::Position;
use crate::path::stages::{Data, Path};
use crate::platform::Platform;
use crate::ring::{Place, Ring};
use crate::transport::sgl;

/// How far to read while large data may come next, since what lands in staging must be copied.
const CAUTIOUS_BYTES: u32 = 512;
/// Staging is compacted when less than this is left: the largest command, with room to spare.
const LOW_ROOM_BYTES: u32 = 2 * pdu::IN_CAPSULE_BYTES;

#[derive(Default)]
pub struct Receiver {
    /// The bytes of staging that have come in and are not yet used.
    start: u32,
    end: u32,
    incoming: Option<Incoming>,
    /// The ring has a receive.
    busy: bool,
    /// The room that it was given, if that is for one PDU or a few.
    short_room_bytes: Option<u32>,
    /// The last one filled such a room, so the socket is likely to have more.
    behind: bool,
    fatal: Option<Fatal>,
}

/// The data of one H2CData.
#[derive(Clone, Copy)]
struct Incoming {
    tag: u16,
    whole: Span,
    filled: u32,
    has_digest: bool,
}

impl Receiver {
    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// Says so only once for each receive.
    pub fn take_behind(&mut self) -> bool {
        std::mem::take(&mut self.behind)
    }

    /// What the host is to be told, if it broke the protocol.
    pub fn fatal(&self) -> Option<Fatal> {
        self.fatal
    }

    /// `count` bytes have come, where `receive` asked for them. A closed queue uses none.
    pub fn take_in<P: Platform>(&mut self, path: &mut Path<P>, stream: &mut Stream, count: u32) {
        (self.busy, self.behind) = (false, Some(count) == self.short_room_bytes);
        match &mut self.incoming {
            Some(incoming) if incoming.filled < incoming.whole.length => incoming.filled += count,
            _ => self.end += count,
        }
        while path.queues[stream.queue].is_open() {
            match self.consume(path, stream) {
                Ok(true) => {}
                Ok(false) => return self.receive(path, stream),
                Err(fatal) => {
                    self.fatal = Some(fatal);
                    path.queues.lose(stream.queue, fatal.2);
                }
            }
        }
        path.queues.mark_dirty(stream.queue);
    }

    pub fn receive<P: Platform>(&mut self, path: &mut Path<P>, stream: &mut Stream) {
        self.busy = true;
        if let Some(Incoming { whole, filled, .. }) = self.incoming
            && filled < whole.length
        {
            let rest = whole.part(filled, whole.length - filled);
            self.short_room_bytes = Some(rest.length);
            return path.ring.receive(stream.queue.number(), Place::Pool(rest), true);
        }
        if self.start == self.end || RECEIVE_BYTES - self.end < LOW_ROOM_BYTES {
            stream.staging.copy(self.staged(), 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let data_is_due =
            !stream.solicited.is_empty() || !path.queues[stream.queue].fetches.is_empty();
        let cautious = data_is_due && self.staged().length < CAUTIOUS_BYTES;
        self.short_room_bytes = cautious.then_some(CAUTIOUS_BYTES);
        let length = self.short_room_bytes.unwrap_or(RECEIVE_BYTES - self.end);
        let room = Span { offset: self.end, length };
        path.ring.receive(stream.queue.number(), Place::Staging(room), false);
    }

    #[inline(always)]
    fn staged(&self) -> Span {
        Span { offset: self.start, length: self.end - self.start }
    }

    /// Takes one step, or returns false if that needs more bytes.
    #[inline(always)]
    fn consume<P: Platform>(
        &mut self,
        path: &mut Path<P>,
        stream: &mut Stream,
    ) -> Result<bool, Fatal> {
        if let Some(incoming) = self.incoming {
            return Ok(self.consume_data(path, stream, incoming));
        }
        let staged = stream.staging.bytes(self.staged());
        let Some(pdu) = pdu::parse(&staged, stream.terms)? else { return Ok(false) };
        match pdu.body {
            Body::Initialize(terms) => {
                stream.terms = Some(terms);
                path.queues.mark_dirty(stream.queue);
            }
            Body::Command(ref command) => {
                let end =
                    pdu.head_bytes + pdu.data_bytes + u32::from(pdu.has_digest) * DIGEST_BYTES;
                let Some(tail) = staged.get(pdu.head_bytes as usize..end as usize) else {
                    return Ok(false);
                };
                let (length, data) = capsule_data(command, &pdu, tail);
                path.submit(stream.queue, command, length, data);
                self.start += end;
                return Ok(true);
            }
            Body::Data { transfer, last } => {
                drop(staged);
                self.incoming = Some(begin_data(path, stream, &transfer, last, &pdu)?);
            }
            Body::Terminate => {
                path.queues.lose(stream.queue, "the host ended the connection for a protocol error")
            }
        }
        self.start += pdu.head_bytes;
        Ok(true)
    }

    fn consume_data<P: Platform>(
        &mut self,
        path: &mut Path<P>,
        stream: &mut Stream,
        mut incoming: Incoming,
    ) -> bool {
        let Incoming { tag, whole, filled, has_digest } = incoming;
        let (staged, buffers) = (stream.staging.bytes(self.staged()), path.admission.buffers_mut());
        let count = (whole.length - filled).min(staged.len() as u32);
        let (data, rest) = staged.split_at(count as usize);
        buffers.write(whole.offset + filled, data);
        (self.start, incoming.filled) = (self.start + count, filled + count);
        self.incoming = Some(incoming);
        let digest = rest.get(..usize::from(has_digest) * DIGEST_BYTES as usize);
        let Some(digest) = digest.filter(|_| incoming.filled == whole.length) else { return false };

        let transfer = stream.solicited.get(tag).expect("it was there when its data began");
        let (index, request) = (transfer.request, &mut path.requests[transfer.request]);
        if has_digest && digest != crc32c::crc32c(&buffers.bytes(whole)).to_le_bytes() {
            request.status = Status::TRANSIENT_TRANSPORT_ERROR;
        }
        (self.start, self.incoming) = (self.start + digest.len() as u32, None);
        transfer.received_bytes += whole.length;
        if transfer.received_bytes == request.data().length {
            stream.solicited.remove(tag, path.now_ns);
            path.queues.mark_dirty(stream.queue);
            path.fetched(index);
        }
        true
    }
}

/// The length of a command's transfer, and where its data is. `tail` follows the PDU's head.
#[inline(always)]
fn capsule_data<'a>(
    command: &Command,
    pdu: &Pdu,
    tail: &'a [u8],
) -> (Result<u32, Status>, Data<'a>) {
    let (bytes, digest) = tail.split_at(pdu.data_bytes as usize);
    match command.sgl.kind {
        _ if pdu.has_digest && digest != crc32c::crc32c(bytes).to_le_bytes() => {
            (Err(Status::TRANSIENT_TRANSPORT_ERROR), Data::Apart)
        }
        _ if sgl::is_missing(command) => (Err(Status::INVALID_FIELD), Data::Apart),
        SglKind::TRANSPORT => (Ok(command.sgl.length()), Data::Apart),
        SglKind::IN_CAPSULE => match sgl::in_capsule_span(command, pdu.data_bytes) {
            Ok(Span { length: 0, .. }) => (Ok(0), Data::Apart),
            Ok(Span { offset, length }) => {
                (Ok(length), Data::Bytes(&bytes[offset as usize..][..length as usize]))
            }
            Err(status) => (Err(status), Data::Apart),
        },
        _ => (Err(Status::SGL_DESCRIPTOR_TYPE_INVALID), Data::Apart),
    }
}

fn begin_data<P: Platform>(
    path: &Path<P>,
    stream: &mut Stream,
    transfer: &Transfer,
    last: bool,
    pdu: &Pdu,
) -> Result<Incoming, Fatal> {
    let bad = |offset, reason| Err(Fatal(Fes::INVALID_HEADER_FIELD, offset, reason));
    let (tag, length) = (transfer.ttag.get(), transfer.length.get());
    let Some(own) = stream.solicited.get(tag) else {
        return bad(10, "the host sent data that was not asked for");
    };
    let (work, done) = (&path.requests[own.request].work, own.received_bytes);
    let rest = work.data.length - done;
    if transfer.cccid != work.command.cid {
        return bad(8, "the host sent data for another command");
    }
    if length != pdu.data_bytes || length == 0 {
        return bad(16, "a data PDU's lengths disagree");
    }
    if transfer.offset != done || length > rest {
        return Err(Fatal(Fes::DATA_OUT_OF_RANGE, 12, "the host sent data out of range"));
    }
    if last && length < rest {
        return bad(1, "the host ended a transfer early");
    }
    Ok(Incoming { tag, whole: work.data.part(done, length), filled: 0, has_digest: pdu.has_digest })
}
