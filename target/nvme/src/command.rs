//! The submission queue entry and its data pointer.

use bitfield_struct::bitfield;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::le::{U16, U32, U64};

wire_struct! {
    /// A submission queue entry in the common command format.
    Command[64] {
        pub opcode: u8,
        pub flags: Flags,
        /// Opaque to the controller: not an index.
        pub cid: U16,
        pub nsid: U32,
        pub cdw2: U32,
        pub cdw3: U32,
        pub mptr: U64,
        pub sgl: Sgl,
        pub cdw10: U32,
        pub cdw11: U32,
        pub cdw12: U32,
        pub cdw13: U32,
        pub cdw14: U32,
        pub cdw15: U32,
    }
}

impl Command {
    /// The opcode of every Fabrics command, on any queue.
    pub const FABRICS: u8 = 0x7f;

    /// Which way data moves: the low bits of the opcode, or of the Fabrics command type.
    #[inline]
    pub fn direction(&self) -> Direction {
        let code = if self.opcode == Self::FABRICS { self.fctype() } else { self.opcode };
        match code & 3 {
            0 => Direction::None,
            1 => Direction::ToController,
            2 => Direction::ToHost,
            _ => Direction::Both,
        }
    }

    /// The Fabrics command type, which stands where other commands start their NSID.
    #[inline]
    pub fn fctype(&self) -> u8 {
        self.nsid.as_bytes()[0]
    }
}

/// The direction of a command's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    None,
    ToController,
    ToHost,
    Both,
}

/// Bits 15:8 of command dword 0.
#[bitfield(u8)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Flags {
    #[bits(2)]
    pub fuse: Fuse,
    #[bits(4)]
    __: u8,
    #[bits(2)]
    pub psdt: u8,
}

impl Flags {
    /// An ordinary command on a fabric: SGLs, not fused.
    pub const SGL: Self = Self::new().with_psdt(1);
}

open_enum! {
    /// A command's place in a fused operation.
    Fuse(u8) {
        NORMAL = 0,
        FIRST = 1,
        SECOND = 2,
    }
}

impl Fuse {
    const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    const fn into_bits(self) -> u8 {
        self.0
    }
}

open_enum! {
    /// An SGL descriptor's type and sub type.
    SglKind(u8) {
        /// Data Block whose address is an offset into the capsule.
        IN_CAPSULE = 0x01,
        KEYED = 0x40,
        /// Keyed Data Block whose key the response should invalidate.
        KEYED_INVALIDATE = 0x4f,
        /// Transport SGL Data Block, as NVMe/TCP uses it.
        TRANSPORT = 0x5a,
    }
}

wire_struct! {
    /// An SGL descriptor.
    Sgl[16] {
        pub address: U64,
        /// A 32-bit length, or a 24-bit length and a key.
        specific: [u8; 7],
        pub kind: SglKind,
    }
}

impl Sgl {
    /// A descriptor with a 32-bit length.
    pub fn unkeyed(kind: SglKind, address: u64, length: u32) -> Self {
        let mut specific = [0; 7];
        specific[..4].copy_from_slice(&length.to_le_bytes());
        Self { address: address.into(), specific, kind }
    }

    /// A descriptor with a 24-bit length and a key.
    pub fn keyed(kind: SglKind, address: u64, length: u32, key: u32) -> Self {
        let mut sgl = Self::unkeyed(kind, address, length);
        sgl.specific[3..].copy_from_slice(&key.to_le_bytes());
        sgl
    }

    #[inline]
    pub fn length(&self) -> u32 {
        let [length @ .., _, _, _] = self.specific;
        u32::from_le_bytes(length)
    }

    #[inline]
    pub fn keyed_length(&self) -> u32 {
        self.length() & 0x00ff_ffff
    }

    #[inline]
    pub fn key(&self) -> u32 {
        let [_, _, _, key @ ..] = self.specific;
        u32::from_le_bytes(key)
    }
}
