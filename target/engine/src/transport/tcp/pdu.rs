//! Checks the head of a PDU from a host, before anything in it is trusted.

use controller::Transport;
use controller::limits::{MAX_TRANSFER_BYTES, in_capsule_bytes};
use nvme::Command;
use nvme::tcp::{Fes, Header, Initialize, PduType, Transfer};
use zerocopy::FromBytes;

pub const IN_CAPSULE_BYTES: u32 = in_capsule_bytes(Transport::Tcp);
pub const DIGEST_BYTES: u32 = 4;
pub const HEADER_BYTES: u32 = size_of::<Header>() as u32;
/// The header of every PDU that we send after the first.
pub const SHORT_HLEN: u32 = HEADER_BYTES + size_of::<Transfer>() as u32;
const COMMAND_HLEN: u32 = HEADER_BYTES + size_of::<Command>() as u32;
const INITIALIZE_HLEN: u32 = size_of::<Initialize>() as u32;

/// What ICReq settled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub header_digest: bool,
    pub data_digest: bool,
    /// Of the data in PDUs to the host.
    pub alignment: u32,
}

/// Why a connection must end: the status, the offset of the field, and the words for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fatal(pub Fes, pub u32, pub &'static str);

/// A PDU whose head is sound. Its data starts at `head_bytes`, and any digest follows that.
#[derive(Debug)]
pub struct Pdu {
    pub body: Body,
    pub head_bytes: u32,
    pub data_bytes: u32,
    pub has_digest: bool,
}

#[derive(Debug)]
pub enum Body {
    Initialize(Terms),
    Command(Command),
    Data { transfer: Transfer, last: bool },
    Terminate,
}

/// `None` until `bytes` holds the whole head. `terms` is `None` before ICReq.
pub fn parse(bytes: &[u8], terms: Option<Terms>) -> Result<Option<Pdu>, Fatal> {
    let Ok((header, rest)) = Header::ref_from_prefix(bytes) else { return Ok(None) };
    let bad = |offset, reason| Fatal(Fes::INVALID_HEADER_FIELD, offset, reason);
    let (hlen, most, terms) = match (header.kind, terms) {
        (PduType::H2C_TERM_REQ, _) => {
            return Ok(Some(Pdu {
                body: Body::Terminate,
                head_bytes: 0,
                data_bytes: 0,
                has_digest: false,
            }));
        }
        (PduType::IC_REQ, None) => (INITIALIZE_HLEN, 0, Terms::default()),
        (PduType::CAPSULE_CMD, Some(terms)) => (COMMAND_HLEN, IN_CAPSULE_BYTES, terms),
        (PduType::H2C_DATA, Some(terms)) => (SHORT_HLEN, MAX_TRANSFER_BYTES, terms),
        (PduType::IC_REQ | PduType::CAPSULE_CMD | PduType::H2C_DATA, _) => {
            return Err(Fatal(Fes::SEQUENCE_ERROR, 0, "a PDU came out of turn"));
        }
        _ => return Err(bad(0, "the peer does not speak NVMe/TCP, or wants TLS")),
    };
    if u32::from(header.hlen) != hlen {
        return Err(bad(2, "a PDU has the wrong header length"));
    }
    let digested = hlen + u32::from(terms.header_digest) * DIGEST_BYTES;
    let Some(head) = bytes.get(..digested as usize) else { return Ok(None) };
    let (covered, digest) = head.split_at(hlen as usize);
    if terms.header_digest && digest != crc32c::crc32c(covered).to_le_bytes() {
        return Err(Fatal(Fes::HEADER_DIGEST_ERROR, 0, "a header digest is wrong"));
    }

    let has_data = header.plen.get() > digested;
    let has_digest = has_data && terms.data_digest;
    let flagged = |flag| header.flags & flag != 0;
    if flagged(Header::HDGST) != terms.header_digest
        || has_data && flagged(Header::DDGST) != has_digest
    {
        return Err(bad(1, "a PDU's digests are not those agreed"));
    }
    let head_bytes = if has_data { header.pdo.into() } else { digested };
    if head_bytes < digested {
        return Err(bad(3, "a PDU's data starts inside its header"));
    }
    let data_bytes =
        (header.plen.get().checked_sub(head_bytes + u32::from(has_digest) * DIGEST_BYTES))
            .ok_or(bad(4, "a PDU is shorter than its header"))?;
    if data_bytes > most {
        return Err(Fatal(Fes::DATA_LIMIT_EXCEEDED, 4, "a PDU carries too much data"));
    }
    if bytes.len() < head_bytes as usize {
        return Ok(None);
    }
    let body = match header.kind {
        PduType::IC_REQ => Body::Initialize(initialize(bytes)?),
        PduType::CAPSULE_CMD => Body::Command(field(rest)),
        _ => Body::Data { transfer: field(rest), last: flagged(Header::LAST_PDU) },
    };
    Ok(Some(Pdu { body, head_bytes, data_bytes, has_digest }))
}

fn field<T: FromBytes>(bytes: &[u8]) -> T {
    T::read_from_prefix(bytes).map_or_else(|_| T::new_zeroed(), |(value, _)| value)
}

fn initialize(bytes: &[u8]) -> Result<Terms, Fatal> {
    let request: Initialize = field(bytes);
    if request.pfv != 0 {
        return Err(Fatal(Fes::UNSUPPORTED_PARAMETER, 8, "the host wants an unknown PDU format"));
    }
    if request.pda_0based > 31 {
        return Err(Fatal(Fes::INVALID_HEADER_FIELD, 10, "the host wants too large an alignment"));
    }
    Ok(Terms {
        header_digest: request.dgst & Header::HDGST != 0,
        data_digest: request.dgst & Header::DDGST != 0,
        alignment: (u32::from(request.pda_0based) + 1) * 4,
    })
}
