//! Tests against a real Ceph cluster.

mod library;

use crate::Suite;

pub fn add(suite: &mut Suite) {
    library::add(suite);
}
