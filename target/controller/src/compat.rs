//! Released names of what has since been renamed.

pub use crate::topology::{Store as Volume, StoreId as VolumeId};
