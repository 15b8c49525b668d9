//! The host's side of NVMe/TCP, without digests.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use memory::{Confined, Span};
use nvme::tcp::{Header, Initialize, PduType, Transfer};
use nvme::{Command, Completion, Sgl, SglKind, Status};
use zerocopy::{FromBytes, IntoBytes};

use super::link::{Carriage, Link, PATIENCE, SLOTS, silent, stray};

pub struct Tcp {
    input: BufReader<TcpStream>,
    output: BufWriter<TcpStream>,
    /// MAXH2CDATA.
    piece_bytes: u32,
    buffers: [Span; SLOTS as usize],
}

impl Tcp {
    pub fn connect(target: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&target, PATIENCE)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let (input, output) = (BufReader::new(stream.try_clone()?), BufWriter::new(stream));
        let mut tcp = Self { input, output, piece_bytes: 0, buffers: Default::default() };
        let request = Initialize::default();
        tcp.put(PduType::IC_REQ, 0, &request.as_bytes()[size_of::<Header>()..], &[])?;
        let response: Initialize = tcp.take()?;
        tcp.piece_bytes = response.limit.get();
        let sound = response.header.kind == PduType::IC_RESP && tcp.piece_bytes > 0;
        if sound { Ok(tcp) } else { Err(stray()) }
    }

    fn put(&mut self, kind: PduType, flags: u8, specific: &[u8], data: &[u8]) -> io::Result<()> {
        let hlen = (size_of::<Header>() + specific.len()) as u8;
        let pdo = if data.is_empty() { 0 } else { hlen };
        let plen = (u32::from(hlen) + data.len() as u32).into();
        let header = Header { kind, flags, hlen, pdo, plen };
        let mut parts = [header.as_bytes(), specific, data].into_iter();
        let written = parts.try_for_each(|part| self.output.write_all(part));
        written.and_then(|()| self.output.flush()).map_err(explained)
    }

    fn take<T: FromBytes>(&mut self) -> io::Result<T> {
        T::read_from_io(&mut self.input).map_err(explained)
    }

    /// The part of its command's buffer that a PDU names.
    fn part(&self, transfer: &Transfer) -> io::Result<Span> {
        let (offset, length) = (transfer.offset.get(), transfer.length.get());
        let holds = |own: &&Span| offset.saturating_add(length) <= own.length;
        let buffer = self.buffers.get(usize::from(transfer.cccid.get())).filter(holds);
        Ok(buffer.ok_or_else(stray)?.part(offset, length))
    }

    fn supply(&mut self, memory: &Confined, asked: Transfer) -> io::Result<()> {
        let data = memory.bytes(self.part(&asked)?);
        let (mut offset, end) = (asked.offset.get(), asked.offset.get() + asked.length.get());
        for piece in data.chunks(self.piece_bytes as usize) {
            let length = piece.len() as u32;
            let transfer = Transfer { offset: offset.into(), length: length.into(), ..asked };
            offset += length;
            let flags = if offset == end { Header::LAST_PDU } else { 0 };
            self.put(PduType::H2C_DATA, flags, transfer.as_bytes(), piece)?;
        }
        Ok(())
    }
}

impl Link for Tcp {
    fn send(
        &mut self,
        memory: &mut Confined,
        mut command: Command,
        data: Span,
        carriage: Carriage,
    ) -> io::Result<()> {
        let (kind, inside) = match carriage {
            Carriage::InCapsule => (SglKind::IN_CAPSULE, data),
            _ => (SglKind::TRANSPORT, Span::default()),
        };
        command.sgl = Sgl::unkeyed(kind, 0, data.length);
        self.buffers[usize::from(command.cid.get())] = data;
        self.put(PduType::CAPSULE_CMD, 0, command.as_bytes(), &memory.bytes(inside))
    }

    fn receive(&mut self, memory: &mut Confined) -> io::Result<Completion> {
        loop {
            let header: Header = self.take()?;
            match header.kind {
                PduType::CAPSULE_RESP => return self.take(),
                PduType::R2T => self.take().and_then(|asked| self.supply(memory, asked))?,
                PduType::C2H_DATA => {
                    let transfer: Transfer = self.take()?;
                    let mut buffer = memory.bytes_mut(self.part(&transfer)?);
                    self.input.read_exact(&mut buffer).map_err(explained)?;
                    if header.flags & Header::SUCCESS != 0 {
                        return Ok(Completion::new(0, 0, 0, transfer.cccid, Status::SUCCESS));
                    }
                }
                other => return Err(io::Error::other(format!("the target sent {other:?}"))),
            }
        }
    }
}

fn explained(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => silent(),
        ErrorKind::UnexpectedEof => io::Error::other("the connection ended"),
        _ => error,
    }
}
