//! The completion queue entry.

use crate::Status;
use crate::le::{U16, U64};

wire_struct! {
    /// A completion queue entry, which on a fabric is the whole response capsule.
    Completion[16] {
        /// Dwords 0 and 1.
        pub result: U64,
        pub sqhd: U16,
        pub sqid: U16,
        pub cid: U16,
        /// The status field, above the unused phase tag.
        status: U16,
    }
}

impl Completion {
    #[inline]
    pub fn new(result: u64, sqhd: u16, sqid: u16, cid: U16, status: Status) -> Self {
        let status = (status.field() << 1).into();
        Self { result: result.into(), sqhd: sqhd.into(), sqid: sqid.into(), cid, status }
    }

    #[inline]
    pub fn status(&self) -> Status {
        Status::from_field(self.status.get() >> 1)
    }
}
