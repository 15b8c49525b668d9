//! The pools' folders. Images are the computer's stores, and all else in them is plain files.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use backend::{Description, Opened, Problem, Reading, Spec, Store};
use catalog::volumes::{FolderLock, Images};
use catalog::{Files, Found, Stores};
use controller::StoreId;
use controller::io::Extent;

use crate::catalog::computer::Computer;
use crate::catalog::disks::{MOUNTS, disk_of};
use crate::catalog::folder::Folder;
use crate::catalog::machine::{self, failed};
use crate::disk::BLOCK;

/// Their names. Each is on the disk that has its position.
pub const POOLS: [&str; 2] = ["a", "b"];
pub const PAGE: usize = 4096;

#[derive(Clone, Default)]
pub struct Folders(Arc<Mutex<[Folder; POOLS.len()]>>);

pub struct Machine {
    pub computer: machine::Machine,
    pub folders: Folders,
    /// Their syncs do not fail here, since the catalog's simulation shows what follows from that.
    pub served: Mutex<BTreeSet<StoreId>>,
}

impl Folders {
    pub fn get(&self) -> MutexGuard<'_, [Folder; POOLS.len()]> {
        self.0.try_lock().expect("it is not held across a wait")
    }
}

fn is_image(path: &Path) -> bool {
    path.extension().is_some_and(|own| own == "img")
}

fn find(computer: &Computer, image: &Path) -> io::Result<usize> {
    computer.disks.find(image).ok_or(ErrorKind::NotFound.into())
}

fn fails(computer: &mut Computer, folder: &Folder) -> bool {
    let fails = folder.failing && computer.rng.u32(..8) == 0;
    if fails {
        computer.count("a call in a pool fails");
    }
    fails
}

impl Machine {
    /// `act` is told whether the call is to fail.
    fn try_in_pool<T>(
        &self,
        path: &Path,
        act: impl FnOnce(&mut Computer, &mut Folder, bool) -> io::Result<T>,
    ) -> io::Result<T> {
        let outcome = self.computer.at_path(path, |computer| {
            let folder = &mut self.folders.get()[disk_of(path).expect("it is in a pool")];
            let fails = fails(computer, folder);
            act(computer, folder, fails)
        });
        outcome.unwrap_or(Err(failed()))
    }

    fn in_pool<T>(
        &self,
        path: &Path,
        act: impl FnOnce(&mut Computer, &mut Folder) -> io::Result<T>,
    ) -> io::Result<T> {
        self.try_in_pool(
            path,
            |computer, folder, fails| {
                if fails { Err(failed()) } else { act(computer, folder) }
            },
        )
    }

    fn sync_one(&self, path: &Path) -> io::Result<()> {
        trace!("    sync {path:?}");
        self.try_in_pool(path, |computer, folder, fails| {
            if is_image(path) {
                let inode = find(computer, path)?;
                computer.disks.files[inode].write_back(fails);
                let is_lost = computer.disks.files[inode].take_error();
                return if is_lost { Err(failed()) } else { Ok(()) };
            }
            if fails {
                folder.drop_pages(path);
                return Err(failed());
            }
            if MOUNTS.iter().any(|mount| path == Path::new(mount)) {
                computer.disks.disk(path).names.sync_folder(path);
            }
            folder.sync(path)
        })
    }

    /// A page at a time, and each is read before it is written, so hosts can come in between.
    fn carry(&self, from: &Path, to: &Path, extents: &[Extent]) -> io::Result<()> {
        let pages = extents.iter().flat_map(|own| (own.offset..own.end()).step_by(PAGE));
        for page in pages.map(|at| at as usize / BLOCK..(at as usize + PAGE) / BLOCK) {
            let read = self.computer.at_path(from, |computer| {
                let blocks = &computer.disks.files[find(computer, from)?].blocks;
                blocks.get(page.clone()).map(Vec::from).ok_or_else(failed)
            });
            let read = read.ok_or_else(failed)??;
            self.in_pool(to, |computer, folder| {
                if folder.full {
                    computer.count("an image has no room");
                    return Err(ErrorKind::StorageFull.into());
                }
                let inode = find(computer, to)?;
                for (block, source) in computer.disks.files[inode].blocks[page].iter_mut().zip(read)
                {
                    (block.cached, block.dirty) = (source.cached, true);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl Images for Machine {
    fn make_folder(&self, folder: &Path) -> io::Result<()> {
        self.in_pool(folder, |_, _| Ok(()))
    }

    fn lock(&self, folder: &Path) -> io::Result<FolderLock> {
        self.in_pool(folder, |_, _| Ok(Box::new(()) as FolderLock))
    }

    fn room(&self, folder: &Path) -> io::Result<(u64, u64)> {
        self.in_pool(folder, |_, _| Ok((1 << 30, 1 << 22)))
    }

    fn write_private(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        self.in_pool(file, |_, folder| folder.write(file, bytes, true))
    }

    fn extend(&self, file: &Path, bytes: u64) -> io::Result<()> {
        self.in_pool(file, |Computer { disks, .. }, _| {
            let inode = disks.find(file).unwrap_or_else(|| disks.create(file, 0));
            disks.resize(inode, disks.files[inode].blocks.len().max(bytes as usize / BLOCK));
            Ok(())
        })
    }

    fn empty(&self, file: &Path) -> io::Result<()> {
        self.in_pool(file, |computer, _| {
            find(computer, file).map(|own| computer.disks.resize(own, 0))
        })
    }

    fn length(&self, file: &Path) -> io::Result<u64> {
        self.in_pool(file, |computer, _| {
            Ok((computer.disks.files[find(computer, file)?].blocks.len() * BLOCK) as u64)
        })
    }

    fn next_data(&self, file: &Path, offset: u64) -> io::Result<Option<u64>> {
        self.in_pool(file, |computer, _| {
            let blocks = &computer.disks.files[find(computer, file)?].blocks;
            let first = (offset as usize / BLOCK..blocks.len()).find(|&at| blocks[at].cached != 0);
            Ok(first.map(|at| (at * BLOCK / PAGE * PAGE) as u64))
        })
    }

    fn has_reflinks(&self, _: &Path, to: &Path) -> io::Result<bool> {
        self.in_pool(to, |_, _| Ok(true))
    }

    fn share(&self, from: &Path, to: &Path, extents: &[Extent]) -> io::Result<()> {
        assert_eq!(disk_of(from), disk_of(to), "a reflink stays in its file system");
        self.carry(from, to, extents)
    }

    fn copy(&self, from: &Path, to: &Path, extents: &[Extent]) -> io::Result<u64> {
        self.carry(from, to, extents).map(|()| extents.iter().map(|own| own.bytes).sum())
    }
}

impl Files for Machine {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>> {
        match disk_of(file) {
            None => self.computer.read(file),
            Some(_) => self.in_pool(file, |_, folder| folder.read(file).map(Vec::from)),
        }
    }

    fn list(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        match disk_of(path) {
            None => self.computer.list(path),
            Some(_) => self.in_pool(path, |computer, folder| {
                let images = computer.disks.disk(path).names.present.keys();
                Ok(folder.names.present.keys().chain(images).cloned().collect())
            }),
        }
    }

    fn write(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        assert_eq!(disk_of(file), None, "a pool's files are private");
        self.computer.write(file, bytes)
    }

    fn overwrite(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        assert_eq!(disk_of(file), None, "a pool's files are private");
        self.computer.overwrite(file, bytes)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if disk_of(from).is_none() {
            return self.computer.rename(from, to);
        }
        trace!("    rename {from:?} to {to:?}");
        self.try_in_pool(from, |computer, folder, fails| {
            // One that fails may still have been made, as on NFS.
            if !fails || computer.rng.bool() {
                folder.rename(from, to)?;
                // A power cut keeps each name by itself, but a real rename never loses both.
                if to.extension().is_some_and(|own| own == "loose") {
                    folder.names.sync_name(to);
                }
            }
            if fails { Err(failed()) } else { Ok(()) }
        })
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        if disk_of(file).is_none() {
            return self.computer.remove(file);
        }
        trace!("    remove {file:?}");
        self.in_pool(file, |computer, folder| match is_image(file) {
            true => computer.disks.unlink(file).map(drop).ok_or(ErrorKind::NotFound.into()),
            false => folder.remove(file),
        })
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        paths.iter().try_for_each(|path| match disk_of(path) {
            None => self.computer.sync(std::slice::from_ref(path)),
            Some(_) => self.sync_one(path),
        })
    }

    fn real_path(&self, folder: &Path) -> PathBuf {
        self.computer.real_path(folder)
    }

    fn read_note(&self, folder: &Path) -> Option<Vec<u8>> {
        self.computer.read_note(folder)
    }

    fn write_note(&self, folder: &Path, bytes: Option<&[u8]>) -> io::Result<()> {
        self.computer.write_note(folder, bytes)
    }
}

impl Stores for Machine {
    fn domain_on_path(&self, path: &Path, position: usize) -> Option<u64> {
        self.computer.domain_on_path(path, position)
    }

    fn describe(&self, spec: &Spec, options: config::Options) -> Result<Found, Problem> {
        self.computer.describe(spec, options)
    }

    fn open(
        &self,
        spec: &Spec,
        old: &Description,
        id: StoreId,
        patience: Duration,
    ) -> Result<Opened, Problem> {
        self.computer.open(spec, old, id, patience)
    }

    fn grow(&self, store: &Store, bytes: u64) -> io::Result<()> {
        self.computer.grow(store, bytes)
    }

    fn preallocate(&self, store: &Store, path: &Path) -> Result<(), Problem> {
        self.computer.preallocate(store, path)
    }

    fn anchor(&self, store: &Store, spec: &Spec, bytes: u64) -> Result<(), Problem> {
        self.computer.anchor(store, spec, bytes)
    }

    fn inspect(&self, store: &Store, errno: Option<i32>) -> Result<Reading, Problem> {
        self.computer.inspect(store, errno)
    }

    fn flush(&self, store: &Store) -> bool {
        let mut computer = self.computer.computer.get();
        let is_new = !self.served.lock().unwrap().contains(&store.id);
        let is_alive = computer.process == self.computer.process;
        let handle = computer.disks.handles.get(&store.id).filter(|_| is_new && is_alive);
        if let Some(inode) = handle.map(|own| own.inode) {
            let folder = &self.folders.get()[computer.disks.files[inode].disk];
            if fails(&mut computer, folder) {
                computer.count("the copy of a move loses writes");
                computer.disks.files[inode].write_back(true);
            }
        }
        drop(computer);
        self.computer.flush(store)
    }

    fn flush_everywhere(&self, store: &Store) -> bool {
        self.computer.flush_everywhere(store)
    }

    fn close(&self, store: Arc<Store>) {
        self.computer.close(store);
    }
}
