//! What volumes need beyond the catalog's [`World`] and [`Machine`](crate::Machine).

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use backend::{Changes, Store};
use config::Subsystem;
use controller::StoreId;
use controller::io::Extent;
use nvme::{Nqn, Nsid};
use uuid::Uuid;

use crate::world::World;

/// Tells whether the commands from before a change or a hold ended in time.
pub type Settled = Pin<Box<dyn Future<Output = bool>>>;

/// The engine, on the catalog's own thread. Each call is as in the engine's `Control`.
pub trait Front: World {
    /// A random one.
    fn new_uuid(&self) -> Uuid;
    /// Seconds since 1970.
    fn date(&self) -> u64;
    /// As [`World::publish`], for one subsystem.
    fn amend(&self, nqn: &Nqn, subsystem: Option<Subsystem>) -> Settled;
    fn hosts_using(&self, nqn: &Nqn, nsid: Nsid) -> Vec<Nqn>;
    fn track(&self, store: StoreId, changes: Option<Arc<Changes>>);
    fn hold(&self, stores: &[StoreId]) -> (u64, Settled);
    fn release(&self, hold: u64);
    fn replace_store(&self, old: StoreId, new: &Arc<Store>);
    /// Only a target of a group is asked for these two.
    fn give_up(&self, _: StoreId) {}
    fn has_registrants(&self, _: &Nqn, _: Nsid) -> bool {
        false
    }
}

/// Keeps other processes out of a folder until it is dropped.
pub type FolderLock = Box<dyn Send>;

/// Calls that may block. Those that name two files are as in [`backend::images`].
pub trait Images: Send + Sync {
    /// Only the last part of the path. It is no error if that exists.
    fn make_folder(&self, folder: &Path) -> io::Result<()>;
    fn lock(&self, folder: &Path) -> io::Result<FolderLock>;
    /// For a folder whose records have been read, and whose lock was then let go.
    fn lock_again(&self, folder: &Path) -> io::Result<FolderLock> {
        self.lock(folder)
    }
    /// The size of its file system, and the bytes that are free. Both are 0 if it does not tell.
    fn room(&self, folder: &Path) -> io::Result<(u64, u64)>;
    /// Whether images can take all the room that a record would need. It never blocks.
    fn needs_reserve(&self, _folder: &Path) -> bool {
        true
    }
    /// If its images are cloned whole, in the place of [`share`](Self::share). It never blocks.
    fn cloner(&self, _folder: &Path) -> Option<&dyn Cloner> {
        None
    }
    /// The room that an image takes, where inspecting its store does not tell.
    fn allocated(&self, _file: &Path) -> Option<u64> {
        None
    }
    /// For this user alone to read.
    fn write_private(&self, file: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Creates the file if need be, and makes it no shorter than this.
    fn extend(&self, file: &Path, bytes: u64) -> io::Result<()>;
    /// Comes before an image is removed.
    fn empty(&self, file: &Path) -> io::Result<()>;
    fn length(&self, file: &Path) -> io::Result<u64>;
    fn next_data(&self, file: &Path, offset: u64) -> io::Result<Option<u64>>;
    fn has_reflinks(&self, from: &Path, to: &Path) -> io::Result<bool>;
    fn share(&self, from: &Path, to: &Path, extents: &[Extent]) -> io::Result<()>;
    fn copy(&self, from: &Path, to: &Path, extents: &[Extent]) -> io::Result<u64>;
}

/// Makes `to` a clone of the whole of `from`, in three steps that may block. Removing `to` undoes
/// any of them, after a crash too.
pub trait Cloner {
    fn prepare(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Fixes the instant. It is the only step that hosts wait for.
    fn fix(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Makes the clone, and no shorter than this.
    fn finish(&self, from: &Path, to: &Path, bytes: u64) -> io::Result<()>;
}
