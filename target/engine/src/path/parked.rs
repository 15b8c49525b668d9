//! A command for a namespace that its controller has no flow for yet.
//!
//! Its queue pauses while the control plane is asked, so that commands keep their order.

use nvme::{Command, Status};

pub struct Parked {
    pub command: Command,
    pub length: Result<u32, Status>,
    /// What came in its capsule.
    pub data: Option<Vec<u8>>,
}
