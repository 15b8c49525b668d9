//! A pool's files other than images.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use ceph::Change;

use super::holding;
use super::place::{OBJECT, Place, refusal};

pub fn read(file: &Path) -> io::Result<Vec<u8>> {
    Place::enter(file, value)
}

/// With the images.
pub fn list(pool: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(read_all(pool)?.into_iter().map(|(file, _)| file).collect())
}

/// Each 1,024 files are read at one instant.
pub fn read_all(pool: &Path) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
    let keys = Place::enter(pool, |place| place.keys(""))?;
    Ok(keys.into_iter().map(|(name, bytes)| (pool.join(name), bytes)).collect())
}

pub fn write(file: &Path, bytes: &[u8]) -> io::Result<()> {
    Place::enter(file, |place| set(place, bytes.into()))
}

/// Within one pool.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let name = to.file_name().and_then(|name| name.to_str());
    let name = name.filter(|_| from.parent() == to.parent()).ok_or(ErrorKind::CrossesDevices)?;
    Place::enter(from, |place| {
        loop {
            let (mut change, bytes) = (Change::default(), value(place)?);
            change.expect.push((place.name.clone(), bytes.clone()));
            change.remove.push(place.name.clone());
            change.set.push((name.into(), bytes));
            if holding::change(place, change)? {
                return Ok(());
            }
        }
    })
}

pub(super) fn set(place: &Place, bytes: Vec<u8>) -> io::Result<()> {
    let mut change = Change::default();
    change.set.push((place.name.clone(), bytes));
    holding::change(place, change).map(drop)
}

pub(super) fn unset(place: &Place) -> io::Result<()> {
    let mut change = Change::default();
    change.remove.push(place.name.clone());
    holding::change(place, change).map(drop)
}

fn value(place: &Place) -> io::Result<Vec<u8>> {
    place.value(&place.name)?.ok_or_else(|| {
        let (pool, key) = (place.pool.name(), &place.name);
        let cure = match key == OBJECT {
            true => format!(
                "check `ceph.config`; or, to begin a new pool, run \
                 `rados -p {pool} setomapval {OBJECT} {key} ''`, and restart"
            ),
            false => "try again".into(),
        };
        refusal(ErrorKind::NotFound, format!("the object {OBJECT} has no key {key}"), cure)
    })
}
