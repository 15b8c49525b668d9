//! The protocol data units of NVMe/TCP.

use crate::le::{U16, U32};

open_enum! {
    PduType(u8) {
        IC_REQ = 0,
        IC_RESP = 1,
        H2C_TERM_REQ = 2,
        C2H_TERM_REQ = 3,
        CAPSULE_CMD = 4,
        CAPSULE_RESP = 5,
        H2C_DATA = 6,
        C2H_DATA = 7,
        R2T = 9,
    }
}

wire_struct! {
    /// The start of every PDU.
    Header[8] {
        pub kind: PduType,
        pub flags: u8,
        pub hlen: u8,
        pub pdo: u8,
        pub plen: U32,
    }
}

impl Header {
    /// These two are also the bits of an [`Initialize`]'s `dgst`.
    pub const HDGST: u8 = 1;
    pub const DDGST: u8 = 1 << 1;
    pub const LAST_PDU: u8 = 1 << 2;
    pub const SUCCESS: u8 = 1 << 3;
}

wire_struct! {
    /// ICReq and ICResp.
    Initialize[128] {
        pub header: Header,
        pub pfv: U16,
        /// Data alignment, in dwords.
        pub pda_0based: u8,
        pub dgst: u8,
        /// MAXR2T from the host, MAXH2CDATA from the controller.
        pub limit: U32,
        pub reserved: [u8; 112],
    }
}

wire_struct! {
    /// What follows the header in H2CData, C2HData and R2T.
    Transfer[16] {
        pub cccid: U16,
        pub ttag: U16,
        pub offset: U32,
        pub length: U32,
        pub reserved: U32,
    }
}

wire_struct! {
    /// What follows the header in a termination request.
    Terminate[16] {
        pub fes: U16,
        /// The offset of the field in error.
        pub fei: U32,
        pub reserved: [u8; 10],
    }
}

open_enum! {
    /// A fatal error status.
    Fes(u16) {
        INVALID_HEADER_FIELD = 1,
        SEQUENCE_ERROR = 2,
        HEADER_DIGEST_ERROR = 3,
        DATA_OUT_OF_RANGE = 4,
        DATA_LIMIT_EXCEEDED = 5,
        UNSUPPORTED_PARAMETER = 6,
    }
}
