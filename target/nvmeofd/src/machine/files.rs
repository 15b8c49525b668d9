//! Plain files, and those of Ceph pools. No change to one may land once the next process has the state folder.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use backend::rbd::pools;
use catalog::Files;
use engine::Closer;
use uuid::Uuid;

use super::{Local, is_in_ceph};

/// Above this many files, one sync of each file system is quicker.
const FEW_FILES: usize = 32;

impl Files for Local {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>> {
        if is_in_ceph(file) {
            return pools::read(file);
        }
        std::fs::read(file)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        if is_in_ceph(folder) {
            return pools::list(folder);
        }
        std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn read_all(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
        if !is_in_ceph(folder) {
            return catalog::read_one_by_one(self, folder);
        }
        let mut files = pools::read_all(folder)?;
        files.retain(|(file, _)| file.extension().is_some_and(|end| end == "json"));
        Ok(files)
    }

    fn write(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        if is_in_ceph(file) {
            return pools::write(file, bytes);
        }
        Closer::changing_file(file, || std::fs::write(file, bytes))
    }

    fn overwrite(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        if is_in_ceph(file) {
            return pools::write(file, bytes);
        }
        Closer::changing_file(file, || {
            File::options().write(true).create(true).truncate(false).open(file)?.write_all(bytes)
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if is_in_ceph(from) {
            return pools::rename(from, to);
        }
        Closer::changing_file(to, || std::fs::rename(from, to))
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        if is_in_ceph(file) {
            return pools::remove(file);
        }
        Closer::changing_file(file, || std::fs::remove_file(file))
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        let mut systems = HashSet::new();
        for path in paths {
            if is_in_ceph(path) {
                pools::sync(path);
                continue;
            }
            let file = File::open(path)?;
            if paths.len() <= FEW_FILES {
                file.sync_all()?;
            } else if systems.insert(file.metadata()?.dev()) {
                rustix::fs::syncfs(&file)?;
            }
        }
        Ok(())
    }

    fn real_path(&self, folder: &Path) -> PathBuf {
        folder.canonicalize().unwrap_or_else(|_| folder.into())
    }

    fn read_note(&self, folder: &Path) -> Option<Vec<u8>> {
        // Anyone may put a file, a link or a pipe in that folder.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let mut file = File::options().read(true).custom_flags(flags).open(note(folder)).ok()?;
        let (metadata, mut bytes) = (file.metadata().ok()?, Vec::new());
        let ours = metadata.is_file() && metadata.uid() == rustix::process::geteuid().as_raw();
        (ours && file.read_to_end(&mut bytes).is_ok()).then_some(bytes)
    }

    fn write_note(&self, folder: &Path, bytes: Option<&[u8]>) -> io::Result<()> {
        let Some(bytes) = bytes else {
            return std::fs::remove_file(note(folder)).or_else(|error| {
                if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
            });
        };
        let mut draft = tempfile::NamedTempFile::with_prefix_in(".nvmeofd-", NOTES)?;
        draft.write_all(bytes)?;
        Ok(draft.persist(note(folder)).map(drop)?)
    }
}

const NOTES: &str = "/dev/shm";

/// Named without asking the folder, which may be stalled.
fn note(folder: &Path) -> PathBuf {
    let name = Uuid::new_v5(&Uuid::NAMESPACE_URL, folder.as_os_str().as_encoded_bytes());
    Path::new(NOTES).join(format!("nvmeofd-faults-{name}.json"))
}
