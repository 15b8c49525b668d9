//! RBD images of a Ceph cluster, through librbd.
//!
//! The process has one RADOS client at a time, its [`Session`]. An image's path is `rbd:POOL/IMAGE`,
//! which no file's can be, since those are absolute.

mod access;
mod channel;
mod claim;
mod driver;
mod handle;
mod lease;
mod name;
mod note;
pub mod pools;
mod problems;
mod served;
mod session;
mod sessions;
mod settings;
mod stop;

use crate::driver::Driver;

pub(crate) use channel::{Own, channel};
pub use driver::{DEFAULT_BLOCK_SIZE, geometry};
pub use lease::{BootInstant, now};
pub use name::{failure_domain, name_in, path_of};
pub use session::Session;
pub use sessions::{configure, session, succeed};
pub use settings::Settings;
pub use stop::{close_all, exit_if_loaded};

pub(crate) const DRIVER: Option<&dyn Driver> = Some(&driver::Images);
