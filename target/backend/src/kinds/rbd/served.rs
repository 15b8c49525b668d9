//! The images that this process serves, by their paths.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ceph::Image;

use super::access::Access;
use super::session::{Session, locked};

static OPEN: Mutex<BTreeMap<PathBuf, Vec<Arc<Access>>>> = Mutex::new(BTreeMap::new());

/// Keeps an opening listed until it is dropped, which is after that has closed.
pub struct Listing(PathBuf, Arc<Access>);

impl Listing {
    pub fn new(path: &Path, access: &Arc<Access>) -> Self {
        locked(&OPEN).entry(path.into()).or_default().push(access.clone());
        Self(path.into(), access.clone())
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut open = locked(&OPEN);
        let Some(same) = open.get_mut(&self.0) else { return };
        same.retain(|other| !Arc::ptr_eq(other, &self.1));
        if same.is_empty() {
            open.remove(&self.0);
        }
    }
}

pub fn is_open(path: &Path) -> bool {
    locked(&OPEN).contains_key(path)
}

/// `None` unless that client has it open. It stays open meanwhile.
pub fn with<T>(session: &Arc<Session>, path: &Path, work: impl Fn(&Image) -> T) -> Option<T> {
    let openings = locked(&OPEN).get(path)?.clone();
    let mut own = openings.iter().rev().filter(|own| Arc::ptr_eq(&own.lease, &session.lease));
    own.find_map(|access| access.with(|held| work(&held.image)))
}
