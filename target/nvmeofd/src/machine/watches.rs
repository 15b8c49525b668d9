//! Has the kernel tell when an open store, or any name on the way to it, changes.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once};

use backend::Store;
use controller::StoreId;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use slog::{Logger, warn};

use super::mounts::{Mounts, Table};
use super::walk::walk;

pub struct Watches {
    inotify: OwnedFd,
    /// Never held across a call that may block.
    book: Mutex<Book>,
    log: Logger,
    out_of_watches: Once,
}

#[derive(Default)]
struct Book {
    stores: HashMap<StoreId, Watched>,
    /// By watch. Each fires once, since every write of a host raises an event.
    files: HashMap<i32, Vec<StoreId>>,
    /// By the watch of a folder, and a name in it.
    names: HashMap<(i32, OsString), HashSet<StoreId>>,
}

#[derive(Default)]
struct Watched {
    path: PathBuf,
    file_watched: bool,
    names_watched: bool,
    /// Whether those watches were set, and tell of every change.
    file_heard: bool,
    names_heard: bool,
    names: Vec<(i32, OsString)>,
}

#[derive(Default)]
pub struct Suspects {
    /// Each with whether it is more than a write.
    pub some: Vec<(StoreId, bool)>,
    pub all: bool,
}

impl AsRawFd for Watches {
    fn as_raw_fd(&self) -> RawFd {
        self.inotify.as_raw_fd()
    }
}

impl Watches {
    pub fn new(log: Logger) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, book: Mutex::default(), log, out_of_watches: Once::new() })
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().expect("a panic ends the process")
    }

    /// It is watched from the next [`arm`](Self::arm) on.
    pub fn add(&self, id: StoreId, path: &Path) {
        let mut book = self.book();
        let store = book.stores.entry(id).or_default();
        (store.path, store.names_watched) = (path.into(), false);
    }

    pub fn remove(&self, id: StoreId) {
        let mut book = self.book();
        for key in book.stores.remove(&id).into_iter().flat_map(|store| store.names) {
            if book.names.get_mut(&key).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                book.names.remove(&key);
            }
        }
    }

    /// After a mount, the same paths may lead through other folders.
    pub fn rearm_all(&self) {
        for store in self.book().stores.values_mut() {
            (store.file_watched, store.names_watched) = (false, false);
        }
    }

    /// Sets the watches that a store lacks. It may block.
    pub fn arm(&self, store: &Store, mounts: &Mounts) {
        let id = store.id;
        let Some((path, file_watched)) = self.book().stores.get_mut(&id).map(|store| {
            let path =
                (!std::mem::replace(&mut store.names_watched, true)).then(|| store.path.clone());
            (path, std::mem::replace(&mut store.file_watched, true))
        }) else {
            return;
        };
        if let Some(path) = path {
            let heard = self.watch_names(id, &path, &mounts.table());
            self.book().stores.entry(id).and_modify(|store| store.names_heard = heard);
        }
        if !file_watched {
            self.watch_file(store);
        }
    }

    pub fn hears(&self, id: StoreId) -> bool {
        self.book().stores.get(&id).is_some_and(|store| store.file_heard && store.names_heard)
    }

    fn watch_file(&self, store: &Store) {
        let flags =
            WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF | WatchFlags::ONESHOT;
        let watch = store.path_to_watch().and_then(|link| self.watch(&link, flags));
        let (mut book, id) = (self.book(), store.id);
        book.stores.entry(id).and_modify(|store| store.file_heard = watch.is_some());
        if let Some(ids) = watch.map(|watch| book.files.entry(watch).or_default()) {
            ids.extend((!ids.contains(&id)).then_some(id));
        }
    }

    /// Returns whether every change on the way raises an event.
    fn watch_names(&self, id: StoreId, path: &Path, mounts: &Table) -> bool {
        let flags =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        let mut heard = true;
        let _ = walk::<()>(path, |folder, name| {
            let watch = self.watch(folder, flags).inspect(|&watch| self.note_name(id, watch, name));
            heard &= watch.is_some() && mounts.mount_of(&folder.join(name)).is_local;
            ControlFlow::Continue(())
        });
        heard
    }

    fn note_name(&self, id: StoreId, watch: i32, name: &OsStr) {
        let (book, key) = (&mut *self.book(), (watch, name.to_owned()));
        if let Some(store) = book.stores.get_mut(&id)
            && book.names.entry(key.clone()).or_default().insert(id)
        {
            store.names.push(key);
        }
    }

    fn watch(&self, path: &Path, flags: WatchFlags) -> Option<i32> {
        let watch = inotify::add_watch(&self.inotify, path, flags);
        if watch == Err(Errno::NOSPC) {
            self.out_of_watches.call_once(|| {
                warn!(self.log, "out of inotify watches, so some stores are checked at most once a second";
                    "cure" => "raise fs.inotify.max_user_watches, and restart");
            });
        }
        watch.ok()
    }

    /// Takes every event that is waiting.
    pub fn take(&self) -> Suspects {
        let (mut buffer, mut suspects) = ([MaybeUninit::uninit(); 4096], Suspects::default());
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let (Book { stores, files, names }, kind) = (&mut *self.book(), event.events());
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned());
            let ids: Vec<_> = match &name {
                Some(name) => {
                    names.get(&(event.wd(), name.clone())).into_iter().flatten().copied().collect()
                }
                None => files.remove(&event.wd()).unwrap_or_default(),
            };
            // Events were dropped, or a watch fired before it was written down.
            suspects.all |=
                name.is_none() && ids.is_empty() && !kind.intersects(ReadFlags::IGNORED);
            for id in ids {
                let Some(store) = stores.get_mut(&id) else { continue };
                *(if name.is_some() {
                    &mut store.names_watched
                } else {
                    &mut store.file_watched
                }) = false;
                suspects.some.push((id, kind != ReadFlags::MODIFY));
            }
        }
        if suspects.all {
            self.rearm_all();
        }
        suspects
    }
}
