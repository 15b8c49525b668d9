//! Transports: they turn bytes into commands for a reactor's path, and carry its answers back.

mod links;
pub mod rdma;
mod sgl;
pub mod tcp;
