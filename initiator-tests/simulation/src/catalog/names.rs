//! The names of a file system. A change is volatile until its folder is synced.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fastrand::Rng;

pub type Inode = usize;

#[derive(Default)]
pub struct Names {
    pub present: BTreeMap<PathBuf, Inode>,
    synced: BTreeMap<PathBuf, Inode>,
}

impl Names {
    pub fn get(&self, path: &Path) -> Option<Inode> {
        self.present.get(path).copied()
    }

    pub fn is_durable(&self, path: &Path) -> bool {
        self.present.get(path) == self.synced.get(path)
    }

    pub fn sync_name(&mut self, path: &Path) {
        match self.get(path) {
            Some(inode) => self.synced.insert(path.into(), inode),
            None => self.synced.remove(path),
        };
    }

    pub fn sync_folder(&mut self, folder: &Path) {
        for path in self.volatile().into_iter().filter(|path| path.parent() == Some(folder)) {
            self.sync_name(&path);
        }
    }

    /// Each volatile change is kept or not, whatever becomes of the others.
    pub fn cut_power(&mut self, rng: &mut Rng) {
        for path in self.volatile().into_iter().filter(|_| rng.bool()) {
            self.sync_name(&path);
        }
        self.present = self.synced.clone();
    }

    fn volatile(&self) -> BTreeSet<PathBuf> {
        let all = self.present.keys().chain(self.synced.keys());
        all.filter(|path| !self.is_durable(path)).cloned().collect()
    }
}
