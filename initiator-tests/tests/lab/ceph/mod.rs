//! Tests against a real Ceph cluster.

pub mod failover;
mod group;
mod group_volumes;
mod images;
mod library;
mod pair;
mod pools;

use crate::Suite;

pub fn add(suite: &mut Suite) {
    failover::add(suite);
    group::add(suite);
    group_volumes::add(suite);
    images::add(suite);
    library::add(suite);
    pools::add(suite);
}
