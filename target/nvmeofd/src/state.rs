//! The state folder's lock and socket. The catalog keeps the rest of it.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub fn socket(folder: &Path) -> PathBuf {
    folder.join("admin.sock")
}

pub fn api_socket(folder: &Path) -> PathBuf {
    folder.join("api.sock")
}

/// Creates the folder, and keeps other targets out of it. The file is never dropped, since a change
/// to the folder may still be under way when the process ends.
pub fn lock(folder: &Path) -> io::Result<&'static File> {
    let namespaces = folder.join("namespaces");
    if !namespaces.exists() {
        DirBuilder::new().recursive(true).mode(0o750).create(namespaces)?;
        folder.ancestors().take(2).try_for_each(|own| File::open(own)?.sync_all())?;
    }
    let lock = File::open(folder)?;
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::NonBlockingLockExclusive)?;
    Ok(Box::leak(Box::new(lock)))
}
