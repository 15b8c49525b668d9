//! Tests against a real Ceph cluster.

mod images;
mod library;
mod pools;

use crate::Suite;

pub fn add(suite: &mut Suite) {
    images::add(suite);
    library::add(suite);
    pools::add(suite);
}
