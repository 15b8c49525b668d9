//! Makes a pool's images, and reaches them past the lock of the store that serves one.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ceph::Image;

use super::place::{Place, if_found};
use super::{holding, lineage};
use crate::kinds::rbd::name::path_of;
use crate::kinds::rbd::session::locked;
use crate::kinds::rbd::{problems, served};

/// Images that are being filled, each with its client. Opening one costs more than a step of a copy.
static FILLING: Mutex<BTreeMap<PathBuf, Arc<(Image, Place)>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub enum Purpose {
    Read,
    Change,
    /// It stays open until it is synced or removed.
    Fill,
}

/// Creates it if need be, and makes it no shorter than this.
pub fn extend(image: &Path, bytes: u64) -> io::Result<()> {
    Place::enter(image, |place| {
        if if_found(with(place, Purpose::Read, Image::size))?.is_some() {
            holding::check_held(place)?;
            return grow(place, bytes);
        }
        // The ancestors of one that was lost may still wait in the trash.
        lineage::write(place, &lineage::read(place, &place.name)?)?;
        Image::create(&place.pool, &place.name, bytes)
    })
}

pub fn length(image: &Path) -> io::Result<u64> {
    Place::enter(image, |place| with(place, Purpose::Read, Image::size))
}

/// All that was written is durable already. This closes an image that was being filled.
pub fn sync(image: &Path) {
    let filled = locked(&FILLING).remove(image);
    drop(filled);
}

pub(super) fn grow(place: &Place, bytes: u64) -> io::Result<()> {
    with(place, Purpose::Change, |own| if own.size()? < bytes { own.resize(bytes) } else { Ok(()) })
}

/// An image that this client serves is reached through that opening, which has its lock and the only
/// object map that is sure to be current.
pub(super) fn with<T>(
    place: &Place,
    purpose: Purpose,
    work: impl Fn(&Image) -> io::Result<T>,
) -> io::Result<T> {
    let (Place { pool, session, name }, path) = (place, path(place));
    if let Some(outcome) = served::with(session, &path, &work) {
        // Its object map may have answered for what another target has since written.
        return match session.has_lease() {
            true => outcome,
            false => Err(io::Error::other(problems::no_lease(&path))),
        };
    }
    match purpose {
        Purpose::Read => work(&Image::open_read_only(pool, name)?),
        Purpose::Change => work(&Image::open(pool, name)?),
        Purpose::Fill => work(&filling(place, path)?.0),
    }
}

pub(super) fn path(place: &Place) -> PathBuf {
    path_of(place.pool.name(), place.name.as_str())
}

/// It keeps its first client, so a copy does not outlive a fence.
fn filling(place: &Place, path: PathBuf) -> io::Result<Arc<(Image, Place)>> {
    if let Some(open) = locked(&FILLING).get(&path) {
        let is_current = Arc::ptr_eq(&open.1.session, &place.session);
        return is_current.then(|| open.clone()).ok_or(io::Error::other(problems::expelled()));
    }
    holding::check_held(place)?;
    let open = Arc::new((Image::open(&place.pool, &place.name)?, place.clone()));
    let _replaced = locked(&FILLING).insert(path, open.clone());
    Ok(open)
}
