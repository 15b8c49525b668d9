//! The shipped catalog and engine, on a computer whose disks, state folder, operator and power all
//! misbehave. One seed decides everything, and [`run`] panics if a promise is broken.

#[macro_use]
pub(crate) mod trace;

mod checkup;
pub(crate) mod computer;
pub(crate) mod connection;
mod data_oracle;
pub(crate) mod disks;
pub(crate) mod engine;
pub(crate) mod executor;
pub(crate) mod folder;
mod fuzz;
mod host;
pub(crate) mod link;
pub(crate) mod machine;
mod mishaps;
mod names;
mod namespace_oracle;
mod operator;
mod process;
mod recall;
mod ring;
mod scenario;
mod setup;
mod stage;
mod tally;

pub(crate) use fuzz::{state_folder, state_folder_seeds};
pub use scenario::run;
pub use tally::Tally;
