//! Memory that devices read and write. A [`Memory`] is a mapping that any thread may hold, and a
//! [`Pool`] divides one into buffers. A reactor confines both to its thread, as a [`Confined`] and
//! as [`Buffers`], and then needs no lock.
//!
//! No use of these functions lets two threads race, or changes bytes under a reference. A device is
//! outside that rule: whoever hands it a span must leave the span alone until it is done.

mod mapping;
mod pool;
mod span;
mod spares;

pub use mapping::{Bytes, BytesMut, Confined, Memory};
pub use pool::{Buffers, CLASSES, Class, MAX_POOL_BYTES, MIN_POOL_BYTES, Pool, SCRATCH_BYTES};
pub use span::Span;
pub use spares::{EXTENT_BYTES, Spares};
