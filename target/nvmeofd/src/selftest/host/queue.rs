//! A connected queue, and the memory of its commands.

use std::io;

use controller::Transport;
use memory::{Confined, Memory, Span};
use nvme::fabrics::{Connect, ConnectData, Connected, Fctype};
use nvme::{Command, Completion, Flags, Qid};
use zerocopy::{IntoBytes, transmute};

use super::link::{Carriage, HEADROOM_BYTES, Link, SLOTS};
use super::rdma::Rdma;
use super::tcp::Tcp;
use crate::selftest::plan::Plan;

/// The data of all the commands that an I/O queue has at once.
const DATA_BYTES: u32 = 4 << 20;

pub struct Queue {
    link: Box<dyn Link>,
    pub memory: Confined,
}

impl Queue {
    /// Also returns the controller's ID.
    pub fn connect(plan: &Plan, qid: Qid, cntlid: u16) -> io::Result<(Self, u16)> {
        let (entries, data_bytes) =
            if qid == Qid::ADMIN { (SLOTS, 0) } else { (2 * SLOTS, DATA_BYTES) };
        let bytes = data_bytes + (2 * u32::from(SLOTS) + 1) * HEADROOM_BYTES;
        let memory = Memory::new(bytes as usize)?;
        let link: Box<dyn Link> = match plan.transport() {
            Transport::Rdma => Box::new(Rdma::connect(plan.address, qid, entries, &memory)?),
            Transport::Tcp => Box::new(Tcp::connect(plan.address)?),
        };
        let mut queue = Self { link, memory: Confined::new(memory) };
        let connect = Connect {
            opcode: Command::FABRICS,
            fctype: Fctype::CONNECT,
            qid: qid.0.into(),
            sqsize_0based: (entries - 1).into(),
            ..Connect::default()
        };
        let data = ConnectData {
            hostid: plan.host_id,
            cntlid: cntlid.into(),
            subnqn: plan.subsystem().to_field(),
            hostnqn: plan.host().to_field(),
            ..ConnectData::default()
        };
        let buffer = Self::buffer(0, size_of_val(&data) as u32);
        queue.memory.write(buffer.offset, data.as_bytes());
        // Over TCP, Connect's data must be in its capsule.
        let carriage = if plan.rdma { Carriage::Fetched } else { Carriage::InCapsule };
        let result = queue.run("Connect", transmute!(connect), buffer, carriage)?;
        Ok((queue, Connected::from_bits(result as u32).cntlid()))
    }

    /// Commands that run at once must all be of one size.
    pub fn buffer(slot: u16, bytes: u32) -> Span {
        let stride = HEADROOM_BYTES + bytes.next_multiple_of(HEADROOM_BYTES);
        Span { offset: 2 * HEADROOM_BYTES + u32::from(slot) * stride, length: bytes }
    }

    pub fn send(
        &mut self,
        slot: u16,
        command: Command,
        data: Span,
        carriage: Carriage,
    ) -> io::Result<()> {
        let command = Command { cid: slot.into(), flags: Flags::SGL, ..command };
        self.link.send(&mut self.memory, command, data, carriage)
    }

    pub fn receive(&mut self) -> io::Result<Completion> {
        self.link.receive(&mut self.memory)
    }

    /// Runs one command that must succeed, and returns its result.
    pub fn run(
        &mut self,
        name: &str,
        command: Command,
        data: Span,
        carriage: Carriage,
    ) -> io::Result<u64> {
        let completion = self.send(0, command, data, carriage).and_then(|()| self.receive());
        let completion =
            completion.map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        match completion.status() {
            status if status.is_success() => Ok(completion.result.get()),
            status => Err(io::Error::other(format!("{name} ended with {status:?}"))),
        }
    }

    pub fn run_without_data(&mut self, name: &str, command: Command) -> io::Result<u64> {
        self.run(name, command, Self::buffer(0, 0), Carriage::Fetched)
    }
}
