//! Targets that share a cluster, each with the shipped member of a group, through kills, freezes,
//! partitions and skewed clocks.

mod board;
mod calls;
mod checkup;
mod cluster;
mod configuration;
mod executor;
mod fleet;
mod machine;
mod mishaps;
mod oracle;
mod process;
mod scenario;
mod stores;
mod tally;
mod target;
mod trials;
mod world;

pub use scenario::run;
pub use tally::Tally;
