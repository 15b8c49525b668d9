//! The room that a file takes, and that its file system has left.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::description::Room;
use crate::problem::Problem;

/// The unit of `st_blocks`.
const SECTOR_BYTES: u64 = 512;

/// Of a file, or of the folder of one that does not exist yet.
pub fn of(file: &File, metadata: &Metadata) -> Option<Room> {
    let system = rustix::fs::fstatvfs(file).ok().filter(|system| system.f_blocks > 0)?;
    let free = if rustix::process::geteuid().is_root() { system.f_bfree } else { system.f_bavail };
    // The file system's own records of a file count among its blocks.
    let allocated = (metadata.blocks() * SECTOR_BYTES).min(metadata.len());
    Some(Room {
        file_system: metadata.dev(),
        allocated_bytes: if metadata.is_file() { allocated } else { 0 },
        free_bytes: free.saturating_mul(system.f_frsize),
    })
}

/// Takes the room for all of a file, so that no write can fail for want of it.
pub fn preallocate(file: &File, path: &Path) -> Result<(), Problem> {
    let refuse = |why: String| {
        let cure = "make room, lower `size`, or remove `preallocate`";
        Problem::unfit(path, format!("cannot be preallocated: {why}"), cure)
    };
    let metadata = file.metadata().map_err(|error| Problem::io(path, &error))?;
    let (bytes, room) = (metadata.len(), of(file, &metadata));
    match room.map(|room| (bytes - room.allocated_bytes, room.free_bytes)) {
        Some((0, _)) => Ok(()),
        // An attempt would fill the file system before it failed.
        Some((needed, free)) if needed > free => {
            Err(refuse(format!("it needs {needed} bytes more, and {free} are free")))
        }
        _ => rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes)
            .map_err(|error| refuse(error.to_string())),
    }
}
