//! An RBD image.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use crate::changes::{Changes, on_change};
use crate::context::Context;
use crate::library::{Raw, RawOption, Text, c_text, check, functions, go_on, text_at, text_in};
use crate::pool::Pool;

const OPTION_FEATURES_SET: c_int = 8;
const FEATURE_LAYERING: u64 = 1;
const FEATURE_EXCLUSIVE_LOCK: u64 = 4;

/// An open image. Dropping it waits for its transfers, and releases its lock.
pub struct Image {
    pub(crate) raw: Raw,
    _context: Arc<Context>,
    /// librbd refers to them until the image is closed.
    changes: Vec<Arc<Changes>>,
}

// SAFETY: librbd locks inside each call.
unsafe impl Send for Image {}
// SAFETY: as above.
unsafe impl Sync for Image {}

impl Image {
    /// With the cluster's default features, and always those for clones and the exclusive lock.
    pub fn create(pool: &Pool, name: &str, bytes: u64) -> io::Result<()> {
        let (ceph, name, mut options) = (functions(), c_text(name)?, null_mut());
        let features = FEATURE_LAYERING | FEATURE_EXCLUSIVE_LOCK;
        // SAFETY: the options live from their creation here to their destruction.
        let result = unsafe {
            (ceph.rbd_image_options_create)(&mut options);
            (ceph.rbd_image_options_set_uint64)(options, OPTION_FEATURES_SET, features);
            let result = (ceph.rbd_create4)(pool.context.raw, name.as_ptr(), bytes, options);
            (ceph.rbd_image_options_destroy)(options);
            result
        };
        check(result).map(drop)
    }

    /// It watches its header, and so learns of changes that others make.
    pub fn open(pool: &Pool, name: &str) -> io::Result<Self> {
        Self::open_by(functions().rbd_open, pool, name, None)
    }

    /// As [`open`](Self::open), also in the trash.
    pub fn open_by_id(pool: &Pool, id: &str) -> io::Result<Self> {
        Self::open_by(functions().rbd_open_by_id, pool, id, None)
    }

    /// It leaves no trace in the cluster, and does not learn of changes.
    pub fn open_read_only(pool: &Pool, name: &str) -> io::Result<Self> {
        Self::open_by(functions().rbd_open_read_only, pool, name, None)
    }

    /// The image as it was at one of its snapshots.
    pub fn open_snapshot(pool: &Pool, name: &str, snapshot: &str) -> io::Result<Self> {
        Self::open_by(functions().rbd_open_read_only, pool, name, Some(snapshot))
    }

    fn open_by(open: Open, pool: &Pool, name: &str, snapshot: Option<&str>) -> io::Result<Self> {
        let (name, snapshot, mut raw) =
            (c_text(name)?, snapshot.map(c_text).transpose()?, null_mut());
        let snapshot = snapshot.as_ref().map_or(null(), |snapshot| snapshot.as_ptr());
        // SAFETY: the strings outlive the call, and the image keeps the context.
        check(unsafe { open(pool.context.raw, name.as_ptr(), &mut raw, snapshot) })?;
        Ok(Self { raw, _context: pool.context.clone(), changes: Vec::new() })
    }

    /// Unlike its name, this never changes, and no later image of the pool has it.
    pub fn id(&self) -> io::Result<String> {
        let mut id = [0u8; 128];
        // SAFETY: the length is the buffer's.
        check(unsafe { (functions().rbd_get_id)(self.raw, id.as_mut_ptr().cast(), id.len()) })?;
        Ok(text_in(&id))
    }

    /// In bytes. The cluster is asked only if it has told of a change.
    pub fn size(&self) -> io::Result<u64> {
        let mut bytes = 0;
        // SAFETY: the image is open.
        check(unsafe { (functions().rbd_get_size)(self.raw, &mut bytes) })?;
        Ok(bytes)
    }

    /// From now on, until it is closed.
    pub fn follow_changes(&mut self) -> io::Result<Arc<Changes>> {
        let changes = Arc::new(Changes::new(self.raw, self.size()?));
        self.changes.push(changes.clone());
        let argument = Arc::as_ptr(&changes).cast_mut().cast();
        // SAFETY: the image is open, and closing it ends the watch.
        check(unsafe { (functions().rbd_update_watch)(self.raw, &mut 0, on_change, argument) })?;
        Ok(changes)
    }

    /// Grows it. A smaller size is refused.
    pub fn resize(&self, bytes: u64) -> io::Result<()> {
        // SAFETY: the image is open, and the callback uses no argument.
        check(unsafe { (functions().rbd_resize2)(self.raw, bytes, false, go_on, null_mut()) })
            .map(drop)
    }

    /// Whether it has the feature `exclusive-lock`.
    pub fn is_lockable(&self) -> io::Result<bool> {
        let mut features = 0;
        // SAFETY: the image is open.
        check(unsafe { (functions().rbd_get_features)(self.raw, &mut features) })?;
        Ok(features & FEATURE_EXCLUSIVE_LOCK != 0)
    }

    /// librbd's options as they apply to it: the client's, overridden by its pool's and its own.
    pub fn options(&self) -> io::Result<BTreeMap<String, String>> {
        let ceph = functions();
        let mut list = vec![RawOption { name: null_mut(), value: null_mut(), source: 0 }; 1024];
        let mut count = list.len() as c_int;
        // SAFETY: the count is the list's. On success that many entries have strings, ours to free.
        unsafe {
            check((ceph.rbd_config_image_list)(self.raw, list.as_mut_ptr(), &mut count))?;
            let filled = list.iter().take(count as usize);
            let options = filled.map(|entry| (text_at(entry.name), text_at(entry.value))).collect();
            (ceph.rbd_config_image_list_cleanup)(list.as_mut_ptr(), count);
            Ok(options)
        }
    }

    /// Fills all of `buffer`.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (start, bytes) = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the length is the buffer's, which is not used after the call.
        whole(unsafe { (functions().rbd_read)(self.raw, offset, bytes, start) }, bytes)
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let (start, bytes) = (data.as_ptr(), data.len());
        // SAFETY: the length is the data's, which this call copies.
        whole(unsafe { (functions().rbd_write)(self.raw, offset, bytes, start) }, bytes)
    }

    /// Zeroes exactly this range, and frees what it can of it.
    pub fn write_zeroes(&self, offset: u64, bytes: u64) -> io::Result<()> {
        // The call's result passes through an `int`.
        const STEP_BYTES: u64 = 1 << 30;
        (0..bytes).step_by(STEP_BYTES as usize).try_for_each(|done| {
            let (offset, bytes) = (offset + done, (bytes - done).min(STEP_BYTES) as usize);
            // SAFETY: the image is open.
            whole(unsafe { (functions().rbd_write_zeroes)(self.raw, offset, bytes, 0, 0) }, bytes)
        })
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle. It is freed whatever the result.
        unsafe { (functions().rbd_close)(self.raw) };
    }
}

type Open = unsafe extern "C" fn(Raw, Text, *mut Raw, Text) -> c_int;

/// librbd cuts a range short at the end of the image.
fn whole(result: isize, bytes: usize) -> io::Result<()> {
    if check(result)? == bytes as u64 {
        Ok(())
    } else {
        Err(io::Error::from_raw_os_error(libc::EINVAL))
    }
}
