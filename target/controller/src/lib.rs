//! NVMe subsystems and controllers as state machines: a [`Target`] takes commands, events and the
//! time, and answers with [`Action`]s. There are no sockets, threads or clocks here.
//!
//! Commands that move blocks never reach the [`Target`]: reactors check them with [`io`].
#![forbid(unsafe_code)]

mod action;
pub mod io;
pub mod limits;
mod target;
mod topology;
mod view;

pub use action::*;
pub use target::Target;
pub use topology::*;
pub use view::*;
