//! The calls of one process on the computer. Anything may happen between two of them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use backend::{
    Description, Details, Kind, Medium, Opened, Problem, ProblemKind, Reading, Site, Spec, Store,
};
use catalog::{Files, Found, Stores};
use controller::{Geometry, StoreId};

use super::computer::{Computer, SharedComputer, Wait};
use super::disks::{MOUNTS, OWN_FILE, REACTORS, disk_of};
use super::executor::give_way;
use super::folder::Folder;
use crate::disk::BLOCK;

pub struct Machine {
    pub computer: SharedComputer,
    pub process: u64,
}

fn missing() -> Problem {
    Problem::new(ProblemKind::Missing, "it is not there", "wait")
}

pub fn failed() -> io::Error {
    io::Error::from_raw_os_error(libc::EIO)
}

fn blocks(bytes: u64) -> usize {
    bytes as usize / BLOCK
}

impl Machine {
    /// `None` if the process has died.
    fn call<T>(&self, wait: Wait, act: impl FnOnce(&mut Computer) -> T) -> Option<T> {
        give_way(wait);
        let mut computer = self.computer.get();
        (computer.process == self.process).then(|| act(&mut computer))
    }

    /// `None` also if its disk is unplugged.
    pub fn at_path<T>(&self, path: &Path, act: impl FnOnce(&mut Computer) -> T) -> Option<T> {
        let plugged = |computer: &mut Computer| !computer.disks.disk(path).unplugged;
        self.call(Wait::Disk(disk_of(path)?), |computer| plugged(computer).then(|| act(computer)))?
    }

    fn on_store<T>(&self, store: &Store, act: impl FnOnce(&mut Computer) -> T) -> Option<T> {
        let wait = self.computer.get().wait_for(store.id);
        self.call(wait, act)
    }

    /// Counts it as [`Store::flush`] does, and as the oracle does.
    fn syncing<T>(&self, store: &Store, sync: impl FnOnce() -> T) -> T {
        let began = (store.id, self.computer.now());
        self.computer.get().syncs.push(began);
        let outcome = store.count_sync(sync);
        let syncs = &mut self.computer.get().syncs;
        syncs.iter().position(|&own| own == began).inspect(|&index| _ = syncs.swap_remove(index));
        outcome
    }

    /// `act` is told whether the call is to fail.
    fn try_in_folder<T>(
        &self,
        wait: Wait,
        act: impl FnOnce(&mut Folder, bool) -> io::Result<T>,
    ) -> io::Result<T> {
        let outcome = self.call(wait, |computer| {
            let fails = computer.folder.failing && computer.rng.u32(..4) == 0;
            computer.folder.failures += u64::from(fails);
            act(&mut computer.folder, fails).inspect_err(|error| match error.kind() {
                io::ErrorKind::NotFound => {}
                io::ErrorKind::StorageFull => computer.count("the state folder has no room"),
                _ => computer.count("a call in the state folder fails"),
            })
        });
        outcome.unwrap_or(Err(failed()))
    }

    fn in_folder<T>(
        &self,
        wait: Wait,
        act: impl FnOnce(&mut Folder) -> io::Result<T>,
    ) -> io::Result<T> {
        self.try_in_folder(wait, |folder, fails| if fails { Err(failed()) } else { act(folder) })
    }

    fn sync_one(&self, path: &Path) -> io::Result<()> {
        trace!("    sync {path:?}");
        if disk_of(path).is_none() {
            return self.try_in_folder(Wait::Thaw, |folder, fails| {
                if fails {
                    folder.drop_pages(path);
                    return Err(failed());
                }
                folder.sync(path)
            });
        }
        let synced = self.at_path(path, |computer| {
            if MOUNTS.iter().any(|mount| path == Path::new(mount)) {
                computer.disks.disk(path).names.sync_folder(path);
                return Some(());
            }
            let inode = computer.disks.find(path)?;
            let fails = computer.sync_fails(inode);
            computer.disks.files[inode].write_back(fails);
            (!computer.disks.files[inode].take_error()).then_some(())
        });
        synced.flatten().ok_or_else(failed)
    }
}

fn describe(computer: &Computer, path: &Path) -> Found {
    let inode = computer.disks.find(path);
    let file = inode.map(|inode| (inode as u64, &computer.disks.files[inode]));
    let description = Description {
        kind: Kind::File,
        home: file.map_or(Site::Unborn(path.into()), |(inode, file)| {
            Site::Inode(file.disk as u64 + 1, inode)
        }),
        range: 0..u64::MAX,
        identity: path.display().to_string(),
        bytes: file.map(|(_, file)| (file.blocks.len() * BLOCK) as u64),
        block_size: BLOCK as u32,
    };
    let mut details = Details::default();
    details.inode = file.map(|(inode, _)| (inode, 0));
    Found::new(description, details)
}

fn open(
    computer: &mut Computer,
    spec: &Spec,
    old: &Description,
    id: StoreId,
) -> Result<Opened, Problem> {
    let (now, disks) = (describe(computer, &spec.path).description, &mut computer.disks);
    if now.home != old.home || now.bytes < old.bytes {
        return Err(missing());
    }
    let inode = disks.find(&spec.path).unwrap_or_else(|| disks.create(&spec.path, 0));
    if disks.is_locked(inode) {
        return Err(Problem::new(ProblemKind::Busy, "it is locked", "wait"));
    }
    disks.open(id, inode, &spec.path);
    let (bytes, mut unsynced) = (now.bytes.max(spec.size).unwrap_or(0), Vec::new());
    if Some(bytes) > now.bytes {
        disks.resize(inode, blocks(bytes));
        unsynced.extend(spec.path.ancestors().take(2).map(PathBuf::from));
    }
    let geometry = Geometry {
        blocks: blocks(bytes) as u64,
        block_shift: BLOCK.ilog2() as u8,
        write_cache: true,
        ..Geometry::default()
    };
    let backing = Store::new(id, Medium::File { direct: computer.direct });
    Ok(Opened { backing, geometry, why_buffered: None, unsynced })
}

fn inspect(computer: &mut Computer, store: &Store) -> Result<Reading, Problem> {
    let disks = &mut computer.disks;
    let handle = disks.handles.get(&store.id).ok_or_else(missing)?;
    let (damage, mut reading) = (disks.damage(handle), Reading::default());
    if handle.dead && !handle.damage_reported {
        return Err(missing());
    }
    if damage.is_none() && !store.is_broken() {
        reading.bytes = (disks.files[handle.inode].blocks.len() * BLOCK) as u64;
        return Ok(reading);
    }
    disks.handles.entry(store.id).and_modify(|handle| handle.damage_reported = true);
    damage.inspect(|damage| computer.count(damage));
    Err(Problem::new(ProblemKind::Unconfirmed, "it had an accident", "restore it"))
}

impl Stores for Machine {
    fn domain_on_path(&self, path: &Path, position: usize) -> Option<u64> {
        disk_of(path).filter(|_| position == 0).map(|disk| disk as u64 + 1)
    }

    fn describe(&self, spec: &Spec, _: config::Options) -> Result<Found, Problem> {
        self.at_path(&spec.path, |computer| describe(computer, &spec.path)).ok_or_else(missing)
    }

    fn open(
        &self,
        spec: &Spec,
        old: &Description,
        id: StoreId,
        _: Duration,
    ) -> Result<Opened, Problem> {
        self.at_path(&spec.path, |computer| open(computer, spec, old, id)).ok_or_else(missing)?
    }

    fn grow(&self, store: &Store, bytes: u64) -> io::Result<()> {
        let grown = self.on_store(store, |computer| {
            let handle = computer.disks.handles.get(&store.id).filter(|handle| !handle.dead)?;
            let present = computer.disks.files[handle.inode].blocks.len();
            computer.disks.resize(handle.inode, blocks(bytes).max(present));
            Some(())
        });
        grown.flatten().ok_or_else(failed)?;
        let before = store.flush_failures();
        self.flush(store);
        if store.flush_failures() > before { Err(failed()) } else { Ok(()) }
    }

    fn preallocate(&self, _: &Store, _: &Path) -> Result<(), Problem> {
        unreachable!("no simulated namespace asks for it")
    }

    fn anchor(&self, store: &Store, spec: &Spec, bytes: u64) -> Result<(), Problem> {
        let anchored = self.on_store(store, |computer| {
            let handle = computer.disks.handles.get_mut(&store.id).filter(|own| !own.dead)?;
            handle.anchor = Some((spec.path.clone(), blocks(bytes)));
            computer.disks.date_damage(computer.now);
            Some(())
        });
        anchored.flatten().ok_or_else(missing)
    }

    fn inspect(&self, store: &Store, _: Option<i32>) -> Result<Reading, Problem> {
        let reading = self.on_store(store, |computer| inspect(computer, store));
        reading.unwrap_or(Err(missing())).inspect_err(|_| store.set_broken())
    }

    fn flush(&self, store: &Store) -> bool {
        // A flush that was asked for keeps its file open, even past the store's close.
        let sync = |computer: &mut Computer| {
            !computer.disks.handles.contains_key(&store.id) || computer.sync(store.id, OWN_FILE)
        };
        self.syncing(store, || {
            if self.on_store(store, sync) != Some(true) {
                store.fail_flushes();
            }
            !store.flush_failed()
        })
    }

    fn flush_everywhere(&self, store: &Store) -> bool {
        let sync = |open_file| {
            self.on_store(store, |computer| {
                computer.disks.handles.contains_key(&store.id) && computer.sync(store.id, open_file)
            })
        };
        let failures = || (0..=REACTORS).filter(|&open_file| sync(open_file) != Some(true)).count();
        self.syncing(store, failures) == 0
    }

    fn close(&self, store: Arc<Store>) {
        self.on_store(&store, |computer| computer.disks.handles.remove(&store.id));
    }
}

impl Files for Machine {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>> {
        self.in_folder(Wait::Nothing, |folder| folder.read(file).map(Vec::from))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        self.in_folder(Wait::Nothing, |folder| {
            let files = folder.names.present.keys();
            Ok(files.filter(|file| file.parent() == Some(path)).cloned().collect())
        })
    }

    fn write(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        self.in_folder(Wait::Thaw, |folder| folder.write(file, bytes, true))
    }

    fn overwrite(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        trace!("    overwrite {file:?}: {}", String::from_utf8_lossy(bytes).trim());
        self.in_folder(Wait::Thaw, |folder| folder.write(file, bytes, false))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        trace!("    rename {from:?}");
        self.in_folder(Wait::Thaw, |folder| folder.rename(from, to))
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        trace!("    remove {file:?}");
        if disk_of(file).is_none() {
            return self.in_folder(Wait::Thaw, |folder| folder.remove(file));
        }
        let removed = self.at_path(file, |computer| {
            let removed = computer.disks.unlink(file);
            computer.disks.date_damage(computer.now);
            removed
        });
        removed.ok_or_else(failed)?.map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        paths.iter().try_for_each(|path| self.sync_one(path))
    }

    fn real_path(&self, folder: &Path) -> PathBuf {
        folder.into()
    }

    fn read_note(&self, _: &Path) -> Option<Vec<u8>> {
        self.call(Wait::Nothing, |computer| computer.folder.note.clone())?
    }

    fn write_note(&self, _: &Path, bytes: Option<&[u8]>) -> io::Result<()> {
        trace!("    note: {}", String::from_utf8_lossy(bytes.unwrap_or_default()));
        let write = |computer: &mut Computer| computer.folder.note = bytes.map(Vec::from);
        self.call(Wait::Nothing, write).ok_or_else(failed)
    }
}
