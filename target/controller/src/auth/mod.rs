//! In-band authentication with DH-HMAC-CHAP.

pub mod commands;
mod crypto;
pub mod exchange;
pub mod transaction;
