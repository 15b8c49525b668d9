//! NVMe wire formats: a [`Command`] goes in, a [`Completion`] comes out.
//!
//! Field names are the specification's. Nothing here does I/O.
#![forbid(unsafe_code)]

#[macro_use]
mod macros;

pub mod admin;
pub mod auth;
mod command;
mod completion;
pub mod fabrics;
pub mod identify;
mod ids;
mod key;
pub mod log;
pub mod nvm;
pub mod rdma;
pub mod reservation;
mod status;
pub mod tcp;
pub mod tls;

pub use command::{Command, Direction, Flags, Fuse, Sgl, SglKind};
pub use completion::Completion;
pub use ids::{Cntlid, InvalidNqn, Nqn, Nsid, Qid};
pub use key::{DhchapKey, Fingerprint, InvalidKey, InvalidTlsKey, Secret, TlsKey};
pub use status::Status;

/// Little-endian integers of any alignment, as they stand on the wire.
pub mod le {
    pub use zerocopy::little_endian::{U16, U32, U64, U128};
}
