//! TLS 1.3 with pre-shared keys, for NVMe/TCP. A [`Hello`] becomes a [`Handshake`], and that the
//! [`Records`] of a socket, which the kernel then encrypts.
//!
//! The handshake does no I/O: it is given one record at a time, so none of the data is read with it.

mod derive;
mod handshake;
mod kernel;
mod records;
mod session;

pub use handshake::{Failure, Handshake, Hello, RECORD_HEADER_BYTES, body_bytes, starts_handshake};
pub use kernel::check_module;
pub use records::Records;
