//! I/O commands of the NVM and Zoned Namespace command sets.

use bitfield_struct::bitfield;

use crate::Command;
use crate::le::{U16, U32, U64};

open_enum! {
    /// The opcode of a command on an I/O queue.
    Opcode(u8) {
        FLUSH = 0x00,
        WRITE = 0x01,
        READ = 0x02,
        COMPARE = 0x05,
        WRITE_ZEROES = 0x08,
        DATASET_MANAGEMENT = 0x09,
        VERIFY = 0x0c,
        RESERVATION_REGISTER = 0x0d,
        RESERVATION_REPORT = 0x0e,
        RESERVATION_ACQUIRE = 0x11,
        RESERVATION_RELEASE = 0x15,
        COPY = 0x19,
        ZONE_MANAGEMENT_SEND = 0x79,
        ZONE_MANAGEMENT_RECEIVE = 0x7a,
        ZONE_APPEND = 0x7d,
    }
}

/// Dword 12 of Read, Write, Compare, Verify, Write Zeroes and Zone Append.
#[bitfield(u32)]
pub struct BlockDword12 {
    pub nlb_0based: u16,
    #[bits(9)]
    __: u16,
    /// Write Zeroes only: deallocate.
    pub deac: bool,
    #[bits(4)]
    pub prinfo: u8,
    pub fua: bool,
    pub lr: bool,
}

/// The field PRINFO: which parts of each block's tuple to check, and who makes it.
#[bitfield(u8)]
pub struct ProtectionInformation {
    pub reference_tag: bool,
    pub application_tag: bool,
    pub guard: bool,
    /// The controller inserts and strips the tuples.
    pub pract: bool,
    #[bits(4)]
    __: u8,
}

impl Command {
    pub fn protection_information(&self) -> ProtectionInformation {
        self.block_dword12().prinfo().into()
    }
}

/// Dword 10 of Dataset Management.
#[bitfield(u32)]
pub struct DsmDword10 {
    pub nr_0based: u8,
    #[bits(24)]
    __: u32,
}

/// Dword 11 of Dataset Management.
#[bitfield(u32)]
pub struct DsmDword11 {
    pub idr: bool,
    pub idw: bool,
    /// Deallocate.
    pub ad: bool,
    #[bits(29)]
    __: u32,
}

/// Dword 12 of Copy.
#[bitfield(u32)]
pub struct CopyDword12 {
    pub nr_0based: u8,
    #[bits(4)]
    pub desfmt: u8,
    #[bits(18)]
    __: u32,
    pub fua: bool,
    pub lr: bool,
}

/// Dword 13 of Zone Management Send and Zone Management Receive.
#[bitfield(u32)]
pub struct ZoneDword13 {
    pub action: u8,
    /// Select All in a Send; the zone state to list in a Receive.
    pub specific: u8,
    pub partial: bool,
    #[bits(15)]
    __: u16,
}

wire_struct! {
    /// One range of Dataset Management.
    DsmRange[16] {
        pub attributes: U32,
        pub nlb: U32,
        pub slba: U64,
    }
}

wire_struct! {
    /// One source range of Copy, in descriptor format 0.
    CopyRange[32] {
        pub reserved0: U64,
        pub slba: U64,
        pub nlb_0based: U16,
        pub reserved18: [u8; 14],
    }
}

impl Command {
    /// The starting block in dwords 10 and 11; Copy's destination.
    #[inline]
    pub fn slba(&self) -> u64 {
        u64::from(self.cdw11.get()) << 32 | u64::from(self.cdw10.get())
    }

    #[inline]
    pub fn set_slba(&mut self, slba: u64) {
        self.cdw10.set(slba as u32);
        self.cdw11.set((slba >> 32) as u32);
    }

    #[inline]
    pub fn block_dword12(&self) -> BlockDword12 {
        self.cdw12.get().into()
    }

    #[inline]
    pub fn blocks(&self) -> u32 {
        u32::from(self.block_dword12().nlb_0based()) + 1
    }
}
