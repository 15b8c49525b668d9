//! Hands a running target over to the program that is now installed.
//!
//! The old process starts a relay, which is the old program too, and the relay starts the successor.
//! The old process serves until the successor has checked everything and holds the listeners. The
//! state folder's lock then keeps the successor from writing before the old process has ended. If
//! the successor fails after that, the relay serves instead.

mod channel;
mod command;
mod relay;
mod succession;

pub use channel::{Channel, Inheritance, Message};
pub use command::command;
pub use relay::{relay, start_relay};
pub use succession::Succession;
