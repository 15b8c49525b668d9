//! The shipped controller and reactors, on an in-process fabric.
//!
//! [`run`] drives them through faults with a simulated disk and clock, all from one seed, and
//! panics if a promise is broken. [`catalog::run`] does so with the catalog on top, and
//! [`volumes::run`] with pools. [`group::run`] runs the members of a group that shares a cluster.
//! [`rig`] drives one reactor as fast as it goes, to measure it.

mod authentication;
#[macro_use]
pub mod catalog;
mod disk;
mod drive;
mod firmware;
pub mod fuzz;
pub mod group;
pub mod growth;
mod host;
pub mod isolation;
mod model;
mod nic;
pub mod rig;
mod ring;
mod scenario;
mod system;
pub mod volumes;
mod world;

pub use scenario::{Tally, run, shares};
