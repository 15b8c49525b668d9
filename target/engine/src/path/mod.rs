//! The path of a command through a reactor. [`stages`] has all of it, in order; each other file has
//! one type that those stages use, and that keeps its own invariants.

pub mod admission;
mod aftermath;
pub mod controller;
pub mod flow;
pub mod flows;
mod flushes;
mod forwarded;
mod fused;
pub mod gate;
pub mod index;
mod line;
pub mod list;
pub mod lookup;
pub mod outbox;
mod parked;
mod port;
pub mod pulse;
pub mod queue;
pub mod queues;
mod relief;
pub mod request;
pub mod requests;
mod sampler;
mod share;
mod spill;
pub mod stages;
pub mod store;
mod table;
mod tally;
mod tracking;
