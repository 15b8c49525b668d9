//! Reservation commands and the reservation status.

use bitfield_struct::bitfield;

use crate::le::{U16, U32, U64};

open_enum! {
    /// A reservation's type.
    Rtype(u8) {
        WRITE_EXCLUSIVE = 1,
        EXCLUSIVE_ACCESS = 2,
        WRITE_EXCLUSIVE_REGISTRANTS_ONLY = 3,
        EXCLUSIVE_ACCESS_REGISTRANTS_ONLY = 4,
        WRITE_EXCLUSIVE_ALL_REGISTRANTS = 5,
        EXCLUSIVE_ACCESS_ALL_REGISTRANTS = 6,
    }
}

impl Rtype {
    pub fn is_valid(self) -> bool {
        (1..=6).contains(&self.0)
    }

    /// Whether it keeps outsiders from reading too.
    pub fn excludes_reads(self) -> bool {
        self.0.is_multiple_of(2)
    }

    pub fn admits_registrants(self) -> bool {
        self >= Self::WRITE_EXCLUSIVE_REGISTRANTS_ONLY
    }

    /// Whether every registrant holds it.
    pub fn held_by_all(self) -> bool {
        self >= Self::WRITE_EXCLUSIVE_ALL_REGISTRANTS
    }
}

/// Dword 10 of Reservation Register, Acquire and Release.
#[bitfield(u32)]
pub struct Dword10 {
    #[bits(3)]
    pub action: u8,
    /// Ignore Existing Key.
    pub iekey: bool,
    #[bits(4)]
    __: u8,
    pub rtype: u8,
    #[bits(14)]
    __: u16,
    #[bits(2)]
    pub cptpl: u8,
}

impl Dword10 {
    pub const REGISTER: u8 = 0;
    pub const UNREGISTER: u8 = 1;
    pub const REPLACE: u8 = 2;
    pub const ACQUIRE: u8 = 0;
    pub const PREEMPT: u8 = 1;
    pub const PREEMPT_AND_ABORT: u8 = 2;
    pub const RELEASE: u8 = 0;
    pub const CLEAR: u8 = 1;
    pub const CPTPL_KEEP: u8 = 0;
    pub const CPTPL_CLEAR: u8 = 2;
    pub const CPTPL_SET: u8 = 3;
}

open_enum! {
    /// The type of a reservation notification, which is also its bit in the notification mask.
    Notice(u8) {
        REGISTRATION_PREEMPTED = 1,
        RESERVATION_RELEASED = 2,
        RESERVATION_PREEMPTED = 3,
    }
}

wire_struct! {
    /// The head of an extended Reservation Report.
    Report[64] {
        pub generation: U32,
        pub rtype: Rtype,
        pub regctl: U16,
        pub reserved7: [u8; 2],
        pub ptpls: u8,
        pub reserved10: [u8; 54],
    }
}

wire_struct! {
    RegisteredController[64] {
        /// 0xffff for a host that has no controller now.
        pub cntlid: U16,
        /// Bit 0: it holds the reservation.
        pub rcsts: u8,
        pub reserved3: [u8; 5],
        pub rkey: U64,
        pub hostid: [u8; 16],
        pub reserved32: [u8; 32],
    }
}
