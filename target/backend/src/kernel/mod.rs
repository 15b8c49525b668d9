//! What the kinds that the kernel serves have in common.

pub mod anchor;
pub mod byte_lock;
pub mod cache;
pub mod descriptors;
pub mod device;
pub mod image;
pub mod open_device;
pub mod route;
pub mod sysfs;
pub mod zeroing;
