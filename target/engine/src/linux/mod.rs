//! The platform that ships.

pub mod closer;
mod completions;
mod crew;
mod linger;
mod polled;
mod socket;
pub mod uring;
pub mod verbs;

use self::uring::Uring;
use self::verbs::Verbs;
use crate::platform::Platform;

/// libibverbs and io_uring.
pub struct Linux;

impl Platform for Linux {
    type Fabric = Verbs;
    type Ring = Uring;
}
