//! All that outlasts a process of the target.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use controller::StoreId;
use fastrand::Rng;

use super::disks::{Disks, LOCKED};
use super::folder::Folder;
use super::names::Inode;
use super::tally::Tally;

pub struct Computer {
    pub rng: Rng,
    pub now: Duration,
    pub disks: Disks,
    pub folder: Folder,
    /// The number of the process that runs, or will run next. The calls of earlier ones do nothing.
    pub process: u64,
    /// Whether its stores are served with O_DIRECT.
    pub direct: bool,
    /// Those that the catalog waits for, each with its beginning.
    pub syncs: Vec<(StoreId, Duration)>,
    pub tally: Tally,
}

/// Only one thread uses it; the lock is there because blocking work must be `Send`.
#[derive(Clone)]
pub struct SharedComputer(Arc<Mutex<Computer>>);

/// What a call waits for.
#[derive(Clone, Copy)]
pub enum Wait {
    Nothing,
    Disk(usize),
    Thaw,
}

impl SharedComputer {
    pub fn new(mut rng: Rng) -> Self {
        let (mut disks, folder, syncs, tally): (Disks, _, _, _) = Default::default();
        disks.create(LOCKED.as_ref(), 4);
        disks.disk(LOCKED.as_ref()).names.sync_name(LOCKED.as_ref());
        let (now, direct) = (Duration::from_secs(100), rng.bool());
        Self(Arc::new(Mutex::new(Computer {
            rng,
            now,
            disks,
            folder,
            process: 0,
            direct,
            syncs,
            tally,
        })))
    }

    pub fn get(&self) -> MutexGuard<'_, Computer> {
        self.0.try_lock().expect("it is not held across a wait")
    }

    pub fn now(&self) -> Duration {
        self.get().now
    }
}

impl Computer {
    pub fn count(&mut self, event: &'static str) {
        trace!("{:?} {event}", self.now);
        *self.tally.events.entry(event).or_default() += 1;
    }

    pub fn end_of(&self, wait: Wait) -> Duration {
        match wait {
            Wait::Nothing => Duration::ZERO,
            Wait::Disk(disk) => self.disks.disks[disk].stalled_until,
            Wait::Thaw => self.folder.frozen_until,
        }
    }

    pub fn wait_for(&self, id: StoreId) -> Wait {
        let handle = self.disks.handles.get(&id);
        handle.map_or(Wait::Nothing, |handle| Wait::Disk(self.disks.files[handle.inode].disk))
    }

    pub fn sync_fails(&mut self, inode: Inode) -> bool {
        let fails = self.disks.disks[self.disks.files[inode].disk].failing && self.rng.bool();
        if fails {
            self.count("a store's sync fails");
        }
        fails
    }

    /// Syncs a store through one of its open files, and returns whether that succeeded.
    pub fn sync(&mut self, id: StoreId, open_file: usize) -> bool {
        let handle = self.disks.handles.get(&id).expect("a store is used only while it is open");
        let inode = handle.inode;
        if handle.dead {
            self.disks.files[inode].has_failed_a_sync = true;
            return false;
        }
        let fails = self.sync_fails(inode);
        self.disks.files[inode].write_back(fails);
        !self.disks.take_error(id, open_file)
    }
}
