//! The HTTP API for volumes. It has a thread of its own, so that no client delays a Keep Alive.

pub mod client;
pub mod error;
mod extract;
pub mod replies;
pub mod requests;
mod routes;
pub mod server;
pub mod service;
mod tls;

pub use routes::document;
