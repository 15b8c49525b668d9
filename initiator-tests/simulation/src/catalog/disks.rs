//! The file systems that hold stores. Each block holds one number, and later writes larger ones.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use controller::StoreId;
use fastrand::Rng;

use super::names::{Inode, Names};

pub const MOUNTS: [&str; 3] = ["/a", "/b", "/c"];
/// Another process has it. Its disk is the last, to which nothing ever happens.
pub const LOCKED: &str = "/c/locked";
pub const REACTORS: usize = 2;
/// The open file for syncs that no reactor makes. A reactor's has the reactor's number.
pub const OWN_FILE: usize = 0;

#[derive(Clone, Copy, Default)]
pub struct Block {
    pub cached: u64,
    pub durable: u64,
    pub dirty: bool,
}

#[derive(Default)]
pub struct File {
    pub disk: usize,
    pub blocks: Vec<Block>,
    pub durable_blocks: usize,
    pub has_failed_a_sync: bool,
    /// Failed syncs, and how many of them some open file has reported.
    errors: u32,
    reported: u32,
}

#[derive(Default)]
pub struct Disk {
    pub names: Names,
    pub unplugged: bool,
    pub stalled_since: Duration,
    pub stalled_until: Duration,
    /// Any sync may fail.
    pub failing: bool,
}

/// A file that the target has open, and has locked.
pub struct Handle {
    pub inode: Inode,
    /// It follows a rename, and is gone with its link.
    pub name: Option<PathBuf>,
    /// The path and the blocks that it must keep.
    pub anchor: Option<(PathBuf, usize)>,
    pub was_cut: bool,
    /// What the file had before it was grown to its `size`.
    pub blocks_found: usize,
    /// Its disk was unplugged, and it stays dead when that returns.
    pub dead: bool,
    /// Since when an accident has stood.
    pub damaged_at: Option<Duration>,
    /// An inspection has told the catalog of it.
    pub damage_reported: bool,
    pub has_failed_a_fua_sync: bool,
    /// As in Linux, each open file hears of a failed sync once.
    heard: [u32; REACTORS + 1],
}

#[derive(Default)]
pub struct Disks {
    pub disks: [Disk; MOUNTS.len()],
    pub files: Vec<File>,
    pub handles: BTreeMap<StoreId, Handle>,
}

pub fn disk_of(path: &Path) -> Option<usize> {
    MOUNTS.iter().position(|mount| path.starts_with(mount))
}

impl File {
    /// A failure drops the dirty pages, so that a later sync has nothing to write.
    pub fn write_back(&mut self, fails: bool) {
        for block in self.blocks.iter_mut().filter(|block| block.dirty) {
            (block.durable, block.dirty) =
                (if fails { block.durable } else { block.cached }, false);
        }
        self.durable_blocks = self.blocks.len();
        self.errors += u32::from(fails);
        self.has_failed_a_sync |= fails;
    }

    /// As a file that is opened just for this sync would.
    pub fn take_error(&mut self) -> bool {
        std::mem::replace(&mut self.reported, self.errors) != self.errors
    }

    fn cut_power(&mut self, rng: &mut Rng) {
        if rng.bool() {
            self.blocks.truncate(self.durable_blocks);
        }
        for block in &mut self.blocks {
            let kept = if block.dirty && rng.bool() { block.cached } else { block.durable };
            *block = Block { cached: kept, durable: kept, dirty: false };
        }
        (self.durable_blocks, self.errors, self.reported) = (self.blocks.len(), 0, 0);
    }
}

impl Disks {
    pub fn disk(&mut self, path: &Path) -> &mut Disk {
        &mut self.disks[disk_of(path).expect("it is a store's path")]
    }

    pub fn find(&self, path: &Path) -> Option<Inode> {
        self.disks[disk_of(path)?].names.get(path)
    }

    pub fn create(&mut self, path: &Path, blocks: usize) -> Inode {
        let (disk, inode) = (disk_of(path).expect("it is a store's path"), self.files.len());
        self.unlink(path);
        self.files.push(File { disk, blocks: vec![Block::default(); blocks], ..File::default() });
        self.disks[disk].names.present.insert(path.into(), inode);
        inode
    }

    pub fn unlink(&mut self, path: &Path) -> Option<Inode> {
        self.handles.values_mut().for_each(|handle| drop(handle.name.take_if(|own| own == path)));
        self.disk(path).names.present.remove(path)
    }

    /// `by_link` makes a second link and removes the first, which an open file does not follow.
    pub fn rename(&mut self, from: &Path, to: &Path, by_link: bool) {
        self.unlink(to);
        for name in self.handles.values_mut().filter_map(|handle| handle.name.as_mut()) {
            if name == from && !by_link {
                *name = to.into();
            }
        }
        let inode = self.unlink(from).expect("it exists");
        self.disk(to).names.present.insert(to.into(), inode);
    }

    pub fn resize(&mut self, inode: Inode, blocks: usize) {
        let file = &mut self.files[inode];
        file.blocks.resize(blocks, Block::default());
        file.durable_blocks = file.durable_blocks.min(blocks);
        for handle in self.handles.values_mut().filter(|handle| handle.inode == inode) {
            handle.was_cut |= handle.anchor.as_ref().is_some_and(|(_, served)| blocks < *served);
        }
    }

    pub fn is_locked(&self, inode: Inode) -> bool {
        self.find(LOCKED.as_ref()) == Some(inode)
            || self.handles.values().any(|handle| handle.inode == inode && !handle.dead)
    }

    pub fn open(&mut self, id: StoreId, inode: Inode, path: &Path) {
        let handle = Handle {
            inode,
            name: Some(path.into()),
            anchor: None,
            was_cut: false,
            blocks_found: self.files[inode].blocks.len(),
            dead: false,
            damaged_at: None,
            damage_reported: false,
            has_failed_a_fua_sync: false,
            heard: [self.files[inode].reported; REACTORS + 1],
        };
        assert!(self.handles.insert(id, handle).is_none(), "two open stores have one ID");
    }

    /// Whether a sync has failed since this open file last asked.
    pub fn take_error(&mut self, id: StoreId, open_file: usize) -> bool {
        let handle = self.handles.get_mut(&id).expect("a store is used only while it is open");
        let file = &mut self.files[handle.inode];
        file.take_error();
        std::mem::replace(&mut handle.heard[open_file], file.errors) != file.errors
    }

    /// The accident that stands between an open file and its anchor.
    pub fn damage(&self, handle: &Handle) -> Option<&'static str> {
        let (path, blocks) = handle.anchor.as_ref().filter(|_| !handle.dead)?;
        match self.find(path) {
            Some(other) if other != handle.inode => Some("replaced"),
            None if handle.name.is_none() => Some("deleted"),
            _ if self.files[handle.inode].blocks.len() < *blocks => Some("shrunk"),
            _ => handle.was_cut.then_some("truncated and regrown"),
        }
    }

    pub fn date_damage(&mut self, now: Duration) {
        let damaged: Vec<_> = self.handles.values().map(|own| self.damage(own).is_some()).collect();
        for (handle, damaged) in self.handles.values_mut().zip(damaged) {
            handle.damaged_at = damaged.then(|| handle.damaged_at.unwrap_or(now));
        }
    }

    /// The disk loses its cache, and whatever was open on it is dead.
    pub fn cut_power(&mut self, disk: usize, rng: &mut Rng) {
        self.disks[disk].names.cut_power(rng);
        self.files.iter_mut().filter(|file| file.disk == disk).for_each(|file| file.cut_power(rng));
        for handle in self.handles.values_mut() {
            handle.dead |= self.files[handle.inode].disk == disk;
        }
    }
}
