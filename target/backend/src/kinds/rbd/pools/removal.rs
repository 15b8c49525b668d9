//! Removes an image, and whatever was kept only for it. Its key goes last, so all can be repeated.
//!
//! An image that has clones waits in RBD's trash. librbd removes it with the last of them, but not
//! if it is cut short, so each ancestor is seen to here.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use ceph::{Change, Image, Snapshots, Trash};

use super::images::{self, Purpose};
use super::place::{Place, if_found};
use super::{holding, keys, lineage};
use crate::kinds::rbd::served;

const TRASH: &str = "rbd_trash";
/// A volume's store closes soon after hosts have lost it.
const CLOSING_PATIENCE: Duration = Duration::from_secs(5);
const CLOSING_POLL: Duration = Duration::from_millis(5);

/// It is no error if there is no such file or image.
pub fn remove(file: &Path) -> io::Result<()> {
    Place::enter(file, |place| {
        if place.is_image() {
            images::sync(file);
            await_closing(file)?;
            holding::check_held(place)?;
            remove_image(place)?;
        }
        keys::unset(place)
    })
}

fn await_closing(image: &Path) -> io::Result<()> {
    let deadline = Instant::now() + CLOSING_PATIENCE;
    while served::is_open(image) {
        if Instant::now() >= deadline {
            return Err(io::Error::from_raw_os_error(libc::EBUSY));
        }
        std::thread::sleep(CLOSING_POLL);
    }
    Ok(())
}

fn remove_image(place @ Place { pool, name, .. }: &Place) -> io::Result<()> {
    let trash = Trash::of(pool);
    // Every removal passes through the trash, whose object librbd cannot make in a full pool.
    pool.change_keys(TRASH, &Change::default())?;
    if !has_gone(ceph::remove_image(pool, name))? {
        trash.put(name)?;
    }
    // librbd reports a failure to get there as an image that does not exist.
    if if_found(Image::open_read_only(pool, name))?.is_some() {
        return Err(io::Error::other(format!("librbd has not removed the image {name}")));
    }
    let (line, mut child) = (lineage::read(place, name)?, None);
    let trashed = trash.list()?;
    for image in [name].into_iter().chain(&line) {
        let id = trashed.iter().find(|(own, _)| own == image).map(|(_, id)| id.as_str());
        if let Some(child) = child.replace(image) {
            if_found(remove_snapshot(&Place { name: image.clone(), ..place.clone() }, id, child))?;
        }
        let is_needed = match id {
            Some(id) => !has_gone(trash.remove(id))?,
            None => if_found(Image::open_read_only(pool, image))?.is_some(),
        };
        if is_needed {
            break;
        }
    }
    Ok(())
}

/// `id` is the parent's if it is in the trash.
fn remove_snapshot(parent: &Place, id: Option<&str>, child: &str) -> io::Result<()> {
    let remove = |image: &Image| lineage::remove_snapshot(image, child);
    if let Some(id) = id {
        return remove(&Image::open_by_id(&parent.pool, id)?);
    }
    // Looking takes no lock, and there seldom is one.
    let find = |image: &Image| Snapshots::of(image).find(&lineage::snapshot_for(child));
    match images::with(parent, Purpose::Read, find)? {
        Some(_) => images::with(parent, Purpose::Change, remove),
        None => Ok(()),
    }
}

/// False if it still has clones or snapshots.
fn has_gone(removal: io::Result<()>) -> io::Result<bool> {
    match if_found(removal) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOTEMPTY | libc::ECHILD)) => {
            Ok(false)
        }
        other => other.map(|_| true),
    }
}
