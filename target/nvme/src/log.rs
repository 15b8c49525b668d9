//! Get Log Page and its pages.

use bitfield_struct::bitfield;

use crate::Command;
use crate::identify::Csi;
use crate::le::{U16, U32, U64, U128};

open_enum! {
    /// A log page's ID.
    Lid(u8) {
        SUPPORTED_PAGES = 0x00,
        ERROR = 0x01,
        SMART = 0x02,
        FIRMWARE_SLOT = 0x03,
        CHANGED_NAMESPACES = 0x04,
        COMMAND_EFFECTS = 0x05,
        ANA = 0x0c,
        FEATURE_EFFECTS = 0x12,
        DISCOVERY = 0x70,
        RESERVATION_NOTIFICATION = 0x80,
    }
}

/// The fields of a Get Log Page.
#[derive(Clone, Copy, Debug)]
pub struct GetLogPage {
    pub lid: Lid,
    pub lsp: u8,
    /// Retain the asynchronous event.
    pub rae: bool,
    pub bytes: u64,
    pub offset: u64,
    pub offset_is_index: bool,
    pub csi: Csi,
}

impl From<&Command> for GetLogPage {
    fn from(command: &Command) -> Self {
        let (dword10, dword14) = (command.cdw10.get(), command.cdw14.get());
        let numd_0based = command.cdw11.get() << 16 | dword10 >> 16;
        Self {
            lid: Lid(dword10 as u8),
            lsp: (dword10 >> 8) as u8 & 0x7f,
            rae: dword10 & 1 << 15 != 0,
            bytes: (u64::from(numd_0based) + 1) * 4,
            offset: u64::from(command.cdw13.get()) << 32 | u64::from(command.cdw12.get()),
            offset_is_index: dword14 & 1 << 23 != 0,
            csi: Csi((dword14 >> 24) as u8),
        }
    }
}

wire_struct! {
    ErrorEntry[64] {
        pub error_count: U64,
        pub sqid: U16,
        pub cid: U16,
        /// The status field, above the phase tag.
        pub status: U16,
        pub parameter_location: U16,
        pub lba: U64,
        pub nsid: U32,
        pub reserved28: [u8; 36],
    }
}

wire_struct! {
    Smart[512] {
        pub critical_warning: u8,
        pub temperature_kelvin: U16,
        pub available_spare: u8,
        pub spare_threshold: u8,
        pub percentage_used: u8,
        pub reserved6: [u8; 26],
        /// In thousands of 512-byte units, rounded up.
        pub data_units_read: U128,
        pub data_units_written: U128,
        pub host_reads: U128,
        pub host_writes: U128,
        pub busy_minutes: U128,
        pub power_cycles: U128,
        pub power_on_hours: U128,
        pub unsafe_shutdowns: U128,
        pub media_errors: U128,
        pub error_log_entries: U128,
        pub reserved192: [u8; 320],
    }
}

wire_struct! {
    FirmwareSlots[512] {
        pub afi: u8,
        pub reserved1: [u8; 7],
        pub frs: [[u8; 8]; 7],
        pub reserved64: [u8; 448],
    }
}

/// One command's entry in the effects log.
#[bitfield(u32)]
pub struct Effects {
    pub csupp: bool,
    /// It may change blocks.
    pub lbcc: bool,
    #[bits(30)]
    __: u32,
}

wire_struct! {
    CommandEffects[4096] {
        pub acs: [U32; 256],
        pub iocs: [U32; 256],
        pub reserved: [u8; 2048],
    }
}

wire_struct! {
    AnaHeader[16] {
        pub chgcnt: U64,
        pub ngrps: U16,
        pub reserved: [u8; 6],
    }
}

wire_struct! {
    /// Followed by its namespace IDs.
    AnaGroup[32] {
        pub grpid: U32,
        pub nnsids: U32,
        pub chgcnt: U64,
        pub state: u8,
        pub reserved: [u8; 15],
    }
}

wire_struct! {
    ReservationNotification[64] {
        pub count: U64,
        pub kind: u8,
        pub available: u8,
        pub reserved10: U16,
        pub nsid: U32,
        pub reserved16: [u8; 48],
    }
}
