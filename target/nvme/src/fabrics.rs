//! Fabrics commands, controller properties and discovery log pages.

use bitfield_struct::bitfield;

use crate::le::{U16, U32, U64};
use crate::{Flags, Sgl};

open_enum! {
    /// The type of a Fabrics command.
    Fctype(u8) {
        PROPERTY_SET = 0x00,
        CONNECT = 0x01,
        PROPERTY_GET = 0x04,
        AUTHENTICATION_SEND = 0x05,
        AUTHENTICATION_RECEIVE = 0x06,
    }
}

wire_struct! {
    Connect[64] {
        pub opcode: u8,
        pub flags: Flags,
        pub cid: U16,
        pub fctype: Fctype,
        pub reserved5: [u8; 19],
        pub sgl: Sgl,
        pub recfmt: U16,
        pub qid: U16,
        pub sqsize_0based: U16,
        pub cattr: u8,
        pub reserved47: u8,
        pub kato_ms: U32,
        pub reserved52: [u8; 12],
    }
}

impl Connect {
    pub const DISABLE_SQ_FLOW_CONTROL: u8 = 1 << 2;
}

wire_struct! {
    ConnectData[1024] {
        pub hostid: [u8; 16],
        pub cntlid: U16,
        pub reserved18: [u8; 238],
        pub subnqn: [u8; 256],
        pub hostnqn: [u8; 256],
        pub reserved768: [u8; 256],
    }
}

impl ConnectData {
    /// The CNTLID that asks for a new controller.
    pub const DYNAMIC: u16 = 0xffff;
}

/// Dword 0 of a successful Connect.
#[bitfield(u32)]
pub struct Connected {
    pub cntlid: u16,
    __: bool,
    /// Authentication is required.
    pub atr: bool,
    /// And with it, the making of a key for TLS.
    pub ascr: bool,
    #[bits(13)]
    __: u16,
}

/// Dword 0 of a Connect that failed for an invalid parameter.
#[bitfield(u32)]
pub struct InvalidParameter {
    /// The parameter's offset in bytes.
    pub ipo: u16,
    pub in_data: bool,
    #[bits(15)]
    __: u16,
}

wire_struct! {
    /// Property Get and Property Set.
    PropertyCommand[64] {
        pub opcode: u8,
        pub flags: Flags,
        pub cid: U16,
        pub fctype: Fctype,
        pub reserved5: [u8; 35],
        /// 0 for four bytes, 1 for eight.
        pub attrib: u8,
        pub reserved41: [u8; 3],
        pub ofst: U32,
        pub value: U64,
        pub reserved56: [u8; 8],
    }
}

open_enum! {
    /// A property's offset.
    Property(u32) {
        CAP = 0x00,
        VS = 0x08,
        CC = 0x14,
        CSTS = 0x1c,
        CRTO = 0x68,
    }
}

/// Controller Capabilities.
#[bitfield(u64)]
pub struct Cap {
    pub mqes_0based: u16,
    pub cqr: bool,
    #[bits(7)]
    __: u8,
    /// In units of 500 ms.
    pub to: u8,
    #[bits(5)]
    __: u8,
    pub css_nvm: bool,
    #[bits(5)]
    __: u8,
    pub css_io_command_sets: bool,
    #[bits(20)]
    __: u32,
}

/// Controller Configuration.
#[bitfield(u32)]
#[derive(PartialEq, Eq)]
pub struct Cc {
    pub en: bool,
    #[bits(3)]
    __: u8,
    #[bits(3)]
    pub css: u8,
    #[bits(4)]
    pub mps: u8,
    #[bits(3)]
    pub ams: u8,
    #[bits(2)]
    pub shn: u8,
    #[bits(4)]
    pub iosqes: u8,
    #[bits(4)]
    pub iocqes: u8,
    __: u8,
}

impl Cc {
    pub const CSS_NVM: u8 = 0;
    pub const CSS_ALL: u8 = 6;
}

/// Controller Status.
#[bitfield(u32)]
pub struct Csts {
    pub rdy: bool,
    pub cfs: bool,
    #[bits(2)]
    pub shst: u8,
    #[bits(28)]
    __: u32,
}

impl Csts {
    pub const SHUTDOWN_OCCURRING: u8 = 1;
    pub const SHUTDOWN_COMPLETE: u8 = 2;
}

wire_struct! {
    DiscoveryHeader[1024] {
        pub genctr: U64,
        pub numrec: U64,
        pub recfmt: U16,
        pub reserved18: [u8; 1006],
    }
}

wire_struct! {
    DiscoveryEntry[1024] {
        pub trtype: u8,
        pub adrfam: u8,
        pub subtype: u8,
        pub treq: u8,
        pub portid: U16,
        pub cntlid: U16,
        pub asqsz: U16,
        pub eflags: U16,
        pub reserved12: [u8; 20],
        pub trsvcid: [u8; 32],
        pub reserved64: [u8; 192],
        pub subnqn: [u8; 256],
        pub traddr: [u8; 256],
        pub tsas: [u8; 256],
    }
}

impl DiscoveryEntry {
    pub const TRTYPE_RDMA: u8 = 1;
    pub const TRTYPE_TCP: u8 = 3;
    pub const ADRFAM_IPV4: u8 = 1;
    pub const ADRFAM_IPV6: u8 = 2;
    pub const SUBTYPE_REFERRAL: u8 = 1;
    pub const SUBTYPE_NVM: u8 = 2;
    pub const SUBTYPE_CURRENT_DISCOVERY: u8 = 3;
    pub const TREQ_SQ_FLOW_CONTROL_OPTIONAL: u8 = 1 << 2;
    pub const TREQ_SECURE_CHANNEL_REQUIRED: u8 = 1;
    pub const TREQ_SECURE_CHANNEL_NOT_REQUIRED: u8 = 2;
    /// The first byte of `tsas`, for TCP.
    pub const SECTYPE_TLS13: u8 = 2;
    /// Every port of this discovery service gives the same records.
    pub const EFLAGS_DUPRETINFO: u16 = 1;
    /// Explicit persistent connections are supported.
    pub const EFLAGS_EPCSD: u16 = 2;
    /// Reliable connected, no provider named, addressed through the RDMA IP CM.
    pub const TSAS_RDMA: [u8; 3] = [1, 1, 1];
}
