//! This target's place in its group. [`Group`] runs the [`group::Member`], and opens and closes
//! namespaces as their seats come and go.

pub mod permit;
mod seats;
pub mod standing;
mod steward;

pub use steward::{Cluster, Connection, Group, Nudge};
