//! Volumes in pools.

mod api;
pub mod helpers;
mod lifecycle;
mod moves;
mod pools;
mod snapshots;

pub fn add(suite: &mut crate::Suite) {
    for add in [api::add, lifecycle::add, moves::add, pools::add, snapshots::add] {
        add(suite);
    }
}
