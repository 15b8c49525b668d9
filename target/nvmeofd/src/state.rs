//! The state folder: what each namespace was last served from, its reservations, and whether a
//! flush has failed. Files are named by the namespace's UUID, and are replaced atomically.

use std::collections::HashSet;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use engine::storage::{Kind, Problem, ProblemKind, Spec, Survey};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const VERSION: u32 = 1;
const RECORD: &str = "json";
const RESERVATIONS: &str = "reservations.json";
const FLUSH_FAILED: &str = "flush-failed";
/// Above this many files, one sync of each file system is quicker.
const FEW_FILES: usize = 32;

#[derive(Clone)]
pub struct State {
    folder: PathBuf,
}

/// A namespace's backing store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    namespace: String,
    /// A device's WWID, or a file's real path.
    identity: String,
    /// A file's inode number and time of birth, by which it is known after a rename.
    inode: Option<(u64, u64)>,
    /// A file's path from the state folder, by which it is known when both have moved.
    relative: Option<String>,
    pub block_size: u32,
    pub bytes: u64,
}

impl Record {
    /// `now` describes what is there now, and `bytes` is its size if it exists.
    pub fn check(&self, now: &Self, bytes: Option<u64>, spec: &Spec) -> Result<(), Problem> {
        let same = self.identity == now.identity
            || self.inode.is_some() && self.inode == now.inode
            || self.relative.is_some() && self.relative == now.relative;
        let cause = match bytes {
            None => "was served before, and has vanished".into(),
            Some(_) if !same => {
                format!("is {}, but the namespace was served from {}", now.identity, self.identity)
            }
            Some(_) if self.block_size != now.block_size => {
                format!(
                    "would have blocks of {} bytes, but was served with {}",
                    now.block_size, self.block_size
                )
            }
            Some(bytes) if bytes < self.bytes => {
                format!("has shrunk from {} to {bytes} bytes", self.bytes)
            }
            Some(_) => return Ok(()),
        };
        Err(needs_confirming(format!("{} {cause}", spec.path.display()), &now.namespace))
    }
}

fn needs_confirming(cause: String, title: &str) -> Problem {
    let cure =
        format!("restore or mount it; or, if that is intended, run `nvmeofd confirm {title}`");
    Problem::new(ProblemKind::Unconfirmed, cause, cure)
}

impl State {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into() }
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("admin.sock")
    }

    fn namespaces(&self) -> PathBuf {
        self.folder.join("namespaces")
    }

    fn file(&self, uuid: Uuid, ending: &str) -> PathBuf {
        self.namespaces().join(format!("{uuid}.{ending}"))
    }

    /// Creates the folder, and keeps other targets out of it for as long as the file is open.
    pub fn lock(&self) -> io::Result<File> {
        if !self.namespaces().exists() {
            DirBuilder::new().recursive(true).mode(0o750).create(self.namespaces())?;
            sync(&self.folder.ancestors().take(2).map(PathBuf::from).collect::<Vec<_>>())?;
        }
        let lock = File::open(&self.folder)?;
        rustix::fs::flock(&lock, rustix::fs::FlockOperation::NonBlockingLockExclusive)?;
        Ok(lock)
    }

    fn read(&self, uuid: Uuid, ending: &str) -> Result<Option<Vec<u8>>, Problem> {
        match std::fs::read(self.file(uuid, ending)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(|error| {
                let cause = format!("cannot read {}: {error}", self.file(uuid, ending).display());
                Problem::new(
                    ProblemKind::Missing,
                    cause,
                    "run as the user that owns the state folder",
                )
            }),
        }
    }

    pub fn record(&self, uuid: Uuid, title: &str) -> Result<Option<Record>, Problem> {
        let Some(bytes) = self.read(uuid, RECORD)? else { return Ok(None) };
        let record = serde_json::from_slice::<Record>(&bytes).ok().filter(|record| {
            record.version == VERSION
                && record.block_size.is_power_of_two()
                && record.block_size >= 512
        });
        let cause =
            format!("{} is damaged, or from a newer nvmeofd", self.file(uuid, RECORD).display());
        record.map(Some).ok_or_else(|| needs_confirming(cause, title))
    }

    pub fn describe(&self, title: &str, spec: &Spec, survey: &Survey) -> Record {
        let file = spec.path.metadata().ok().filter(|_| survey.kind == Kind::File);
        let born = |file: &std::fs::Metadata| {
            Some(file.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos() as u64)
        };
        let folder = self.folder.canonicalize().unwrap_or_else(|_| self.folder.clone());
        let relative = folder.ancestors().enumerate().find_map(|(ups, above)| {
            Some(
                "../".repeat(ups)
                    + Path::new(&survey.identity).strip_prefix(above).ok()?.to_str()?,
            )
        });
        Record {
            version: VERSION,
            namespace: title.into(),
            identity: survey.identity.clone(),
            inode: file.as_ref().and_then(|file| Some((file.ino(), born(file)?))),
            relative: relative.filter(|_| file.is_some()),
            block_size: survey.block_size,
            bytes: survey.bytes.unwrap_or(0),
        }
    }

    /// Writes the records that differ from those stored.
    pub fn store_records(&self, records: &[(Uuid, Record)]) -> io::Result<()> {
        let changed = records
            .iter()
            .filter(|(uuid, new)| self.record(*uuid, "").ok().flatten().as_ref() != Some(new));
        let encode = |(uuid, record): &(Uuid, Record)| {
            Ok((self.file(*uuid, RECORD), serde_json::to_vec_pretty(record)?))
        };
        self.replace(changed.map(encode).collect::<io::Result<_>>()?)
    }

    pub fn reservations(&self, uuid: Uuid) -> Result<Option<Vec<u8>>, Problem> {
        let stored = self.read(uuid, RESERVATIONS)?;
        stored.as_deref().map(controller::check_reservation_record).transpose().map_err(
            |error| {
                let cause = format!("{}: {error}", self.file(uuid, RESERVATIONS).display());
                Problem::new(
                    ProblemKind::Missing,
                    cause,
                    "restore it, or remove it to drop the reservations",
                )
            },
        )?;
        Ok(stored)
    }

    pub fn store_reservations(&self, uuid: Uuid, record: Option<Vec<u8>>) -> io::Result<()> {
        match record {
            Some(bytes) => self.replace(vec![(self.file(uuid, RESERVATIONS), bytes)]),
            None => self.remove(uuid, RESERVATIONS),
        }
    }

    /// In doubt, it has.
    pub fn flush_failed(&self, uuid: Uuid) -> bool {
        self.file(uuid, FLUSH_FAILED).try_exists().unwrap_or(true)
    }

    /// An empty file, which even a full file system can usually take.
    pub fn record_flush_failure(&self, uuid: Uuid) -> io::Result<()> {
        File::create(self.file(uuid, FLUSH_FAILED))?.sync_all()?;
        sync(&[self.namespaces()])
    }

    pub fn clear_flush_failure(&self, uuid: Uuid) -> io::Result<()> {
        self.remove(uuid, FLUSH_FAILED)
    }

    pub fn forget_store(&self, uuid: Uuid) -> io::Result<()> {
        self.remove(uuid, RECORD)
    }

    fn remove(&self, uuid: Uuid, ending: &str) -> io::Result<()> {
        match std::fs::remove_file(self.file(uuid, ending)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => sync(&[self.namespaces()]),
        }
    }

    fn replace(&self, files: Vec<(PathBuf, Vec<u8>)>) -> io::Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let drafts: Vec<_> = files.iter().map(|(path, _)| path.with_extension("new")).collect();
        drafts
            .iter()
            .zip(&files)
            .try_for_each(|(draft, (_, bytes))| std::fs::write(draft, bytes))?;
        sync(&drafts)?;
        drafts
            .iter()
            .zip(&files)
            .try_for_each(|(draft, (path, _))| std::fs::rename(draft, path))?;
        sync(&[self.namespaces()])
    }
}

/// Makes files and folders durable.
pub fn sync(paths: &[PathBuf]) -> io::Result<()> {
    let mut systems = HashSet::new();
    for path in paths {
        let file = File::open(path)?;
        if paths.len() <= FEW_FILES {
            file.sync_all()?;
        } else if systems.insert(file.metadata()?.dev()) {
            rustix::fs::syncfs(&file)?;
        }
    }
    Ok(())
}
