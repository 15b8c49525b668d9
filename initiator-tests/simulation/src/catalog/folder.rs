//! The file system of the state folder.

use std::io;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;

use super::names::{Inode, Names};

pub const STATE: &str = "/state";
const SECTOR_BYTES: usize = 512;

#[derive(Default)]
struct File {
    cached: Vec<u8>,
    synced: Vec<u8>,
    dirty: bool,
}

#[derive(Default)]
pub struct Folder {
    pub names: Names,
    files: Vec<File>,
    pub full: bool,
    /// Any call may fail.
    pub failing: bool,
    /// The calls that have failed for that.
    pub failures: u64,
    /// Calls that would change it wait until then.
    pub frozen_until: Duration,
    /// In memory, and so lost with the power.
    pub note: Option<Vec<u8>>,
}

impl Folder {
    fn find(&self, path: &Path) -> io::Result<Inode> {
        self.names.get(path).ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn read(&self, path: &Path) -> io::Result<&[u8]> {
        Ok(&self.files[self.find(path)?].cached)
    }

    pub fn write(&mut self, path: &Path, bytes: &[u8], truncates: bool) -> io::Result<()> {
        let inode = *self.names.present.entry(path.into()).or_insert_with(|| {
            self.files.push(File::default());
            self.files.len() - 1
        });
        let file = &mut self.files[inode];
        if truncates {
            (file.cached, file.dirty) = (Vec::new(), true);
        }
        if self.full && bytes.len() > file.cached.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        file.cached = [bytes, file.cached.get(bytes.len()..).unwrap_or_default()].concat();
        file.dirty = true;
        Ok(())
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let inode = self.find(from)?;
        self.names.present.insert(to.into(), inode);
        self.remove(from)
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.names.present.remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn sync(&mut self, path: &Path) -> io::Result<()> {
        if path.extension().is_none() {
            self.names.sync_folder(path);
            return Ok(());
        }
        let inode = self.find(path)?;
        let file = &mut self.files[inode];
        if std::mem::take(&mut file.dirty) {
            file.synced = file.cached.clone();
        }
        Ok(())
    }

    /// As a failed sync does: the file reads as before, and the next sync writes nothing.
    pub fn drop_pages(&mut self, path: &Path) {
        self.names.get(path).into_iter().for_each(|inode| self.files[inode].dirty = false);
    }

    pub fn survives_power_cut(&self, path: &Path) -> bool {
        let is_synced = |inode: Inode| self.files[inode].cached == self.files[inode].synced;
        self.names.is_durable(path) && self.names.get(path).is_some_and(is_synced)
    }

    /// Returns whether a write was torn.
    pub fn cut_power(&mut self, rng: &mut Rng) -> bool {
        self.names.cut_power(rng);
        (self.note, self.frozen_until) = (None, Duration::ZERO);
        let mut torn = false;
        for file in &mut self.files {
            match std::mem::take(&mut file.dirty).then(|| rng.u32(..3)) {
                Some(0) => {}
                Some(1) => {
                    file.cached.iter_mut().take(SECTOR_BYTES).for_each(|byte| *byte = 0);
                    torn = true;
                }
                _ => file.cached = file.synced.clone(),
            }
            file.synced = file.cached.clone();
        }
        torn
    }
}
