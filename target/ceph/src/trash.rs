//! Removing images, at once or by way of the pool's trash.

use std::io;
use std::ptr::null_mut;

use crate::library::{RawTrashed, c_text, check, functions, text_at};
use crate::pool::Pool;

/// Where images go that others still depend on. They have IDs there, and keep their names.
#[derive(Clone, Copy)]
pub struct Trash<'a>(&'a Pool);

/// Fails with EBUSY while it is open, and with ENOTEMPTY while it has snapshots or clones.
pub fn remove_image(pool: &Pool, name: &str) -> io::Result<()> {
    let name = c_text(name)?;
    // SAFETY: the context is live, and the name outlives the call.
    check(unsafe { (functions().rbd_remove)(pool.context.raw, name.as_ptr()) }).map(drop)
}

impl<'a> Trash<'a> {
    pub fn of(pool: &'a Pool) -> Self {
        Self(pool)
    }

    pub fn put(self, name: &str) -> io::Result<()> {
        let name = c_text(name)?;
        // SAFETY: the context is live, and the name outlives the call.
        check(unsafe { (functions().rbd_trash_move)(self.0.context.raw, name.as_ptr(), 0) })
            .map(drop)
    }

    /// Fails as [`remove_image`] does.
    pub fn remove(self, id: &str) -> io::Result<()> {
        let id = c_text(id)?;
        // SAFETY: the context is live, and the ID outlives the call.
        check(unsafe { (functions().rbd_trash_remove)(self.0.context.raw, id.as_ptr(), true) })
            .map(drop)
    }

    /// Each image's name, and its ID.
    pub fn list(self) -> io::Result<Vec<(String, String)>> {
        let (ceph, mut count) = (functions(), 256);
        let blank = RawTrashed { id: null_mut(), name: null_mut(), source: 0, times: [0; 2] };
        loop {
            let mut list = vec![blank; count];
            // SAFETY: the count is the list's. On success that many entries have strings, ours to free.
            unsafe {
                let result =
                    (ceph.rbd_trash_list)(self.0.context.raw, list.as_mut_ptr(), &mut count);
                if result == -libc::ERANGE {
                    continue;
                }
                check(result)?;
                let filled = list.iter().take(count);
                let images = filled.map(|entry| (text_at(entry.name), text_at(entry.id))).collect();
                (ceph.rbd_trash_list_cleanup)(list.as_mut_ptr(), count);
                return Ok(images);
            }
        }
    }
}
