//! What waits for `confirm`: failed flushes, and stores that were lost while they were served.
//!
//! The list stands in two files that are written in place, one after the other. So it needs no new
//! room on a full file system, and a torn write leaves one whole.

use std::io;
use std::path::PathBuf;

use backend::{Problem, Site};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::folder::{Folder, damaged};
use super::record::Record;
use crate::world::Found;

const VERSION: u32 = 1;
const COPIES: [&str; 2] = ["faults.0.json", "faults.1.json"];
/// Each copy is padded to a multiple of this, which holds about 250 faults.
const PADDED_BYTES: usize = 64 << 10;
/// The first format marked a failed flush with an empty file.
const FLUSH_MARK: &str = "flush-failed";

/// By which a store is known under any namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoreKey {
    identity: String,
    inode: Option<(u64, u64)>,
    /// The numbers of its file system and inode, for a file that has no time of birth.
    numbers: Option<(u64, u64)>,
}

impl StoreKey {
    /// `None` for a file that does not exist yet.
    pub fn of(found: &Found) -> Option<Self> {
        let numbers = match found.description.home {
            Site::Unborn(_) => return None,
            Site::Inode(device, inode) if found.description.range.start == 0 => {
                Some((device, inode))
            }
            _ => None,
        };
        Some(Self {
            identity: found.description.identity.clone(),
            inode: found.details.inode,
            numbers,
        })
    }

    pub fn recorded(record: &Record) -> Self {
        Self { identity: record.identity.clone(), inode: record.inode, numbers: None }
    }

    pub fn is(&self, other: &Self) -> bool {
        match self.inode.zip(other.inode) {
            Some((own, other)) => own == other,
            None => {
                self.identity == other.identity
                    || self.numbers.is_some() && self.numbers == other.numbers
            }
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Fault {
    /// `None` once its namespace has another store.
    uuid: Option<Uuid>,
    store: Option<StoreKey>,
    kind: Kind,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    FlushFailed,
    /// A sync has stalled. To a later process, which cannot hear its outcome, it has failed.
    SyncUnanswered,
    Lost(String),
}

impl Fault {
    fn is_of(&self, store: Option<&StoreKey>) -> bool {
        self.store.as_ref().zip(store).is_some_and(|(own, other)| own.is(other))
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    faults: Vec<Fault>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Faults(Vec<Fault>);

impl Faults {
    fn on(&self, uuid: Option<Uuid>, store: Option<&StoreKey>) -> impl Iterator<Item = &Kind> {
        let applies =
            move |fault: &&Fault| uuid.is_some() && fault.uuid == uuid || fault.is_of(store);
        self.0.iter().filter(applies).map(|fault| &fault.kind)
    }

    pub fn flush_failed(&self, uuid: Uuid, store: Option<&StoreKey>) -> bool {
        self.on(Some(uuid), store).any(|kind| *kind == Kind::FlushFailed)
    }

    pub fn loss(&self, uuid: Option<Uuid>, store: Option<&StoreKey>) -> Option<String> {
        self.on(uuid, store).find_map(|kind| match kind {
            Kind::Lost(cause) => Some(cause.clone()),
            Kind::FlushFailed | Kind::SyncUnanswered => None,
        })
    }

    /// The namespaces that have one.
    pub fn losses(&self) -> impl Iterator<Item = Uuid> {
        self.0.iter().filter(|own| matches!(own.kind, Kind::Lost(_))).filter_map(|own| own.uuid)
    }

    /// Returns whether that is news.
    pub fn add_flush_failure(&mut self, uuid: Option<Uuid>, store: Option<StoreKey>) -> bool {
        self.add(Fault { uuid, store, kind: Kind::FlushFailed })
    }

    pub fn add_loss(&mut self, uuid: Uuid, store: Option<StoreKey>, cause: String) -> bool {
        self.add(Fault { uuid: Some(uuid), store, kind: Kind::Lost(cause) })
    }

    /// Takes the place of the last such list. Returns whether that is news.
    pub fn set_unanswered(&mut self, stores: Vec<(Option<Uuid>, Option<StoreKey>)>) -> bool {
        let is_one = |fault: &&Fault| fault.kind == Kind::SyncUnanswered;
        let new = stores.into_iter().map(|(uuid, store)| Fault {
            uuid,
            store,
            kind: Kind::SyncUnanswered,
        });
        let new: Vec<_> = new.collect();
        let same = self.0.iter().filter(is_one).eq(&new);
        if !same {
            self.0.retain(|fault| !is_one(&fault));
            self.0.extend(new);
        }
        !same
    }

    fn add(&mut self, fault: Fault) -> bool {
        let new = !self.0.contains(&fault);
        self.0.extend(new.then_some(fault));
        new
    }

    /// The operator accepts this namespace with this store. Returns whether anything changed.
    pub fn confirm(&mut self, uuid: Uuid, store: Option<&StoreKey>) -> bool {
        let any = self.0.iter().any(|fault| fault.is_of(store));
        // Another namespace that lost this store goes on waiting.
        self.0.retain_mut(|fault| {
            !fault.is_of(store) || {
                fault.store = None;
                fault.kind != Kind::FlushFailed
            }
        });
        self.release(uuid) || any
    }

    /// The namespace has another store now. A failed flush stays with the old one.
    pub fn release(&mut self, uuid: Uuid) -> bool {
        let any = self.0.iter().any(|fault| fault.uuid == Some(uuid));
        self.0.retain_mut(|fault| {
            fault.uuid.take_if(|own| *own == uuid).is_none()
                || fault.kind == Kind::FlushFailed && fault.store.is_some()
        });
        any
    }

    /// All that any copy holds, and whether the folder holds just that.
    pub fn load(folder: &Folder) -> Result<(Self, bool), Problem> {
        let mut copies = Vec::new();
        for file in Self::files(folder) {
            copies.push(folder.read(&file)?);
        }
        let whole: Vec<_> =
            copies.iter().flatten().filter_map(|bytes| Self::decode(bytes)).collect();
        // The first copy alone may be torn, as it is being created.
        if whole.is_empty() && copies[1].is_some() {
            let cure = "restore it; or check the data of every namespace, and remove faults.*.json";
            return Err(damaged(&Self::files(folder)[1], cure));
        }
        let note = folder.machine.read_note(&folder.path).and_then(|bytes| Self::decode(&bytes));
        let mut all = Self::default();
        for fault in whole.iter().chain(&note).flat_map(|copy| &copy.0) {
            match fault.kind {
                Kind::SyncUnanswered => all.add_flush_failure(fault.uuid, fault.store.clone()),
                _ => all.add(fault.clone()),
            };
        }
        let marks = folder.having(FLUSH_MARK)?;
        for &(uuid, _) in &marks {
            let record = Record::load(folder, uuid).ok().flatten();
            all.add_flush_failure(Some(uuid), record.as_ref().map(StoreKey::recorded));
        }
        let settled = whole == [all.clone(), all.clone()] && marks.is_empty() && note.is_none();
        Ok((all, settled))
    }

    pub fn store(&self, folder: &Folder) -> io::Result<()> {
        let mut bytes = self.encode();
        bytes.resize(bytes.len().next_multiple_of(PADDED_BYTES), b' ');
        let mut files = Self::files(folder);
        // A torn copy goes first, so that the whole one is never the only one at risk.
        files.sort_by_key(|f| folder.machine.read(f).is_ok_and(|b| Self::decode(&b).is_some()));
        for file in files {
            folder.machine.overwrite(&file, &bytes)?;
            folder.machine.sync(&[file, folder.path.clone()])?;
        }
        let marks = folder.having(FLUSH_MARK).map_err(io::Error::other)?;
        folder.remove(&marks.into_iter().map(|(_, file)| file).collect::<Vec<_>>())
    }

    fn files(folder: &Folder) -> [PathBuf; 2] {
        COPIES.map(|name| folder.path.join(name))
    }

    pub fn encode(&self) -> Vec<u8> {
        let stored = Stored { version: VERSION, faults: self.0.clone() };
        serde_json::to_vec(&stored).expect("keys are strings")
    }

    /// What follows the list is padding, or the end of a longer list that it replaced.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let stored: Stored =
            serde_json::Deserializer::from_slice(bytes).into_iter().next()?.ok()?;
        (stored.version == VERSION).then_some(Self(stored.faults))
    }
}
