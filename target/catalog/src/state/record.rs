//! What a namespace was last served from.

use std::path::{Path, PathBuf};

use backend::Problem;
use controller::Geometry;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::folder::{Folder, damaged, encode};
use crate::world::Found;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    namespace: String,
    /// A device's WWID, or a file's real path.
    pub identity: String,
    /// A file's inode number and time of birth, by which it is known after a rename.
    pub inode: Option<(u64, u64)>,
    /// A file's path from the state folder, by which it is known when both have moved.
    relative: Option<String>,
    pub block_size: u32,
    pub bytes: u64,
    /// The operator has confirmed the null backend in this store's place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub set_aside: bool,
}

impl Record {
    /// `folder` is the real path of the state folder.
    pub fn of(title: &str, found: &Found, folder: &Path) -> Self {
        let description = &found.description;
        let relative = folder.ancestors().enumerate().find_map(|(ups, above)| {
            let below = Path::new(&description.identity).strip_prefix(above).ok()?;
            Some("../".repeat(ups) + below.to_str()?)
        });
        Self {
            version: VERSION,
            namespace: title.into(),
            identity: description.identity.clone(),
            inode: found.details.inode,
            relative: relative
                .filter(|_| found.abilities().known_by_path && description.bytes.is_some()),
            block_size: description.block_size,
            bytes: description.bytes.unwrap_or(0),
            set_aside: false,
        }
    }

    pub fn load(folder: &Folder, uuid: Uuid) -> Result<Option<Self>, Problem> {
        let file = folder.record_file(uuid);
        let Some(bytes) = folder.read(&file)? else { return Ok(None) };
        Self::decode(&bytes).map(Some).ok_or_else(|| damaged(&file, "restore it"))
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(Self::is_sound)
    }

    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    pub fn put_aside(self) -> Self {
        Self { set_aside: true, ..self }
    }

    pub fn is_sound(&self) -> bool {
        self.version == VERSION && self.block_size.is_power_of_two() && self.block_size >= 512
    }

    pub fn file(&self, folder: &Folder, uuid: Uuid) -> (PathBuf, Vec<u8>) {
        (folder.record_file(uuid), self.encode())
    }

    /// The same store, or a copy in its place, as after a restore.
    pub fn stands_for(&self, now: &Self) -> bool {
        self.identity == now.identity
            || self.inode.is_some() && self.inode == now.inode
            || self.relative.is_some() && self.relative == now.relative
    }

    /// The same store and no copy, as far as its file system tells.
    pub fn is(&self, now: &Self) -> bool {
        match self.inode.zip(now.inode) {
            Some((own, other)) => own == other,
            None => self.stands_for(now),
        }
    }

    /// Whether `now` holds what hosts wrote here, whatever that looks like.
    pub fn vouches_for(&self, now: &Self) -> bool {
        let spare = now.bytes.checked_sub(self.bytes);
        spare.is_some_and(|spare| {
            self.is(now) || self.stands_for(now) && spare < self.block_size.into()
        })
    }

    /// Whether `now` is known to be another file, although it may hold the same.
    pub fn is_copied_to(&self, now: Option<(u64, u64)>) -> bool {
        self.inode.zip(now).is_some_and(|(own, other)| own != other)
    }

    /// How `now`, which is at `path`, differs, if that puts data at stake.
    pub fn difference(&self, now: &Self, path: &Path, exists: bool) -> Option<String> {
        if !exists && self.identity != now.identity {
            Some(format!("does not exist, and the namespace was served from {}", self.identity))
        } else if !exists {
            Some("was served before, and has vanished".into())
        } else if !self.stands_for(now) {
            let it = if path == Path::new(&now.identity) { "there" } else { &now.identity };
            Some(format!("is {it}, but the namespace was served from {}", self.identity))
        } else if self.block_size != now.block_size {
            let (old, new) = (self.block_size, now.block_size);
            Some(format!("would have blocks of {new} bytes, but was served with {old}"))
        } else {
            (now.bytes < self.bytes)
                .then(|| format!("has shrunk from {} to {} bytes", self.bytes, now.bytes))
        }
    }

    /// Enough for hosts to keep their disk while its store is away.
    pub fn geometry(&self) -> Geometry {
        Geometry {
            blocks: self.bytes / u64::from(self.block_size),
            block_shift: self.block_size.ilog2() as u8,
            physical_bytes: self.block_size,
            write_cache: true,
            ..Geometry::default()
        }
    }
}
