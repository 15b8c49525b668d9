//! Snapshots of an image, and clones of those.

use std::ffi::c_int;
use std::io;
use std::ptr::{null, null_mut};

use crate::image::Image;
use crate::library::{RawSnapshot, c_text, check, functions, go_on, text_at, text_in};
use crate::pool::Pool;

const SKIP_QUIESCE: u32 = 1;
const OPTION_CLONE_FORMAT: c_int = 12;

/// The snapshots of an image. librbd passes each change on to whoever has the image's lock.
#[derive(Clone, Copy)]
pub struct Snapshots<'a>(&'a Image);

impl<'a> Snapshots<'a> {
    pub fn of(image: &'a Image) -> Self {
        Self(image)
    }

    /// It waits for writes that are under way, and holds back new ones meanwhile.
    pub fn take(self, name: &str) -> io::Result<()> {
        let (create, name) = (functions().rbd_snap_create2, c_text(name)?);
        // SAFETY: the image is open, the name outlives the call, and the callback uses no argument.
        check(unsafe { create(self.0.raw, name.as_ptr(), SKIP_QUIESCE, go_on, null_mut()) })
            .map(drop)
    }

    /// The ID of the one that has this name, or had it and is kept for its clones.
    pub fn find(self, name: &str) -> io::Result<Option<u64>> {
        let had_name = |id| {
            let (ask, mut old) = (functions().rbd_snap_get_trash_namespace, [0u8; 256]);
            // SAFETY: the length is the buffer's. Any other kind of snapshot gives an error.
            let result = unsafe { ask(self.0.raw, id, old.as_mut_ptr().cast(), old.len()) };
            result >= 0 && text_in(&old) == name
        };
        Ok(self.list()?.into_iter().find(|(id, own)| own == name || had_name(*id)).map(|own| own.0))
    }

    /// One that has clones is kept, without its name, until the last of them is removed.
    pub fn remove(self, id: u64) -> io::Result<()> {
        // SAFETY: the image is open.
        check(unsafe { (functions().rbd_snap_remove_by_id)(self.0.raw, id) }).map(drop)
    }

    fn list(self) -> io::Result<Vec<(u64, String)>> {
        let (ceph, mut room) = (functions(), 16);
        loop {
            let mut list = vec![RawSnapshot { id: 0, bytes: 0, name: null() }; room as usize];
            // SAFETY: `room` is the list's. On success the entries that are counted have names, and
            // are followed by one that has none, at which freeing them stops.
            unsafe {
                let result = (ceph.rbd_snap_list)(self.0.raw, list.as_mut_ptr(), &mut room);
                if result == -libc::ERANGE {
                    continue;
                }
                let filled = list.iter().take(check(result)? as usize);
                let snapshots = filled.map(|entry| (entry.id, text_at(entry.name))).collect();
                (ceph.rbd_snap_list_end)(list.as_mut_ptr());
                return Ok(snapshots);
            }
        }
    }
}

/// Makes a clone of the second format, whose snapshot needs no protection.
pub fn clone_image(pool: &Pool, parent: &str, snapshot: &str, name: &str) -> io::Result<()> {
    let (ceph, pool, mut options) = (functions(), pool.context.raw, null_mut());
    let (parent, snapshot, name) = (c_text(parent)?, c_text(snapshot)?, c_text(name)?);
    // SAFETY: the strings outlive the call, and the options live from here to their destruction.
    let result = unsafe {
        (ceph.rbd_image_options_create)(&mut options);
        (ceph.rbd_image_options_set_uint64)(options, OPTION_CLONE_FORMAT, 2);
        let result = (ceph.rbd_clone3)(
            pool,
            parent.as_ptr(),
            snapshot.as_ptr(),
            pool,
            name.as_ptr(),
            options,
        );
        (ceph.rbd_image_options_destroy)(options);
        result
    };
    check(result).map(drop)
}

/// Copies into a clone all that it shares, after which it has no parent.
pub fn flatten(image: &Image) -> io::Result<()> {
    // SAFETY: the image is open.
    check(unsafe { (functions().rbd_flatten)(image.raw) }).map(drop)
}
