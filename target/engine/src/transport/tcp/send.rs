//! Requests for data and answers go out together, in one send at a time.

use controller::limits::MAX_TRANSFER_BYTES;
use nvme::tcp::{Header, Initialize, PduType, Terminate, Transfer};
use verbs::Span;
use zerocopy::{IntoBytes, transmute};

use super::pdu::{DIGEST_BYTES, Fatal, SHORT_HLEN, Terms};
use super::*;
use crate::limits::MIN_LENT_BYTES;

/// The most staging that one answer takes: a padded data header, a digest and a response.
const ANSWER_BYTES: u32 = 192;

/// Lays PDUs out in a link's staging memory and its parts.
struct Writer<'a> {
    link: &'a mut Link,
    terms: Terms,
    at: u32,
}

impl Writer<'_> {
    fn has_room(&self) -> bool {
        self.link.parts.len() + 3 <= MAX_SEND_PARTS
            && self.at + ANSWER_BYTES <= RECEIVE_BYTES + SEND_BYTES
    }

    fn bytes(&mut self, bytes: &[u8]) {
        let span = Span { offset: self.at, length: bytes.len() as u32 };
        self.link.staging.bytes_mut(span).copy_from_slice(bytes);
        self.at += span.length;
        match self.link.parts.last_mut() {
            Some(Place::Staging(last)) => last.length += span.length,
            _ => self.link.parts.push(Place::Staging(span)),
        }
    }

    /// The head of a PDU that carries `data_bytes`.
    fn head(&mut self, kind: PduType, specific: [u8; 16], data_bytes: u32) {
        let Terms { header_digest, data_digest, alignment } = self.terms;
        let digested = SHORT_HLEN + u32::from(header_digest) * DIGEST_BYTES;
        let mut header = Header {
            kind,
            flags: header_digest.into(),
            hlen: SHORT_HLEN as u8,
            pdo: 0,
            plen: digested.into(),
        };
        let mut length = digested;
        if data_bytes > 0 {
            length = digested.next_multiple_of(alignment);
            header.pdo = length as u8;
            header.flags |= Header::LAST_PDU | if data_digest { Header::DDGST } else { 0 };
            header.plen.set(length + data_bytes + u32::from(data_digest) * DIGEST_BYTES);
        }
        let mut head = [0; 160];
        head[..8].copy_from_slice(header.as_bytes());
        head[8..24].copy_from_slice(&specific);
        if header_digest {
            let digest = crc32c::crc32c(&head[..24]);
            head[24..28].copy_from_slice(&digest.to_le_bytes());
        }
        self.bytes(&head[..length as usize]);
    }

    fn greeting(&mut self) {
        let size = size_of::<Initialize>() as u8;
        let header = Header {
            kind: PduType::IC_RESP,
            flags: 0,
            hlen: size,
            pdo: 0,
            plen: u32::from(size).into(),
        };
        let dgst = u8::from(self.terms.header_digest) * Header::HDGST
            + u8::from(self.terms.data_digest) * Header::DDGST;
        self.bytes(
            Initialize { header, dgst, limit: MAX_TRANSFER_BYTES.into(), ..Initialize::default() }
                .as_bytes(),
        );
    }

    fn solicit<P: Platform>(&mut self, core: &Core<P>, r: u32, tag: usize) {
        let request = &core.requests[r];
        let (cccid, ttag, length) =
            (request.command.cid, (tag as u16).into(), request.data.length.into());
        self.head(
            PduType::R2T,
            transmute!(Transfer { cccid, ttag, length, ..Transfer::default() }),
            0,
        );
        self.link.solicited[tag] = r;
        self.link.solicited_count += 1;
        if self.link.solicited_count == 1 {
            self.link.restart_data_deadline(core.now_ns);
        }
    }

    fn answer<P: Platform>(&mut self, core: &mut Core<P>, r: u32) {
        let completion = core.completion(r);
        let request = &core.requests[r];
        let large = request.has_buffer && request.data.length >= MIN_LENT_BYTES;
        let loan = large.then(|| self.link.loans.open(r)).flatten();
        if request.sends_data {
            let transfer = Transfer {
                cccid: completion.cid,
                length: request.data.length.into(),
                ..Transfer::default()
            };
            self.head(PduType::C2H_DATA, transmute!(transfer), request.data.length);
            self.link.parts.push(
                loan.map_or(Place::Pool(request.data), |loan| Place::Lent(request.data, loan)),
            );
            if self.terms.data_digest {
                self.bytes(&crc32c::crc32c(core.pool.bytes(request.data)).to_le_bytes());
            }
        }
        self.head(PduType::CAPSULE_RESP, transmute!(completion), 0);
        match (request.has_buffer, loan) {
            (false, _) => core.retire(r),
            (true, None) => self.link.answered.push(&mut core.requests, r),
            (true, Some(_)) => {}
        }
    }
}

impl Link {
    pub(super) fn send_more<P: Platform>(&mut self, core: &mut Core<P>) {
        let (Some(terms), true, q) = (self.terms, self.parts.is_empty(), self.q) else { return };
        let mut writer = Writer { link: self, terms, at: RECEIVE_BYTES };
        if std::mem::take(&mut writer.link.greet) {
            writer.greeting();
        }
        while let Some(r) = core.queues[q].fetches.front()
            && let Some(tag) = writer.link.solicited.iter().position(|&r| r == NONE)
        {
            core.queues[q].fetches.pop(&core.requests);
            writer.solicit(core, r, tag);
        }
        for _ in 0..MAX_ANSWERS {
            let next = writer.has_room().then(|| core.queues[q].responses.pop(&core.requests));
            let Some(r) = next.flatten() else { break };
            writer.answer(core, r);
        }
        if !self.parts.is_empty() {
            // Not a restart: a host must not keep a loan by asking for more.
            self.send_deadline_ns = self.send_deadline_ns.min(core.now_ns + TCP_STALL_NS);
            core.ring.send(q, &self.parts);
        }
    }

    /// The socket took `count` bytes.
    pub(super) fn advance<P: Platform>(&mut self, core: &mut Core<P>, mut count: u32) {
        let closed = core.queues[self.q].closed;
        self.parts.retain_mut(|part| {
            let (Place::Pool(span) | Place::Staging(span) | Place::Lent(span, _)) = part;
            let taken = count.min(span.length);
            (*span, count) = (span.part(taken, span.length - taken), count - taken);
            let stays = span.length > 0 && !closed;
            if let (false, &mut Place::Lent(_, loan)) = (stays, part) {
                // The host may delay its acknowledgement, which is no part of the command's time.
                core.stop_clock(self.loans.request(loan));
                self.loans.release(loan).into_iter().for_each(|r| core.retire(r));
            }
            stays
        });
        if !self.parts.is_empty() {
            return core.ring.send(self.q, &self.parts);
        }
        if self.is_idle() {
            self.send_deadline_ns = u64::MAX;
        }
        core.mark_dirty(self.q);
        while let Some(r) = self.answered.pop(&core.requests) {
            core.retire(r);
        }
    }
}

pub fn termination(Fatal(fes, fei, _): Fatal) -> [u8; SHORT_HLEN as usize] {
    let header = Header {
        kind: PduType::C2H_TERM_REQ,
        flags: 0,
        hlen: SHORT_HLEN as u8,
        pdo: 0,
        plen: SHORT_HLEN.into(),
    };
    let mut pdu = [0; SHORT_HLEN as usize];
    pdu[..8].copy_from_slice(header.as_bytes());
    pdu[8..].copy_from_slice(
        Terminate { fes: fes.0.into(), fei: fei.into(), reserved: [0; 10] }.as_bytes(),
    );
    pdu
}
