//! An image's exclusive lock.

use std::ffi::c_int;
use std::io;
use std::ptr::null_mut;

use crate::image::Image;
use crate::library::{RawWatcher, c_text, check, functions, text_at};

const EXCLUSIVE: c_int = 0;

/// The exclusive lock of an image. Clients are named by their addresses.
#[derive(Clone, Copy)]
pub struct Lock<'a>(&'a Image);

impl<'a> Lock<'a> {
    pub fn of(image: &'a Image) -> Self {
        Self(image)
    }

    /// Takes it, and from then on refuses those who ask for it. Fails with EROFS if the owner
    /// does the same. librbd breaks the lock of an owner that no longer watches the image.
    pub fn acquire(self) -> io::Result<()> {
        // SAFETY: the image is open.
        check(unsafe { (functions().rbd_lock_acquire)(self.0.raw, EXCLUSIVE) }).map(drop)
    }

    pub fn release(self) -> io::Result<()> {
        // SAFETY: the image is open.
        check(unsafe { (functions().rbd_lock_release)(self.0.raw) }).map(drop)
    }

    /// Whether this open image has it. An OSD is asked.
    pub fn is_ours(self) -> io::Result<bool> {
        let mut ours = 0;
        // SAFETY: the image is open.
        check(unsafe { (functions().rbd_is_exclusive_lock_owner)(self.0.raw, &mut ours) })?;
        Ok(ours != 0)
    }

    pub fn owner(self) -> io::Result<Option<String>> {
        let (ceph, mut mode, mut owner, mut count) = (functions(), 0, null_mut(), 1);
        // SAFETY: there is room for one owner, whose string is ours to free.
        unsafe {
            let result = (ceph.rbd_lock_get_owners)(self.0.raw, &mut mode, &mut owner, &mut count);
            if result == -libc::ENOENT || check(result).map(|_| count)? == 0 {
                return Ok(None);
            }
            let address = text_at(owner);
            (ceph.rbd_lock_get_owners_cleanup)(&mut owner, 1);
            Ok(Some(address))
        }
    }

    /// Takes it away from `owner`, which does not by that stop writing.
    pub fn take_from(self, owner: &str) -> io::Result<()> {
        let owner = c_text(owner)?;
        // SAFETY: the image is open, and the string outlives the call.
        check(unsafe { (functions().rbd_lock_break)(self.0.raw, EXCLUSIVE, owner.as_ptr()) })
            .map(drop)
    }

    /// The clients that have the image open, other than read-only.
    pub fn watchers(self) -> io::Result<Vec<String>> {
        let (ceph, mut count) = (functions(), 16);
        loop {
            let mut list = vec![RawWatcher { address: null_mut(), id: 0, cookie: 0 }; count];
            // SAFETY: the count is the list's. On success that many entries have strings, ours to free.
            unsafe {
                let result = (ceph.rbd_watchers_list)(self.0.raw, list.as_mut_ptr(), &mut count);
                if result == -libc::ERANGE {
                    continue;
                }
                check(result)?;
                let addresses = list.iter().take(count).map(|one| text_at(one.address)).collect();
                (ceph.rbd_watchers_list_cleanup)(list.as_mut_ptr(), count);
                return Ok(addresses);
            }
        }
    }
}
