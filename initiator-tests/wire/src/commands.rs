//! Commands, laid out from the specification's tables.

use nvme::fabrics::{Connect, ConnectData, Fctype};
use nvme::{Command, Flags, Fuse, Nqn};
use zerocopy::{IntoBytes, transmute};

use crate::host_nqn;

/// `dwords` start at dword 10.
pub fn command(opcode: u8, nsid: u32, dwords: &[u32]) -> Command {
    let mut words = [0u32; 16];
    words[10..][..dwords.len()].copy_from_slice(dwords);
    Command { opcode, flags: Flags::SGL, nsid: nsid.into(), ..transmute!(words.map(u32::to_le)) }
}

pub const FLUSH: u8 = 0x00;
pub const WRITE: u8 = 0x01;
pub const READ: u8 = 0x02;
pub const COMPARE: u8 = 0x05;
pub const WRITE_ZEROES: u8 = 0x08;
pub const VERIFY: u8 = 0x0c;
pub const KEEP_ALIVE: u8 = 0x18;
pub const EVENT_REQUEST: u8 = 0x0c;

pub fn blocks(opcode: u8, nsid: u32, slba: u64, count: u32) -> Command {
    command(opcode, nsid, &[slba as u32, (slba >> 32) as u32, count - 1])
}

pub fn fua(mut command: Command) -> Command {
    command.cdw12 |= 1 << 30;
    command
}

pub fn fused(command: Command, fuse: Fuse) -> Command {
    Command { flags: command.flags.with_fuse(fuse), ..command }
}

/// Dataset Management, with its list of starts and lengths.
pub fn deallocate(nsid: u32, ranges: &[(u64, u32)]) -> (Command, Vec<u8>) {
    let list = ranges.iter().flat_map(|(slba, count)| {
        [&[0; 4][..], &count.to_le_bytes(), &slba.to_le_bytes()].concat()
    });
    (command(0x09, nsid, &[ranges.len() as u32 - 1, 4]), list.collect())
}

pub fn copy(nsid: u32, to: u64, ranges: &[(u64, u32)]) -> (Command, Vec<u8>) {
    let list = ranges.iter().flat_map(|(slba, count)| {
        [&[0; 8][..], &slba.to_le_bytes(), &(count - 1).to_le_bytes(), &[0; 12]].concat()
    });
    (blocks(0x19, nsid, to, ranges.len() as u32), list.collect())
}

pub fn identify(cns: u32, nsid: u32) -> Command {
    command(0x06, nsid, &[cns])
}

pub fn log(lid: u32, nsid: u32, offset: u32, bytes: u32) -> Command {
    let dwords = bytes / 4 - 1;
    command(0x02, nsid, &[lid | dwords << 16, dwords >> 16, offset])
}

pub fn get_feature(fid: u32, nsid: u32) -> Command {
    command(0x0a, nsid, &[fid])
}

pub fn set_feature(fid: u32, nsid: u32, value: u32) -> Command {
    command(0x09, nsid, &[fid, value])
}

pub const REGISTER: u8 = 0x0d;
pub const ACQUIRE: u8 = 0x11;
pub const RELEASE: u8 = 0x15;

/// A reservation command on namespace 1, with its keys.
pub fn reservation(opcode: u8, dword10: u32, keys: &[u64]) -> (Command, Vec<u8>) {
    (command(opcode, 1, &[dword10]), keys.iter().flat_map(|key| key.to_le_bytes()).collect())
}

pub fn get_property(offset: u32, wide: bool) -> Command {
    command(0x7f, 0x04, &[wide.into(), offset])
}

/// Writes CC.
pub fn configure(value: u32) -> Command {
    command(0x7f, 0x00, &[0, 0x14, value])
}

/// Enabled, with every command set and the usual entry sizes.
pub const ENABLE: u32 = 0x0046_0061;

/// What a Connect says.
#[derive(Clone)]
pub struct Hello {
    pub subsystem: String,
    pub host: u8,
    pub qid: u16,
    pub cntlid: u16,
    pub entries: u16,
    pub kato_ms: u32,
}

impl Hello {
    pub fn admin(host: u8) -> Self {
        Self { subsystem: crate::NQN.into(), host, qid: 0, cntlid: 0xffff, entries: 32, kato_ms: 0 }
    }

    pub fn io(&self, cntlid: u16, qid: u16) -> Self {
        Self { qid, cntlid, ..self.clone() }
    }

    pub fn connect(&self) -> (Command, Vec<u8>) {
        let connect = Connect {
            opcode: 0x7f,
            flags: Flags::SGL,
            fctype: Fctype::CONNECT,
            qid: self.qid.into(),
            sqsize_0based: (self.entries - 1).into(),
            kato_ms: self.kato_ms.into(),
            ..Connect::default()
        };
        let field = |text: &str| text.parse::<Nqn>().unwrap().to_field();
        let data = ConnectData {
            hostid: [self.host; 16],
            cntlid: self.cntlid.into(),
            subnqn: field(&self.subsystem),
            hostnqn: field(&host_nqn(self.host)),
            ..ConnectData::default()
        };
        (transmute!(connect), data.as_bytes().into())
    }
}
