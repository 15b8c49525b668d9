//! Stores of each kind, behind one seam. Nothing outside asks what kind a store is.
//!
//! | part | thread | does |
//! |---|---|---|
//! | [`describe`] and [`open`] | a worker; may block | find the kind's driver, and ask it |
//! | [`Store`] | shared | holds what reactors must agree on, and the calls that may block |
//! | [`Channel`] | one reactor | takes a command's [`Work`] through its operations |
//!
//! Each kind is a folder of `kinds`, and a line of `kinds/mod.rs`.

mod blocks;
mod changes;
mod channel;
mod composite;
mod description;
mod driver;
mod failure;
mod handle;
mod kernel;
mod kinds;
mod library;
mod opening;
mod operation;
mod pieces;
mod problem;
mod seal;
mod spec;
mod store;
mod work;

pub use changes::{Changed, Changes};
pub use channel::{Channel, Fault, Flushed, Step};
pub use description::{Abilities, Description, Details, Kind, Reading, Room, Site};
pub use kernel::byte_lock::{has_locked_byte, lock_byte};
pub use kernel::route::Route;
pub use kinds::AnyChannel;
pub use kinds::file::driver::direct_obstacle;
pub use kinds::file::images;
pub use kinds::rbd;
pub use library::{Ending, Library};
pub use opening::{
    abilities, describe, describe_passthrough, details, open, remote_domain, why_buffered,
};
pub use operation::{Clear, Job, NOT_BEGUN, Op, Port};
pub use problem::{Problem, ProblemKind};
pub use spec::{Cache, Spec};
pub use store::{DriveTraits, Medium, Opened, Passthrough, Store};
pub use work::Work;
