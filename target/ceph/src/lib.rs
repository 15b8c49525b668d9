//! Owning wrappers over librados and librbd: a [`Client`] has [`Pool`]s, which hold [`Image`]s.
//!
//! The libraries are loaded at the first [`Client::connect`], so a build needs no Ceph. Any call may
//! block for as long as the cluster is down, a drop included. An error carries Ceph's errno.

#![allow(unsafe_code)]

mod client;
mod context;
mod image;
mod library;
mod lock;
mod omap;
mod pool;
mod room;
mod transfer;
mod watch;

pub use client::Client;
pub use image::Image;
pub use library::{exit_if_loaded, is_library_missing, load};
pub use lock::Lock;
pub use omap::Change;
pub use pool::Pool;
pub use room::Room;
pub use transfer::Transfer;
pub use watch::Watch;

/// The errno of every call that a client makes to an OSD once it is on the blocklist.
pub const EBLOCKLISTED: i32 = libc::ESHUTDOWN;
