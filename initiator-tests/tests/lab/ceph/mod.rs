//! Tests against a real Ceph cluster.

mod images;
mod library;

use crate::Suite;

pub fn add(suite: &mut Suite) {
    images::add(suite);
    library::add(suite);
}
