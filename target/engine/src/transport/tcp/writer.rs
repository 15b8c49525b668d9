//! Lays the PDUs for a host out in a connection's staging memory.

use controller::limits::MAX_TRANSFER_BYTES;
use memory::{Confined, Span};
use nvme::tcp::{Header, Initialize, PduType, Terminate};
use zerocopy::IntoBytes;

use super::pdu::{DIGEST_BYTES, Fatal, SHORT_HLEN, Terms};
use super::stream::{RECEIVE_BYTES, SEND_BYTES};
use crate::limits::FULL_SEND_BYTES;
use crate::ring::{MAX_SEND_PARTS, Place};

/// The most staging that one answer takes: a padded data header, a digest and a response.
const ANSWER_BYTES: u32 = 192;

pub struct Writer<'a> {
    staging: &'a mut Confined,
    parts: &'a mut Vec<Place>,
    terms: Terms,
    at: u32,
    payload_bytes: u32,
}

impl<'a> Writer<'a> {
    pub fn new(staging: &'a mut Confined, parts: &'a mut Vec<Place>, terms: Terms) -> Self {
        Self { staging, parts, terms, at: RECEIVE_BYTES, payload_bytes: 0 }
    }

    /// For another answer.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.parts.len() + 3 <= MAX_SEND_PARTS
            && self.at + ANSWER_BYTES <= RECEIVE_BYTES + SEND_BYTES
            && self.payload_bytes < FULL_SEND_BYTES
    }

    #[inline]
    pub fn payload(&mut self, place: Place, digest: impl FnOnce() -> u32) {
        let (Place::Pool(span) | Place::Staging(span) | Place::Lent(span, _)) = place;
        self.payload_bytes += span.length;
        self.parts.push(place);
        if self.terms.data_digest {
            self.bytes(&digest().to_le_bytes());
        }
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) {
        let span = Span { offset: self.at, length: bytes.len() as u32 };
        self.staging.write(self.at, bytes);
        self.at += span.length;
        match self.parts.last_mut() {
            Some(Place::Staging(last)) => last.length += span.length,
            _ => self.parts.push(Place::Staging(span)),
        }
    }

    /// The head of a PDU that carries `data_bytes`.
    #[inline(always)]
    pub fn head(&mut self, kind: PduType, specific: [u8; 16], data_bytes: u32) {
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
        let mut head = [0; SHORT_HLEN as usize];
        head[..8].copy_from_slice(header.as_bytes());
        head[8..].copy_from_slice(&specific);
        self.bytes(&head);
        if length > SHORT_HLEN {
            self.digest_and_pad(head, length);
        }
    }

    /// What follows a header, in a head of `length` bytes.
    #[inline(never)]
    fn digest_and_pad(&mut self, header: [u8; SHORT_HLEN as usize], length: u32) {
        let mut rest = [0; 128];
        if self.terms.header_digest {
            rest[..4].copy_from_slice(&crc32c::crc32c(&header).to_le_bytes());
        }
        self.bytes(&rest[..(length - SHORT_HLEN) as usize]);
    }

    pub fn greeting(&mut self) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_ends_with_the_payload_that_fills_it() {
        for (length, answers) in [(4 << 10, 31), (128 << 10, 4), (1 << 20, 1)] {
            let (mut staging, mut parts) = (super::super::stream::staging().unwrap(), Vec::new());
            let terms = Terms { header_digest: false, data_digest: false, alignment: 4 };
            let (mut writer, mut count) = (Writer::new(&mut staging, &mut parts, terms), 0);
            while writer.has_room() {
                writer.head(PduType::C2H_DATA, [0; 16], length);
                writer.payload(Place::Pool(Span { offset: 0, length }), || 0);
                writer.head(PduType::CAPSULE_RESP, [0; 16], 0);
                count += 1;
            }
            assert_eq!(count, answers, "of {length} bytes");
        }
    }
}
