//! Whether anyone watches an object.

use std::io;
use std::ptr::{null, null_mut};

use crate::library::{bytes_at, c_text, check, functions};
use crate::pool::Pool;

const ANSWER_MILLISECONDS: u64 = 1000;

/// A watcher that has died counts until its watch times out, or it is put on the blocklist.
pub fn is_watched(pool: &Pool, object: &str) -> io::Result<bool> {
    let (ceph, object, mut reply, mut length) = (functions(), c_text(object)?, null_mut(), 0);
    // SAFETY: the name outlives the call, and the notice is empty. The reply is null, or ours to free.
    let (result, answers) = unsafe {
        let result = (ceph.rados_notify2)(
            pool.context.raw,
            object.as_ptr(),
            null(),
            0,
            ANSWER_MILLISECONDS,
            &mut reply,
            &mut length,
        );
        let answers = bytes_at(reply, length);
        (ceph.rados_buffer_free)(reply);
        (result, answers)
    };
    // The reply begins with the number of those that answered.
    Ok(result == -libc::ETIMEDOUT || check(result).map(|_| !answers.starts_with(&[0; 4]))?)
}
