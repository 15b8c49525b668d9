//! Makes files from others that hosts may be writing meanwhile. All of it may block.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use controller::io::Extent;
use rustix::fs::{FallocateFlags, SeekFrom};
use rustix::io::Errno;

use super::driver::direct_obstacle;

pub(crate) const PAGE_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 1 << 20;
const EMPTYING_BYTES: u64 = 8 << 20;

/// Creates the file if need be. What it gains is a hole.
pub fn extend(path: &Path, bytes: u64) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    if file.metadata()?.len() < bytes { file.set_len(bytes) } else { Ok(()) }
}

/// Frees its blocks a few at a time, unless it has another name. XFS frees those of a removed file
/// without giving way, which holds up other files' completions on that processor.
pub fn empty(path: &Path) -> io::Result<()> {
    let file = File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
    if file.metadata()?.nlink() > 1 {
        return Ok(());
    }
    let next = |start: &u64| seek_data(&file, start + EMPTYING_BYTES).ok().flatten();
    let starts: Vec<_> = std::iter::successors(Some(0), next).collect();
    starts.into_iter().rev().try_for_each(|start| {
        std::thread::yield_now();
        file.set_len(start)
    })
}

/// Whether one file can share the blocks of another. `from` is to be empty.
pub fn has_reflinks(from: &Path, to: &Path) -> io::Result<bool> {
    match rustix::fs::ioctl_ficlone(File::options().write(true).open(to)?, File::open(from)?) {
        Err(Errno::OPNOTSUPP | Errno::NOTTY | Errno::INVAL | Errno::XDEV) => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

/// The first place at or after `offset` that may not be a hole.
pub fn next_data(path: &Path, offset: u64) -> io::Result<Option<u64>> {
    seek_data(&File::open(path)?, offset)
}

fn seek_data(file: &File, offset: u64) -> io::Result<Option<u64>> {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => Ok(None),
        other => Ok(Some(other? / PAGE_BYTES as u64 * PAGE_BYTES as u64)),
    }
}

/// Gives `to` the blocks and holes of `from` in these places, by reflinks.
pub fn share(from: &Path, to: &Path, extents: &[Extent]) -> io::Result<()> {
    let (from, to) = (File::open(from)?, File::options().write(true).open(to)?);
    for extent in extents {
        let (mut source, mut target) = (extent.offset, extent.offset);
        while source < extent.end() {
            let bytes = (extent.end() - source) as usize;
            match rustix::fs::copy_file_range(
                &from,
                Some(&mut source),
                &to,
                Some(&mut target),
                bytes,
            ) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(())
}

/// As [`share`], by reading and writing. Pages of zeroes become holes. Returns the bytes written.
pub fn copy(from: &Path, to: &Path, extents: &[Extent]) -> io::Result<u64> {
    let ((from, _), (to, direct)) = (open(from, false)?, open(to, true)?);
    let (mut buffer, mut written) = (vec![0; BUFFER_BYTES + PAGE_BYTES], 0);
    let skip = buffer.as_ptr().align_offset(PAGE_BYTES);
    for extent in extents {
        let mut at = extent.offset;
        while at < extent.end() {
            let data = seek_data(&from, at)?.map_or(extent.end(), |own| own.min(extent.end()));
            clear(&to, at, data - at)?;
            let part = &mut buffer[skip..][..BUFFER_BYTES.min((extent.end() - data) as usize)];
            from.read_exact_at(part, data)?;
            written += write_sparsely(&to, part, data)?;
            at = data + part.len() as u64;
        }
    }
    // Only this open file is sure to hear that one of its writes was lost.
    if !direct {
        to.sync_data()?;
    }
    Ok(written)
}

/// Directly where it can be, since cached pages would slow the direct writes of hosts.
pub(crate) fn open(path: &Path, write: bool) -> io::Result<(File, bool)> {
    let direct = direct_obstacle(path, PAGE_BYTES as u32).is_none();
    let flags = if direct { libc::O_DIRECT } else { 0 };
    Ok((File::options().read(true).write(write).custom_flags(flags).open(path)?, direct))
}

pub(crate) fn write_sparsely(file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<u64> {
    let (is_zero, mut written) = (|page: &[u8]| *page == [0; PAGE_BYTES], 0);
    while let Some(zero) = bytes.chunks(PAGE_BYTES).next().map(is_zero) {
        let alike = bytes.chunks(PAGE_BYTES).take_while(|page| is_zero(page) == zero);
        let (run, rest) = bytes.split_at(alike.map(<[u8]>::len).sum());
        if zero {
            clear(file, offset, run.len() as u64)?;
        } else {
            file.write_all_at(run, offset)?;
            written += run.len() as u64;
        }
        (bytes, offset) = (rest, offset + run.len() as u64);
    }
    Ok(written)
}

fn clear(file: &File, offset: u64, bytes: u64) -> io::Result<()> {
    if bytes == 0 || seek_data(file, offset)?.is_none_or(|data| data >= offset + bytes) {
        return Ok(());
    }
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    match rustix::fs::fallocate(file, punch, offset, bytes) {
        Err(Errno::OPNOTSUPP) => {}
        other => return Ok(other?),
    }
    let zeroes = vec![0; BUFFER_BYTES + PAGE_BYTES];
    let zeroes = &zeroes[zeroes.as_ptr().align_offset(PAGE_BYTES)..];
    (offset..offset + bytes).step_by(BUFFER_BYTES).try_for_each(|at| {
        file.write_all_at(&zeroes[..BUFFER_BYTES.min((offset + bytes - at) as usize)], at)
    })
}
