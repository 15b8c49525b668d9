//! Clones an image within its pool, by way of an RBD snapshot that is then removed.

use std::io;
use std::path::Path;

use ceph::{Image, Snapshots};

use super::images::{self, Purpose};
use super::lineage;
use super::place::Place;

/// A read of what no clone has written asks each ancestor in turn.
const MOST_ANCESTORS: usize = 8;

pub fn prepare_clone(from: &Path, to: &Path) -> io::Result<()> {
    let parent = Place::of(from)?.name;
    Place::enter(to, |place| {
        let older = lineage::read(place, &parent)?;
        lineage::write(place, &[vec![parent], older].concat())
    })
}

/// Fixes the instant that the clone will show.
pub fn fix_clone(from: &Path, to: &Path) -> io::Result<()> {
    let snapshot = lineage::snapshot_for(&Place::of(to)?.name);
    Place::enter(from, |place| {
        images::with(place, Purpose::Change, |image| Snapshots::of(image).take(&snapshot))
    })
}

/// Makes the clone, no shorter than this. One that would have too many ancestors is a full copy.
pub fn finish_clone(from: &Path, to: &Path, bytes: u64) -> io::Result<()> {
    let parent = Place::of(from)?;
    Place::enter(to, |place @ Place { pool, name, .. }| {
        ceph::clone_image(pool, &parent.name, &lineage::snapshot_for(name), name)?;
        let is_deep = lineage::read(place, name)?.len() > MOST_ANCESTORS;
        if is_deep {
            ceph::flatten(&Image::open(pool, name)?)?;
        }
        images::grow(place, bytes)?;
        images::with(&parent, Purpose::Change, |image| lineage::remove_snapshot(image, name))?;
        if is_deep { lineage::write(place, &[]) } else { Ok(()) }
    })
}
