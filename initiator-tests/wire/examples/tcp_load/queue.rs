//! An I/O queue under load. Only the kernel copies payloads, and nobody looks at them.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;

use nvme::tcp::{Header, PduType, Transfer};
use nvme::{Command, Completion, Direction, Sgl, SglKind};
use rustix::event::{PollFd, PollFlags};
use zerocopy::{FromBytes, IntoBytes};

const HEADER_BYTES: usize = size_of::<Header>();
/// All that a target sends has a header of this size, without digests.
const INCOMING_HEADER_BYTES: usize = HEADER_BYTES + size_of::<Transfer>();
const RECEIVE_BYTES: usize = 256 << 10;
const PDUS_FOR_EACH_SEND: usize = 64;

struct Pdu {
    header: [u8; HEADER_BYTES + size_of::<Command>()],
    header_bytes: usize,
    data_bytes: usize,
}

pub struct Queue {
    stream: TcpStream,
    in_capsule_bytes: u32,
    max_data_bytes: u32,
    outstanding: usize,
    outgoing: VecDeque<Pdu>,
    /// Of the first of those.
    sent_bytes: usize,
    incoming: Vec<u8>,
    /// The start of a header, at the start of `incoming`.
    kept_bytes: usize,
    /// What has yet to come of the last PDU's data.
    skipped_bytes: usize,
}

impl Queue {
    pub fn new(stream: TcpStream, in_capsule_bytes: u32, max_data_bytes: u32) -> Self {
        stream.set_nonblocking(true).unwrap();
        Self {
            stream,
            in_capsule_bytes,
            max_data_bytes,
            outstanding: 0,
            outgoing: VecDeque::new(),
            sent_bytes: 0,
            incoming: vec![0; RECEIVE_BYTES],
            kept_bytes: 0,
            skipped_bytes: 0,
        }
    }

    pub fn submit(&mut self, cid: u16, command: Command, bytes: u32) {
        let carried =
            command.direction() == Direction::ToController && bytes <= self.in_capsule_bytes;
        let kind = if carried { SglKind::IN_CAPSULE } else { SglKind::TRANSPORT };
        let command = Command { cid: cid.into(), sgl: Sgl::unkeyed(kind, 0, bytes), ..command };
        self.push(PduType::CAPSULE_CMD, 0, command.as_bytes(), if carried { bytes } else { 0 });
        self.outstanding += 1;
    }

    /// Sends and receives once, and adds the IDs of the commands that were answered.
    pub fn advance(&mut self, payload: &[u8], answered: &mut Vec<u16>) {
        if !self.outgoing.is_empty() {
            self.send(payload);
        }
        if self.outstanding > 0 {
            self.receive(answered);
        }
    }

    /// What must happen before `advance` can do more.
    pub fn readiness(&self) -> PollFd<'_> {
        let room = if self.outgoing.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.stream, PollFlags::IN | room)
    }

    fn push(&mut self, kind: PduType, flags: u8, specific: &[u8], data_bytes: u32) {
        let hlen = (HEADER_BYTES + specific.len()) as u8;
        let (pdo, plen) = (if data_bytes == 0 { 0 } else { hlen }, u32::from(hlen) + data_bytes);
        let common = Header { kind, flags, hlen, pdo, plen: plen.into() };
        let mut header = [0; HEADER_BYTES + size_of::<Command>()];
        header[..HEADER_BYTES].copy_from_slice(common.as_bytes());
        header[HEADER_BYTES..hlen.into()].copy_from_slice(specific);
        let (header_bytes, data_bytes) = (hlen.into(), data_bytes as usize);
        self.outgoing.push_back(Pdu { header, header_bytes, data_bytes });
    }

    fn send(&mut self, payload: &[u8]) {
        let (mut slices, mut count) = ([IoSlice::new(&[]); 2 * PDUS_FOR_EACH_SEND], 0);
        for pdu in self.outgoing.iter().take(PDUS_FOR_EACH_SEND) {
            slices[count] = IoSlice::new(&pdu.header[..pdu.header_bytes]);
            slices[count + 1] = IoSlice::new(&payload[..pdu.data_bytes]);
            count += 1 + usize::from(pdu.data_bytes > 0);
        }
        let mut unsent = &mut slices[..count];
        IoSlice::advance_slices(&mut unsent, self.sent_bytes);
        self.sent_bytes += moved(self.stream.write_vectored(unsent));
        while let Some(pdu) = self.outgoing.front()
            && let Some(rest) = self.sent_bytes.checked_sub(pdu.header_bytes + pdu.data_bytes)
        {
            self.sent_bytes = rest;
            self.outgoing.pop_front();
        }
    }

    fn receive(&mut self, answered: &mut Vec<u16>) {
        let end = self.kept_bytes + moved(self.stream.read(&mut self.incoming[self.kept_bytes..]));
        let mut next = self.skipped_bytes;
        while next + INCOMING_HEADER_BYTES <= end {
            let (header, specific) = Header::read_from_prefix(&self.incoming[next..]).unwrap();
            match header.kind {
                PduType::C2H_DATA => {}
                PduType::R2T => self.supply(Transfer::read_from_prefix(specific).unwrap().0),
                PduType::CAPSULE_RESP => {
                    let (completion, _) = Completion::read_from_prefix(specific).unwrap();
                    assert!(completion.status().is_success(), "a command failed: {completion:?}");
                    answered.push(completion.cid.get());
                    self.outstanding -= 1;
                }
                other => panic!("the target sent a PDU of type {other:?}"),
            }
            next += header.plen.get() as usize;
        }
        (self.kept_bytes, self.skipped_bytes) =
            (end.saturating_sub(next), next.saturating_sub(end));
        self.incoming.copy_within(end - self.kept_bytes..end, 0);
    }

    fn supply(&mut self, asked: Transfer) {
        let end = asked.offset.get() + asked.length.get();
        for offset in (asked.offset.get()..end).step_by(self.max_data_bytes as usize) {
            let length = self.max_data_bytes.min(end - offset);
            let part = Transfer { offset: offset.into(), length: length.into(), ..asked };
            let flags = if offset + length == end { Header::LAST_PDU } else { 0 };
            self.push(PduType::H2C_DATA, flags, part.as_bytes(), length);
        }
    }
}

/// The bytes that a call moved.
fn moved(result: io::Result<usize>) -> usize {
    match result {
        Ok(0) => panic!("the target closed a connection"),
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
        Err(error) => panic!("a connection failed: {error}"),
    }
}
