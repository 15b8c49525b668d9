//! A host that uses the namespaces, and tells the oracles what it hears.

use std::collections::BTreeMap;

use nvme::Command;
use uuid::Uuid;
use wire::commands::{FLUSH, READ, REGISTER, WRITE, blocks, command, fua, reservation};
use wire::{Answer, Data};

use super::connection::Connection;
use super::data_oracle::{Request, Sent};
use super::process::Process;
use crate::disk::{BLOCK, decode, encode};

/// In a registration: keep it through a power cut.
const PERSIST: u32 = 0b11 << 30;
const RESERVATION_REPORT: u8 = 0x0e;
/// In a report: with host IDs of 128 bits.
const EXTENDED: u32 = 1;
const REPORT_BYTES: usize = 64;

enum Purpose {
    Register(u32, Uuid),
    Report,
    /// Nothing is promised where the namespace is not served.
    Io(u32, Request, Option<Sent>),
}

#[derive(Default)]
pub struct Host {
    connection: Connection<Purpose>,
    /// The status of the last Flush of each namespace.
    pub flushes: BTreeMap<u32, u16>,
    /// In the last Reservation Report that succeeded.
    pub registrants: Option<u16>,
}

impl Host {
    pub fn connect(&mut self, process: &Process) {
        self.connection.connect(&process.engine);
    }

    pub fn is_idle(&self) -> bool {
        self.connection.is_idle()
    }

    pub fn register(&mut self, process: &Process, nsid: u32) {
        let Some(queue) = self.connection.choose_queue(&process.engine) else { return };
        let (command, keys) = reservation(REGISTER, PERSIST, &[0, 1]);
        let purpose = Purpose::Register(nsid, process.setup.namespaces.borrow_mut().get(nsid).uuid);
        self.connection.send(
            &process.engine,
            queue,
            Command { nsid: nsid.into(), ..command },
            Data::InCapsule(&keys),
            purpose,
        );
    }

    pub fn report(&mut self, process: &Process, nsid: u32) {
        let Some(queue) = self.connection.choose_queue(&process.engine) else { return };
        let report = command(RESERVATION_REPORT, nsid, &[REPORT_BYTES as u32 / 4 - 1, EXTENDED]);
        self.connection.send(
            &process.engine,
            queue,
            report,
            Data::In(REPORT_BYTES),
            Purpose::Report,
        );
    }

    pub fn request(&mut self, process: &Process, nsid: u32, request: Request) {
        let written = |request: Request| match request {
            Request::Write { block, .. } => Some(block),
            _ => None,
        };
        // Two writes of one block could land in either order.
        let clashes = |purpose: &mut Purpose| {
            matches!(*purpose, Purpose::Io(own, other, _)
                if own == nsid && written(other).is_some() && written(other) == written(request))
        };
        let queue = self
            .connection
            .choose_queue(&process.engine)
            .filter(|_| !self.connection.pending().any(clashes));
        let (Some(queue), setup) = (queue, &process.setup) else { return };
        let sent = setup
            .serving(nsid)
            .map(|store| setup.data.borrow_mut().send(&setup.computer.get(), nsid, store));
        let bytes;
        let (command, data) = match request {
            Request::Read { block } => (blocks(READ, nsid, block as u64, 1), Data::In(BLOCK)),
            Request::Write { block, value, fua: durable } => {
                let write = blocks(WRITE, nsid, block as u64, 1);
                bytes = encode([value].into_iter());
                (if durable { fua(write) } else { write }, Data::InCapsule(&bytes))
            }
            Request::Flush => (command(FLUSH, nsid, &[]), Data::None),
        };
        self.connection.send(
            &process.engine,
            queue,
            command,
            data,
            Purpose::Io(nsid, request, sent),
        );
        self.mark_those_beside_fua(nsid);
    }

    fn mark_those_beside_fua(&mut self, nsid: u32) {
        let any = self.connection.pending().any(|purpose| {
            matches!(*purpose, Purpose::Io(own, Request::Write { fua: true, .. }, _) if own == nsid)
        });
        for purpose in self.connection.pending() {
            if let Purpose::Io(own, _, Some(sent)) = purpose {
                sent.beside_fua |= any && *own == nsid;
            }
        }
    }

    /// Takes an answer, and returns whether there was any.
    pub fn listen(&mut self, process: &Process) -> bool {
        let mut connection = std::mem::take(&mut self.connection);
        let any = connection.listen(&process.engine, |own, answer| self.take(process, own, answer));
        self.connection = connection;
        any
    }

    fn take(&mut self, process: &Process, purpose: Purpose, answer: &Answer) {
        let setup = &process.setup;
        match (purpose, answer.code()) {
            (Purpose::Register(nsid, uuid), 0) => {
                let mut namespaces = setup.namespaces.borrow_mut();
                let expected = namespaces.get(nsid);
                expected.registered |= expected.uuid == uuid;
            }
            (Purpose::Report, 0) => {
                self.registrants = Some(u16::from_le_bytes([answer.data[5], answer.data[6]]))
            }
            (Purpose::Io(nsid, request, Some(sent)), code)
                if setup.serving(nsid) == Some(sent.store) =>
            {
                if request == Request::Flush {
                    self.flushes.insert(nsid, code);
                }
                let value = || match request {
                    Request::Read { .. } => decode(&answer.data).sum(),
                    _ => 0,
                };
                let outcome = if code == 0 { Ok(value()) } else { Err(code) };
                trace!("  namespace {nsid}: {request:?} gives {outcome:?}");
                setup.heed_confirmations();
                setup.data.borrow_mut().answer(&mut setup.computer.get(), &sent, request, outcome);
            }
            _ => {}
        }
    }
}
