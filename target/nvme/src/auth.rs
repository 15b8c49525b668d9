//! The messages of DH-HMAC-CHAP.

use crate::Command;
use crate::le::{U16, U32};

/// The messages that every protocol shares: Negotiate and the failures.
pub const TYPE_COMMON: u8 = 0;
pub const TYPE_DHCHAP: u8 = 1;
pub const PROTOCOL_DHCHAP: u8 = 1;
/// In Negotiate's `sc_c`: the transaction is to make a key for TLS.
pub const NEW_TLS_PSK: u8 = 2;
pub const REPLACE_TLS_PSK: u8 = 3;

impl Command {
    /// Dword 10 of Authentication Send and Receive for NVMe in-band authentication.
    pub const AUTHENTICATION_DWORD10: u32 = 0xe901_0100;
}

open_enum! {
    MessageId(u8) {
        NEGOTIATE = 0x00,
        CHALLENGE = 0x01,
        REPLY = 0x02,
        SUCCESS1 = 0x03,
        SUCCESS2 = 0x04,
        FAILURE2 = 0xf0,
        FAILURE1 = 0xf1,
    }
}

open_enum! {
    /// The explanation in a failure message.
    Reason(u8) {
        FAILED = 1,
        PROTOCOL_UNUSABLE = 2,
        CONCATENATION_MISMATCH = 3,
        HASH_UNUSABLE = 4,
        GROUP_UNUSABLE = 5,
        INCORRECT_PAYLOAD = 6,
        INCORRECT_MESSAGE = 7,
    }
}

wire_struct! {
    /// The start of every message.
    Header[6] {
        pub auth_type: u8,
        pub auth_id: MessageId,
        pub reserved: U16,
        pub t_id: U16,
    }
}

wire_struct! {
    /// Followed by its protocol descriptors.
    Negotiate[8] {
        pub header: Header,
        pub sc_c: u8,
        pub napd: u8,
    }
}

wire_struct! {
    Protocol[64] {
        pub authid: u8,
        pub reserved: u8,
        pub halen: u8,
        pub dhlen: u8,
        pub hashes: [u8; 30],
        pub groups: [u8; 30],
    }
}

wire_struct! {
    /// Followed by the challenge and the controller's public value.
    Challenge[16] {
        pub header: Header,
        pub hl: u8,
        pub reserved: u8,
        pub hashid: u8,
        pub dhgid: u8,
        pub dhvlen: U16,
        pub seqnum: U32,
    }
}

wire_struct! {
    /// Followed by the response, the host's challenge and the host's public value.
    Reply[16] {
        pub header: Header,
        pub hl: u8,
        pub reserved7: u8,
        pub cvalid: u8,
        pub reserved9: u8,
        pub dhvlen: U16,
        pub seqnum: U32,
    }
}

wire_struct! {
    /// Followed by the controller's response.
    Success1[16] {
        pub header: Header,
        pub hl: u8,
        pub reserved7: u8,
        pub rvalid: u8,
        pub reserved9: [u8; 7],
    }
}

wire_struct! {
    Failure[8] {
        pub header: Header,
        /// Always 1.
        pub rcode: u8,
        pub rcodeex: Reason,
    }
}
