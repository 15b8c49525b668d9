//! Targets that share a Ceph cluster. A [`Member`] decides what one of them may serve, and its
//! [`Order`]s are carried out on a [`Board`]. It has no I/O or clock, so a simulation runs it as it ships.
//!
//! There is no consensus here: one RADOS object, changed by compare-and-set, is the only truth.
//! A member that falls silent is evicted, then fenced, and only then are its seats given away.
#![forbid(unsafe_code)]

mod board;
mod member;
mod order;
mod papers;
mod roster;
mod sharing;
mod silence;
pub mod timing;
mod turns;
mod wishes;

pub use board::{Board, Change, Note};
pub use member::Member;
pub use order::{Order, Outcome};
pub use papers::{Disagreement, Listener, Namespace, Papers, Subsystem};
pub use roster::{Entry, Failover, Guests, Roster, SLOTS, Seat, Size, Standing};
pub use turns::EVERYTHING;
pub use wishes::{Want, Wishes};
