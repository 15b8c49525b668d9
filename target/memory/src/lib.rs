//! Memory that devices read and write. A [`Memory`] is a mapping that any thread may hold, and a
//! [`Pool`] divides one into buffers. A reactor confines both to its thread, as a [`Confined`] and
//! as [`Buffers`], and then needs no lock.
//!
//! No use of these functions lets two threads race, or changes bytes under a reference. A device is
//! outside that rule: whoever hands it a span must leave the span alone until it is done.

mod carving;
mod mapping;
mod pool;
mod portion;
mod span;
mod spares;

pub use mapping::{Bytes, BytesMut, Confined, Memory};
pub use pool::{Buffers, EXTENT_BUFFERS, MAX_POOL_BYTES, MIN_POOL_BYTES, Pool};
pub use portion::{CLASSES, Class, EIGHTHS, Portion, SCRATCH_BYTES};
pub use span::Span;
pub use spares::{EXTENT_BYTES, Spares};
