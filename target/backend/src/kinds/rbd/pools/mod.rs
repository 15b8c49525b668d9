//! A Ceph pool as a folder of volumes. All of it may block, and each change is durable once made.
//!
//! A name that ends in `.img` is an RBD image. Any other is a key of the object `nvmeofd.pool`, where
//! each image has a key too. An image without one is never listed.

mod cloning;
mod copying;
mod holding;
mod images;
mod keys;
mod lineage;
mod place;
mod removal;

pub use cloning::{finish_clone, fix_clone, prepare_clone};
pub use copying::{allocated, copy, next_data};
pub(super) use holding::release_all;
pub use holding::{PoolLock, lock, lock_again, room};
pub use images::{extend, length, sync};
pub use keys::{list, read, read_all, rename, write};
pub use removal::remove;
