//! The namespaces that reloads have removed, and the UUIDs of those that took their places.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use backend::Problem;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::folder::{Folder, damaged, encode};
use super::record::Record;

const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identities {
    version: u32,
    /// By the UUID that the configuration gives or derives.
    namespaces: BTreeMap<Uuid, Identity>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Identity {
    uuid: Uuid,
    removed: Option<Removed>,
}

/// What a namespace gets back if it is added again with the same store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Removed {
    /// `None` for the null backend, and for a store that never opened.
    pub record: Option<Record>,
    pub null: bool,
    pub reservations: Option<String>,
    /// The device number of its file's file system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_system: Option<u64>,
}

impl Removed {
    /// Whether what is at the path now makes a new namespace. `now` is `None` for the null backend.
    pub fn is_replaced_by(
        &self,
        now: Option<&Record>,
        exists: bool,
        file_system: Option<u64>,
    ) -> bool {
        match (&self.record, now) {
            _ if self.null => now.is_some(),
            (Some(own), Some(now)) if exists => !own.is(now),
            // Its own path, empty and on another file system, is what a missing mount leaves.
            (Some(own), Some(now)) => {
                own.identity != now.identity
                    || self.file_system.zip(file_system).is_none_or(|(own, now)| own == now)
            }
            (own, _) => own.is_some(),
        }
    }
}

impl Default for Identities {
    fn default() -> Self {
        Self { version: VERSION, namespaces: BTreeMap::new() }
    }
}

impl Identities {
    fn file(folder: &Folder) -> PathBuf {
        folder.path.join("identities.json")
    }

    /// `None` if there is no file yet.
    pub fn load(folder: &Folder) -> Result<Option<Self>, Problem> {
        let file = Self::file(folder);
        let Some(bytes) = folder.read(&file)? else { return Ok(None) };
        let own = serde_json::from_slice(&bytes)
            .ok()
            .filter(|own: &Self| own.version == VERSION && own.records().all(Record::is_sound));
        let cure = "restore it; without it, a namespace that reused an ID changes its UUID";
        own.map(Some).ok_or_else(|| damaged(&file, cure))
    }

    pub fn store(&self, folder: &Folder) -> io::Result<()> {
        folder.replace(&[(Self::file(folder), encode(self))])
    }

    /// False also where that cannot be told.
    pub fn is_stored_in(&self, folder: &Folder) -> bool {
        Self::load(folder).is_ok_and(|own| own.as_ref() == Some(self)) && folder.settle().is_ok()
    }

    pub fn uuid(&self, configured: Uuid) -> Uuid {
        self.namespaces.get(&configured).map_or(configured, |identity| identity.uuid)
    }

    pub fn removed(&self, configured: Uuid) -> Option<&Removed> {
        self.namespaces.get(&configured)?.removed.as_ref()
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.namespaces.values().filter_map(|identity| identity.removed.as_ref()?.record.as_ref())
    }

    pub fn set(&mut self, configured: Uuid, uuid: Uuid, removed: Option<Removed>) {
        match uuid == configured && removed.is_none() {
            true => self.namespaces.remove(&configured),
            false => self.namespaces.insert(configured, Identity { uuid, removed }),
        };
    }
}
