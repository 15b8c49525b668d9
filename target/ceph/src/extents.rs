//! Where an image has data.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::ptr::null;
use std::sync::{Mutex, PoisonError};

use crate::image::Image;
use crate::library::{Raw, check, functions};

const FEATURE_FAST_DIFF: u64 = 16;
const FLAGS_INVALID: u64 = 3;

type Found = Mutex<Vec<Range<u64>>>;

/// The parts of an image that may not be holes, in no order. They may reach beyond the range.
#[derive(Clone, Copy)]
pub struct Extents<'a>(&'a Image);

impl<'a> Extents<'a> {
    pub fn of(image: &'a Image) -> Self {
        Self(image)
    }

    /// Its own objects, which its object map tells at once. Those of its parent are left out.
    pub fn own_objects(self, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        self.find(range, false)
    }

    /// With what it has from its parent. Each object in the range is asked.
    pub fn all(self, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        self.find(range, true)
    }

    /// Whether it has anything from a parent.
    pub fn is_clone(self) -> io::Result<bool> {
        let mut bytes = 0;
        // SAFETY: the image is open.
        check(unsafe { (functions().rbd_get_overlap)(self.0.raw, &mut bytes) })?;
        Ok(bytes > 0)
    }

    /// Whether [`own_objects`](Self::own_objects) has a map to go by, and need not ask each.
    pub fn is_mapped(self) -> io::Result<bool> {
        let (ceph, mut features, mut flags) = (functions(), 0, 0);
        // SAFETY: the image is open.
        unsafe {
            check((ceph.rbd_get_features)(self.0.raw, &mut features))?;
            check((ceph.rbd_get_flags)(self.0.raw, &mut flags))?;
        }
        Ok(features & FEATURE_FAST_DIFF != 0 && flags & FLAGS_INVALID == 0)
    }

    fn find(self, range: Range<u64>, all: bool) -> io::Result<Vec<Range<u64>>> {
        let found = Found::default();
        // SAFETY: the image is open, and the callback runs only during the call.
        check(unsafe {
            (functions().rbd_diff_iterate2)(
                self.0.raw,
                null(),
                range.start,
                range.end - range.start,
                all.into(),
                (!all).into(),
                on_extent,
                (&raw const found).cast_mut().cast(),
            )
        })?;
        Ok(found.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

extern "C" fn on_extent(offset: u64, bytes: usize, exists: c_int, found: Raw) -> c_int {
    // SAFETY: this is the list of `find`, which outlives its callbacks.
    let found = unsafe { &*found.cast::<Found>() };
    let extent = (exists != 0).then_some(offset..offset + bytes as u64);
    found.lock().unwrap_or_else(PoisonError::into_inner).extend(extent);
    0
}
