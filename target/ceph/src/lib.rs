//! Owning wrappers over librados and librbd: a [`Client`] has [`Pool`]s, which hold [`Image`]s.
//!
//! The libraries are loaded at the first [`Client::connect`], so a build needs no Ceph. Any call may
//! block for as long as the cluster is down, a drop included. An error carries Ceph's errno.

#![allow(unsafe_code)]

mod changes;
mod client;
mod clones;
mod context;
mod extents;
mod image;
mod library;
mod lock;
mod omap;
mod pool;
mod presence;
mod room;
mod transfer;
mod trash;
mod watch;

pub use changes::Changes;
pub use client::Client;
pub use clones::{Snapshots, clone_image, flatten};
pub use extents::Extents;
pub use image::Image;
pub use library::{exit_if_loaded, is_library_missing, load};
pub use lock::Lock;
pub use omap::Change;
pub use pool::Pool;
pub use presence::is_watched;
pub use room::Room;
pub use transfer::Transfer;
pub use trash::{Trash, remove_image};
pub use watch::Watch;

/// The errno of every call that a client makes to an OSD once it is on the blocklist.
pub const EBLOCKLISTED: i32 = libc::ESHUTDOWN;
