//! Bytes from a host become commands and their data, wherever the stream happens to be cut.

use nvme::tcp::{Fes, Transfer};
use nvme::{Command, SglKind, Status};
use verbs::Span;

use super::pdu::{self, Body, DIGEST_BYTES, Fatal, Pdu};
use super::{Link, RECEIVE_BYTES};
use crate::reactor::{Core, Data, NONE};
use crate::transport::rdma::in_capsule_span;
use crate::{Place, Platform, Ring};

/// How far to read while large data may come next, since what lands in staging must be copied.
const CAUTIOUS_BYTES: u32 = 512;
/// Staging is compacted when less than this is left: the largest command, with room to spare.
const LOW_ROOM_BYTES: u32 = 16 << 10;

/// The data of one H2CData.
#[derive(Clone, Copy)]
pub struct Incoming {
    tag: usize,
    whole: Span,
    filled: u32,
    has_digest: bool,
}

impl Link {
    /// `count` bytes have come, where `receive_more` asked for them.
    pub(super) fn take_in<P: Platform>(&mut self, core: &mut Core<P>, count: u32) {
        match &mut self.incoming {
            Some(incoming) if incoming.filled < incoming.whole.length => incoming.filled += count,
            _ => self.end += count,
        }
        while !core.queues[self.q].closed {
            match self.consume(core) {
                Ok(true) => {}
                Ok(false) => return self.receive_more(core),
                Err(fatal) => {
                    self.fatal = Some(fatal);
                    core.lose(self.q, fatal.2);
                }
            }
        }
    }

    pub(super) fn receive_more<P: Platform>(&mut self, core: &mut Core<P>) {
        self.receiving = true;
        if let Some(Incoming { whole, filled, .. }) =
            self.incoming.filter(|i| i.filled < i.whole.length)
        {
            return core.ring.receive(
                self.q,
                Place::Pool(whole.part(filled, whole.length - filled)),
                true,
            );
        }
        if self.start == self.end || RECEIVE_BYTES - self.end < LOW_ROOM_BYTES {
            let used = self.staging.bytes_mut(Span { offset: 0, length: self.end });
            used.copy_within(self.start as usize.., 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let cautious = self.solicited_count > 0 && self.end - self.start < CAUTIOUS_BYTES;
        let length = if cautious { CAUTIOUS_BYTES } else { RECEIVE_BYTES - self.end };
        core.ring.receive(self.q, Place::Staging(Span { offset: self.end, length }), false);
    }

    fn staged(&self) -> &[u8] {
        self.staging.bytes(Span { offset: self.start, length: self.end - self.start })
    }

    /// Takes one step, or returns false if that needs more bytes.
    fn consume<P: Platform>(&mut self, core: &mut Core<P>) -> Result<bool, Fatal> {
        if let Some(incoming) = self.incoming {
            return Ok(self.consume_data(core, incoming));
        }
        let Some(pdu) = pdu::parse(self.staged(), self.terms)? else { return Ok(false) };
        match pdu.body {
            Body::Initialize(terms) => {
                (self.terms, self.greet) = (Some(terms), true);
                core.mark_dirty(self.q);
            }
            Body::Command(ref command) => return Ok(self.consume_command(core, command, &pdu)),
            Body::Data { transfer, last } => self.begin_data(core, &transfer, last, &pdu)?,
            Body::Terminate => {
                core.lose(self.q, "the host ended the connection for a protocol error")
            }
        }
        self.start += pdu.head_bytes;
        Ok(true)
    }

    fn consume_command<P: Platform>(
        &mut self,
        core: &mut Core<P>,
        command: &Command,
        pdu: &Pdu,
    ) -> bool {
        let end = pdu.head_bytes + pdu.data_bytes + u32::from(pdu.has_digest) * DIGEST_BYTES;
        let Some(tail) = self.staged().get(pdu.head_bytes as usize..end as usize) else {
            return false;
        };
        let (bytes, digest) = tail.split_at(pdu.data_bytes as usize);
        let (length, data) = match command.sgl.kind {
            _ if pdu.has_digest && digest != crc32c::crc32c(bytes).to_le_bytes() => {
                (Err(Status::TRANSIENT_TRANSPORT_ERROR), Data::Apart)
            }
            _ if command.flags.psdt() == 0 && command.opcode != Command::FABRICS => {
                (Err(Status::INVALID_FIELD), Data::Apart)
            }
            SglKind::TRANSPORT => (Ok(command.sgl.length()), Data::Apart),
            SglKind::IN_CAPSULE => match in_capsule_span(command, pdu.data_bytes) {
                Ok(Span { length: 0, .. }) => (Ok(0), Data::Apart),
                Ok(span) => (
                    Ok(span.length),
                    Data::Bytes(&bytes[span.offset as usize..][..span.length as usize]),
                ),
                Err(status) => (Err(status), Data::Apart),
            },
            _ => (Err(Status::SGL_DESCRIPTOR_TYPE_INVALID), Data::Apart),
        };
        core.submit(self.q, command, length, data);
        self.start += end;
        true
    }

    fn begin_data<P: Platform>(
        &mut self,
        core: &Core<P>,
        transfer: &Transfer,
        last: bool,
        pdu: &Pdu,
    ) -> Result<(), Fatal> {
        let bad = |offset, reason| Err(Fatal(Fes::INVALID_HEADER_FIELD, offset, reason));
        let tag = usize::from(transfer.ttag.get());
        let Some(&r) = self.solicited.get(tag).filter(|&&r| r != NONE) else {
            return bad(10, "the host sent data that was not asked for");
        };
        let (request, length) = (&core.requests[r], transfer.length.get());
        let (done, rest) = (request.progress as u32, request.data.length - request.progress as u32);
        if transfer.cccid != request.command.cid {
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
        let whole = request.data.part(done, length);
        self.incoming = Some(Incoming { tag, whole, filled: 0, has_digest: pdu.has_digest });
        Ok(())
    }

    fn consume_data<P: Platform>(&mut self, core: &mut Core<P>, mut incoming: Incoming) -> bool {
        let Incoming { tag, whole, filled, has_digest } = incoming;
        let count = (whole.length - filled).min(self.end - self.start);
        core.pool
            .bytes_mut(whole.part(filled, count))
            .copy_from_slice(&self.staged()[..count as usize]);
        (self.start, incoming.filled) = (self.start + count, filled + count);
        self.incoming = Some(incoming);
        let digest = self.staged().get(..usize::from(has_digest) * DIGEST_BYTES as usize);
        let Some(digest) = digest.filter(|_| incoming.filled == whole.length) else { return false };

        let r = self.solicited[tag];
        let request = &mut core.requests[r];
        if has_digest && digest != crc32c::crc32c(core.pool.bytes(whole)).to_le_bytes() {
            request.status = Status::TRANSIENT_TRANSPORT_ERROR;
        }
        (self.start, self.incoming) = (self.start + digest.len() as u32, None);
        request.progress += u64::from(whole.length);
        if request.progress == u64::from(request.data.length) {
            (self.solicited[tag], self.solicited_count) = (NONE, self.solicited_count - 1);
            self.restart_data_deadline(core.now_ns);
            core.mark_dirty(self.q);
            core.fetched(r);
        }
        true
    }
}
