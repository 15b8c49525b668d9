//! The shipped catalog and engine, on a computer whose disks, state folder, operator and power all
//! misbehave. One seed decides everything, and [`run`] panics if a promise is broken.

#[macro_use]
mod trace;

mod checkup;
mod computer;
mod data_oracle;
mod disks;
mod executor;
mod folder;
mod fuzz;
mod host;
mod machine;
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
