//! Shared locks on single bytes. Each lasts as long as its open file, and is apart from `flock`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

pub fn lock_byte(file: &File, offset: i64) -> io::Result<()> {
    ask(file, libc::F_OFD_SETLK, libc::F_RDLCK, offset..offset + 1).map(drop)
}

/// Whether another open file has locked one of these bytes by itself. A wider lock does not count.
pub fn has_locked_byte(file: &File, bytes: Range<i64>) -> io::Result<bool> {
    let found = ask(file, libc::F_OFD_GETLK, libc::F_WRLCK, bytes.clone())?;
    Ok(i32::from(found.l_type) == libc::F_RDLCK && bytes.contains(&found.l_start))
}

fn ask(file: &File, command: i32, kind: i32, bytes: Range<i64>) -> io::Result<libc::flock> {
    let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
    let (l_start, l_len) = (bytes.start, bytes.end - bytes.start);
    let mut lock = libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 };
    // SAFETY: both commands take such a structure, and keep no pointer to it.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}
