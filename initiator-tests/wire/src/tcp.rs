//! A host's side of NVMe/TCP.

use std::collections::HashMap;

use nvme::{Command, Completion, Sgl, SglKind};
use zerocopy::{FromBytes, IntoBytes};

use crate::{Answer, Data};

/// Large data goes in several PDUs, of a size that is no multiple of a block.
const PIECE_BYTES: usize = 100_004;

/// The protocol without a socket.
#[derive(Default)]
pub struct Protocol {
    /// Bit 0 for header digests, and bit 1 for data digests.
    pub digests: u8,
    pub outgoing: Vec<u8>,
    pub incoming: Vec<u8>,
    /// The status of the termination request, if one came.
    pub terminated: Option<u16>,
    data: HashMap<u16, Vec<u8>>,
}

impl Protocol {
    pub fn new(digests: u8) -> Self {
        let outgoing = [&[0, 0, 128, 0, 128, 0, 0, 0, 0, 0, 0, digests][..], &[0; 116]].concat();
        Self { digests, outgoing, ..Self::default() }
    }

    pub fn pdu(&self, kind: u8, flags: u8, specific: &[u8], data: &[u8]) -> Vec<u8> {
        let digests = self.digests & if data.is_empty() { 1 } else { 3 };
        let digest = |bit: u8, bytes: &[u8]| {
            crc32c::crc32c(bytes).to_le_bytes()[..if digests & bit != 0 { 4 } else { 0 }].to_vec()
        };
        let (hlen, tail) = (8 + specific.len(), digest(2, data));
        let pdo = hlen + usize::from(digests & 1) * 4;
        let plen = (pdo + data.len() + tail.len()) as u32;
        let header = [
            &[kind, flags | digests, hlen as u8, if data.is_empty() { 0 } else { pdo as u8 }],
            &plen.to_le_bytes(),
            specific,
        ]
        .concat();
        [&header, &digest(1, &header), data, &tail].concat()
    }

    pub fn send(&mut self, mut command: Command, data: Data) {
        let (kind, length, tail) = match data {
            Data::None => (SglKind::TRANSPORT, 0, &[][..]),
            Data::InCapsule(bytes) => (SglKind::IN_CAPSULE, bytes.len(), bytes),
            Data::In(bytes) => (SglKind::TRANSPORT, bytes, &[][..]),
            Data::Out(bytes) => {
                self.data.insert(command.cid.get(), bytes.into());
                (SglKind::TRANSPORT, bytes.len(), &[][..])
            }
        };
        command.sgl = Sgl::unkeyed(kind, 0, length as u32);
        self.outgoing.extend(self.pdu(4, 0, command.as_bytes(), tail));
    }

    /// Works through the whole PDUs that have come, up to the next answer.
    pub fn answer(&mut self) -> Option<Answer> {
        loop {
            let word = |bytes: &[u8], at: usize| {
                Some(u32::from_le_bytes(bytes.get(at..at + 4)?.try_into().unwrap()) as usize)
            };
            let plen = word(&self.incoming, 4).filter(|&plen| plen <= self.incoming.len())?;
            let pdu: Vec<u8> = self.incoming.drain(..plen).collect();
            let (cid, check) = (u16::from_le_bytes([pdu[8], pdu[9]]), |bytes, at| {
                assert_eq!(word(&pdu, at), Some(crc32c::crc32c(bytes) as usize))
            });
            if matches!(pdu[0], 5 | 7 | 9) && self.digests & 1 != 0 {
                check(&pdu[..24], 24);
            }
            match pdu[0] {
                1 => assert_eq!(pdu[11], self.digests),
                3 => self.terminated = Some(cid),
                5 => {
                    let completion = Completion::read_from_bytes(&pdu[8..24]).unwrap();
                    return Some(Answer {
                        completion,
                        data: self.data.remove(&completion.cid.get()).unwrap_or_default(),
                    });
                }
                7 => {
                    let (start, length) = (usize::from(pdu[3]), word(&pdu, 16)?);
                    if self.digests & 2 != 0 {
                        check(&pdu[start..start + length], start + length);
                    }
                    self.data.entry(cid).or_default().extend(&pdu[start..start + length]);
                }
                9 => self.supply(cid, &pdu[8..12], word(&pdu, 12)?, word(&pdu, 16)?),
                other => panic!("the target sent a PDU of type {other}"),
            }
        }
    }

    fn supply(&mut self, cid: u16, tags: &[u8], offset: usize, length: usize) {
        let Some(data) = self.data.get(&cid).cloned() else { return };
        for start in (offset..offset + length).step_by(PIECE_BYTES) {
            let end = (start + PIECE_BYTES).min(offset + length);
            let specific =
                [tags, [start as u32, (end - start) as u32, 0].map(u32::to_le).as_bytes()].concat();
            self.outgoing.extend(self.pdu(
                6,
                if end == offset + length { 4 } else { 0 },
                &specific,
                &data[start..end],
            ));
        }
    }
}
