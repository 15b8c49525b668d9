//! A pool's folder. All of it may block.
//!
//! `UUID.json` is a record, and a change is made when one is renamed. `IMAGE.img` holds a volume's
//! blocks, and `IMAGE.N.img` those of a snapshot's volume. `IMAGE.loose` says that these files are
//! rubbish unless a record names them; no image is removed without it. Names never reach a path.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::model::{Snapshot, Volume};
use super::world::Images;
use crate::world::Machine;

const VERSION: u32 = 1;
pub const MARKER: &str = "nvmeofd.pool";
/// Room that is given up when a record finds none, so that a full pool can still revoke and move.
const RESERVE: &str = "nvmeofd.reserve";
pub const RESERVE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Volume(Volume),
    Snapshot(Snapshot),
    /// A move's copy. It counts only if the pool that it comes from says that it has left.
    Arriving {
        from: Uuid,
        volume: Volume,
    },
    /// The volume, with its image in the pool that it went to.
    Left {
        to: Uuid,
        volume: Volume,
        old_image: Uuid,
    },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

#[derive(Serialize, Deserialize)]
struct Marker {
    uuid: Uuid,
}

/// An image, and how many volumes it has if it is a snapshot's.
pub type Rubbish = (Uuid, usize);

#[derive(Default)]
pub struct Listing {
    pub records: Vec<Uuid>,
    pub drafts: Vec<PathBuf>,
    pub loose: Vec<Rubbish>,
}

/// How a change to a record has failed.
pub enum Setback {
    Unchanged(io::Error),
    /// A restart may find it made or not, so it can only be tried again.
    InDoubt(io::Error),
}

#[derive(Clone)]
pub struct PoolFolder {
    pub machine: Arc<dyn Machine>,
    pub images: Arc<dyn Images>,
    pub path: PathBuf,
}

impl Setback {
    pub fn error(&self) -> &io::Error {
        let (Self::Unchanged(error) | Self::InDoubt(error)) = self;
        error
    }
}

impl Record {
    pub fn uuid(&self) -> Uuid {
        match self {
            Self::Volume(volume) | Self::Arriving { volume, .. } | Self::Left { volume, .. } => {
                volume.uuid
            }
            Self::Snapshot(snapshot) => snapshot.uuid,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Volume(volume) | Self::Arriving { volume, .. } | Self::Left { volume, .. } => {
                &volume.name
            }
            Self::Snapshot(snapshot) => &snapshot.name,
        }
    }

    /// For half of a move.
    pub fn other_pool(&self) -> Option<Uuid> {
        match self {
            Self::Arriving { from: other, .. } | Self::Left { to: other, .. } => Some(*other),
            Self::Volume(_) | Self::Snapshot(_) => None,
        }
    }

    /// What it keeps in its own pool.
    pub fn image(&self) -> Rubbish {
        match self {
            Self::Volume(volume) | Self::Arriving { volume, .. } => (volume.image, 0),
            Self::Left { old_image, .. } => (*old_image, 0),
            Self::Snapshot(snapshot) => (snapshot.uuid, snapshot.volumes.len()),
        }
    }

    fn is_sound(&self) -> bool {
        match self {
            Self::Volume(volume) | Self::Arriving { volume, .. } | Self::Left { volume, .. } => {
                volume.is_sound()
            }
            Self::Snapshot(snapshot) => snapshot.is_sound(),
        }
    }
}

impl PoolFolder {
    pub fn image(&self, image: Uuid) -> PathBuf {
        self.path.join(format!("{image}.img"))
    }

    pub fn member(&self, snapshot: Uuid, position: usize) -> PathBuf {
        self.path.join(format!("{snapshot}.{position}.img"))
    }

    pub fn record(&self, uuid: Uuid) -> PathBuf {
        self.path.join(format!("{uuid}.json"))
    }

    pub fn loose(&self, image: Uuid) -> PathBuf {
        self.path.join(format!("{image}.loose"))
    }

    /// The UUID in its marker. `None` if the marker is empty, which asks for a new pool.
    pub fn identity(&self) -> io::Result<Option<Uuid>> {
        let bytes = self.machine.read(&self.path.join(MARKER))?;
        (!bytes.is_empty()).then(|| decode(&bytes).map(|Marker { uuid }| uuid)).transpose()
    }

    /// Fails if its file system has been unmounted, or has died.
    pub fn check(&self, pool: Uuid) -> io::Result<()> {
        let is_same = self.identity()? == Some(pool);
        is_same.then_some(()).ok_or(io::Error::other(
            "the folder holds another pool now, which a restart would serve",
        ))
    }

    pub fn initialise(&self, uuid: Uuid) -> io::Result<()> {
        let file = self.path.join(MARKER);
        self.draft(&file, &encode(Marker { uuid }))?;
        self.machine.rename(&file.with_extension("new"), &file)
    }

    /// Makes durable all that can be read, since the last process may have died before it could.
    pub fn list(&self) -> io::Result<Listing> {
        self.sync()?;
        let (mut listing, mut members) = (Listing::default(), Vec::new());
        for file in self.machine.list(&self.path)? {
            let name = file.file_name().and_then(|name| name.to_str()?.split_once('.'));
            let is_ours = |&(stem, _): &(&str, &str)| stem.len() == uuid::fmt::Hyphenated::LENGTH;
            let named =
                name.filter(is_ours).and_then(|(stem, end)| Some((stem.parse().ok()?, end)));
            match named {
                Some((uuid, "json")) => listing.records.push(uuid),
                Some((image, "loose")) => listing.loose.push((image, 0)),
                Some((_, "new")) => listing.drafts.push(file),
                Some((image, end)) => {
                    let position = end.strip_suffix(".img").and_then(|own| own.parse::<u8>().ok());
                    members.extend(position.map(|position| (image, usize::from(position) + 1)));
                }
                None => {}
            }
        }
        for (image, count) in &mut listing.loose {
            let own = members.iter().filter(|(snapshot, _)| snapshot == image);
            *count = own.map(|&(_, count)| count).max().unwrap_or(0);
        }
        Ok(listing)
    }

    /// Removes the drafts, and the marks on images that are `named`. Returns the other marked ones.
    pub fn sort_out(&self, listing: Listing, named: &BTreeSet<Uuid>) -> Vec<Rubbish> {
        let (fastened, rubbish): (Vec<_>, _) =
            listing.loose.into_iter().partition(|own| named.contains(&own.0));
        listing.drafts.iter().for_each(|draft| drop(self.machine.remove(draft)));
        fastened.into_iter().for_each(|(image, _)| self.fasten(image));
        rubbish
    }

    pub fn read(&self, uuid: Uuid) -> io::Result<Record> {
        decode_record(uuid, &self.machine.read(&self.record(uuid))?)
    }

    pub fn read_records(&self) -> io::Result<Vec<(Uuid, io::Result<Record>)>> {
        let decode = |(file, bytes): (PathBuf, Vec<u8>)| {
            let uuid = file.file_stem()?.to_str()?.parse().ok()?;
            (file == self.record(uuid)).then(|| (uuid, decode_record(uuid, &bytes)))
        };
        Ok(self.machine.read_all(&self.path)?.into_iter().filter_map(decode).collect())
    }

    /// Comes before an image is made, and before a record stops naming one.
    pub fn loosen(&self, pool: Uuid, image: Uuid) -> io::Result<()> {
        self.check(pool)?;
        self.images.write_private(&self.loose(image), &[])?;
        self.sync()
    }

    /// Whether this worked or not, the image stays for as long as a record names it.
    pub fn fasten(&self, image: Uuid) {
        let _ = self.machine.remove(&self.loose(image));
    }

    pub fn sweep(&self, pool: Uuid, (image, members): Rubbish) -> io::Result<()> {
        self.check(pool)?;
        let members = (0..members).map(|position| self.member(image, position));
        for file in members.chain([self.image(image)]) {
            // It only spares hosts a pause.
            let _ = self.images.empty(&file);
            self.remove(&file)?;
        }
        self.sync()?;
        self.remove(&self.loose(image))
    }

    pub fn store(&self, pool: Uuid, record: &Record) -> Result<(), Setback> {
        self.prepare(pool, record).map_err(Setback::Unchanged)?;
        self.commit(record.uuid())
    }

    /// All of [`store`](Self::store) that needs room.
    pub fn prepare(&self, pool: Uuid, record: &Record) -> io::Result<()> {
        self.check(pool)?;
        let draft = || self.draft(&self.record(record.uuid()), &encode(record));
        draft().or_else(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                self.remove(&self.path.join(RESERVE)).and_then(|()| draft())
            }
            _ => Err(error),
        })
    }

    pub fn keep_reserve(&self, pool: Uuid) -> io::Result<()> {
        let file = self.path.join(RESERVE);
        if !self.images.needs_reserve(&self.path)
            || self.images.length(&file).is_ok_and(|bytes| bytes == RESERVE_BYTES)
        {
            return Ok(());
        }
        self.check(pool)?;
        self.images.write_private(&file, &vec![0; RESERVE_BYTES as usize])?;
        self.machine.sync(&[file])
    }

    pub fn commit(&self, uuid: Uuid) -> Result<(), Setback> {
        let file = self.record(uuid);
        self.rename(&file.with_extension("new"), &file)
    }

    pub fn abandon(&self, uuid: Uuid) {
        let _ = self.machine.remove(&self.record(uuid).with_extension("new"));
    }

    /// The record becomes the mark on its image, so this needs no room.
    pub fn delete(&self, pool: Uuid, uuid: Uuid, image: Uuid) -> Result<(), Setback> {
        self.check(pool).map_err(Setback::Unchanged)?;
        match self.rename(&self.record(uuid), &self.loose(image)) {
            Err(Setback::InDoubt(error)) if error.kind() == ErrorKind::NotFound => {
                self.check(pool).and_then(|()| self.sync()).map_err(Setback::InDoubt)
            }
            other => other,
        }
    }

    /// The files, and their names.
    pub fn sync_images(&self, files: &[PathBuf]) -> io::Result<()> {
        self.machine.sync(files).and_then(|()| self.sync())
    }

    pub fn clones_whole(&self) -> bool {
        self.images.cloner(&self.path).is_some()
    }

    pub fn probe_reflinks(&self, pool: Uuid) -> io::Result<bool> {
        self.check(pool)?;
        if self.clones_whole() {
            return Ok(true);
        }
        let files = ["nvmeofd.probe", "nvmeofd.probe2"].map(|name| self.path.join(name));
        let made = files.iter().try_for_each(|file| self.images.write_private(file, &[]));
        let outcome = made.and_then(|()| self.images.has_reflinks(&files[0], &files[1]));
        files.iter().try_for_each(|file| self.remove(file)).and(outcome)
    }

    fn draft(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        let draft = [file.with_extension("new")];
        let written = self.images.write_private(&draft[0], bytes);
        written.and_then(|()| self.machine.sync(&draft)).inspect_err(|_| _ = self.remove(&draft[0]))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), Setback> {
        match self.machine.rename(from, to) {
            Err(error) if self.machine.read(from).is_ok() => Err(Setback::Unchanged(error)),
            other => other.and_then(|()| self.sync()).map_err(Setback::InDoubt),
        }
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        let is_gone = |error: io::Error| {
            if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
        };
        self.machine.remove(file).or_else(is_gone)
    }

    fn sync(&self) -> io::Result<()> {
        self.machine.sync(std::slice::from_ref(&self.path))
    }
}

fn encode(value: impl Serialize) -> Vec<u8> {
    serde_json::to_vec_pretty(&Versioned { version: VERSION, value }).expect("keys are strings")
}

fn decode_record(uuid: Uuid, bytes: &[u8]) -> io::Result<Record> {
    let record: Record = decode(bytes)?;
    (record.is_sound() && record.uuid() == uuid).then_some(record).ok_or_else(damaged)
}

/// The parser's own error could quote a key.
fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let stored = serde_json::from_slice::<Versioned<T>>(bytes).ok();
    stored.filter(|own| own.version == VERSION).map(|own| own.value).ok_or_else(damaged)
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it is damaged, or from a newer nvmeofd")
}
