//! The keys and values that an object has beside its data.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::io;
use std::ptr::{null, null_mut};

use crate::context::Context;
use crate::library::{Text, bytes_at, c_text, check, functions};

/// The most that an OSD returns at once, by default.
const PAGE_KEYS: u64 = 1024;
const EQUAL: u8 = 1;
const IDEMPOTENT: c_int = 0;
const FULL_TRY: c_int = 64;
const FULL_FORCE: c_int = 128;

/// One atomic change. Start from `Change::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Keys that must have these values. An empty value stands for a key that is absent.
    pub expect: Vec<(String, Vec<u8>)>,
    pub set: Vec<(String, Vec<u8>)>,
    /// A key that is also in `set` is set.
    pub remove: Vec<String>,
}

type Keys = BTreeMap<String, Vec<u8>>;

pub(crate) fn read(context: &Context, object: &str, prefix: &str) -> io::Result<Keys> {
    let (object, prefix, mut keys) = (c_text(object)?, c_text(prefix)?, Keys::new());
    while read_page(context, &object, &prefix, &mut keys)? {}
    Ok(keys)
}

/// Adds the keys that follow the last of `keys`, and says whether there are more.
fn read_page(context: &Context, object: &CStr, prefix: &CStr, keys: &mut Keys) -> io::Result<bool> {
    let (ceph, known) = (functions(), keys.len());
    let after = c_text(keys.last_key_value().map_or("", |(key, _)| key))?;
    let (mut page, mut more, mut result) = (null_mut(), 0, 0);
    // SAFETY: what the operation points to outlives it. An entry is copied before its page is freed.
    let operated = unsafe {
        let operation = (ceph.rados_create_read_op)();
        (ceph.rados_read_op_omap_get_vals2)(
            operation,
            after.as_ptr(),
            prefix.as_ptr(),
            PAGE_KEYS,
            &mut page,
            &mut more,
            &mut result,
        );
        let operated = (ceph.rados_read_op_operate)(operation, context.raw, object.as_ptr(), 0);
        let (mut key, mut value, mut key_bytes, mut value_bytes) = (null_mut(), null_mut(), 0, 0);
        while operated >= 0
            && (ceph.rados_omap_get_next2)(
                page,
                &mut key,
                &mut value,
                &mut key_bytes,
                &mut value_bytes,
            ) == 0
            && !key.is_null()
        {
            let key = String::from_utf8_lossy(&bytes_at(key, key_bytes)).into_owned();
            keys.insert(key, bytes_at(value, value_bytes));
        }
        (ceph.rados_omap_get_end)(page);
        (ceph.rados_release_read_op)(operation);
        operated
    };
    check(operated).and(check(result))?;
    Ok(more != 0 && keys.len() > known)
}

/// The starts and the lengths of some strings.
fn columns<'a>(strings: impl Iterator<Item = &'a [u8]>) -> (Vec<Text>, Vec<usize>) {
    strings.map(|string| (string.as_ptr().cast(), string.len())).unzip()
}

pub(crate) fn change(context: &Context, object: &str, change: &Change) -> io::Result<bool> {
    let (ceph, object) = (functions(), c_text(object)?);
    let (removed, removed_bytes) = columns(change.remove.iter().map(String::as_bytes));
    let (keys, key_bytes) = columns(change.set.iter().map(|(key, _)| key.as_bytes()));
    let (values, value_bytes) = columns(change.set.iter().map(|(_, value)| &value[..]));
    // SAFETY: each pointer comes with its length, and what it points to outlives the operation.
    let result = unsafe {
        let operation = (ceph.rados_create_write_op)();
        // First, since a comparison in an object that does not exist is an error.
        (ceph.rados_write_op_create)(operation, IDEMPOTENT, null());
        for (key, value) in &change.expect {
            (ceph.rados_write_op_omap_cmp2)(
                operation,
                key.as_ptr().cast(),
                EQUAL,
                value.as_ptr().cast(),
                key.len(),
                value.len(),
                null_mut(),
            );
        }
        if !removed.is_empty() {
            (ceph.rados_write_op_omap_rm_keys2)(
                operation,
                removed.as_ptr(),
                removed_bytes.as_ptr(),
                removed.len(),
            );
        }
        if !keys.is_empty() {
            (ceph.rados_write_op_omap_set2)(
                operation,
                keys.as_ptr(),
                values.as_ptr(),
                key_bytes.as_ptr(),
                value_bytes.as_ptr(),
                keys.len(),
            );
        }
        let flags = FULL_TRY | FULL_FORCE;
        let result = (ceph.rados_write_op_operate)(
            operation,
            context.raw,
            object.as_ptr(),
            null_mut(),
            flags,
        );
        (ceph.rados_release_write_op)(operation);
        result
    };
    if result == -libc::ECANCELED { Ok(false) } else { check(result).map(|_| true) }
}
