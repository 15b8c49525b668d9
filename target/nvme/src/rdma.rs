//! The private data that the RDMA transport puts in connection manager messages.

use crate::le::U16;

wire_struct! {
    /// Sent with a connection request. The fabric may pad it further.
    Request[32] {
        pub recfmt: U16,
        pub qid: U16,
        pub hrqsize: U16,
        pub hsqsize_0based: U16,
        pub cntlid: U16,
        pub reserved: [u8; 22],
    }
}

wire_struct! {
    /// Sent with an accept.
    Accept[32] {
        pub recfmt: U16,
        pub crqsize: U16,
        pub reserved: [u8; 28],
    }
}

wire_struct! {
    /// Sent with a reject.
    Reject[4] {
        pub recfmt: U16,
        pub sts: U16,
    }
}

open_enum! {
    /// The reason in a [`Reject`].
    RejectStatus(u16) {
        INVALID_LENGTH = 1,
        INVALID_RECFMT = 2,
        INVALID_QID = 3,
        INVALID_HSQSIZE = 4,
        INVALID_HRQSIZE = 5,
        NO_RESOURCES = 6,
        INVALID_IRD = 7,
        INVALID_ORD = 8,
        INVALID_CNTLID = 9,
    }
}

impl From<RejectStatus> for Reject {
    fn from(status: RejectStatus) -> Self {
        Self { recfmt: 0.into(), sts: status.0.into() }
    }
}
