//! The images that a clone comes from, as its key names them. That is written before anything is
//! done to them, so removing the clone finds all that was, after a crash too.

use std::io;

use ceph::{Image, Snapshots};

use super::keys;
use super::place::Place;

/// The parent comes first.
pub fn read(place: &Place, image: &str) -> io::Result<Vec<String>> {
    let bytes = place.value(image)?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).lines().map(String::from).collect())
}

pub fn write(place: &Place, ancestors: &[String]) -> io::Result<()> {
    keys::set(place, ancestors.join("\n").into())
}

/// The snapshot of its parent from which a clone is made.
pub fn snapshot_for(clone: &str) -> String {
    format!("nvmeofd.{clone}")
}

/// While the clone exists, RBD only hides that snapshot.
pub fn remove_snapshot(parent: &Image, clone: &str) -> io::Result<()> {
    let snapshots = Snapshots::of(parent);
    snapshots.find(&snapshot_for(clone))?.map_or(Ok(()), |id| snapshots.remove(id))
}
