//! What each namespace is served from. A [`Catalog`] makes every decision that bears on data
//! outside the I/O path, and acts only through a [`World`] and a [`Machine`]. It has no I/O or
//! clock, so a simulation runs it as it ships.
//!
//! Any call on the machine may fail or never return.
#![forbid(unsafe_code)]

mod batch;
mod book;
mod catalog;
mod change;
mod common;
mod confirm;
mod examine;
mod finding;
mod flush;
mod membership;
mod opening;
mod patience;
mod recording;
mod registrar;
mod removal;
mod retry;
mod room;
mod rounds;
mod state;
mod survey;
mod syncs;
pub mod volumes;
mod wanted;
mod watch;
mod workers;
mod world;
mod writes;

pub use book::View;
pub use catalog::Catalog;
pub use change::{Change, Occasion, Opened};
pub use examine::{Examination, examine};
pub use flush::Stopped;
pub use membership::{Cluster, Connection, Group, Nudge};
pub use opening::Open;
pub use wanted::{flush_cure, title};
pub use world::{Files, Found, Machine, Stores, World, read_one_by_one};
