//! The state folder. A namespace's files are named by its UUID, and are replaced atomically.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use backend::{Problem, ProblemKind};
use uuid::Uuid;

use crate::world::Machine;

const RECORD: &str = "json";
const RESERVATIONS: &str = "reservations.json";

#[derive(Clone)]
pub struct Folder {
    pub machine: Arc<dyn Machine>,
    pub path: PathBuf,
    /// Changes that have failed part way, and how many had before the last [`Folder::settle`].
    failures: Arc<(AtomicU64, AtomicU64)>,
}

impl Folder {
    pub fn new(machine: Arc<dyn Machine>, path: PathBuf) -> Self {
        // The last process may have been killed in one.
        Self { machine, path, failures: Arc::new((1.into(), 0.into())) }
    }

    /// Makes durable what can be read, which a change that failed may have left unsynced.
    pub fn settle(&self) -> io::Result<()> {
        let (failures, settled) = (self.failures.0.load(SeqCst), &self.failures.1);
        if settled.load(SeqCst) < failures {
            self.machine.sync(&[self.namespaces(), self.path.clone()])?;
            settled.fetch_max(failures, SeqCst);
        }
        Ok(())
    }

    pub fn is_settled(&self) -> bool {
        self.failures.1.load(SeqCst) >= self.failures.0.load(SeqCst)
    }

    /// Changes nothing, but waits as a write would.
    pub fn probe(&self) {
        let _ = self.machine.remove(&self.path.join("probe.new"));
    }

    pub fn namespaces(&self) -> PathBuf {
        self.path.join("namespaces")
    }

    pub fn record_file(&self, uuid: Uuid) -> PathBuf {
        self.namespaces().join(format!("{uuid}.{RECORD}"))
    }

    pub fn reservations_file(&self, uuid: Uuid) -> PathBuf {
        self.namespaces().join(format!("{uuid}.{RESERVATIONS}"))
    }

    pub fn files_of(&self, uuid: Uuid) -> [PathBuf; 2] {
        [self.record_file(uuid), self.reservations_file(uuid)]
    }

    /// The namespaces that have a file with this ending.
    pub fn having(&self, ending: &str) -> Result<Vec<(Uuid, PathBuf)>, Problem> {
        let files = unless_absent(self.machine.list(&self.namespaces()), &self.namespaces())?;
        let named = files.into_iter().flatten().filter_map(|file| {
            let (uuid, own) = file.file_name()?.to_str()?.split_once('.')?;
            Some((uuid.parse().ok().filter(|_| own == ending)?, file))
        });
        Ok(named.collect())
    }

    pub fn recorded(&self) -> Result<Vec<(Uuid, PathBuf)>, Problem> {
        self.having(RECORD)
    }

    pub fn read(&self, file: &Path) -> Result<Option<Vec<u8>>, Problem> {
        unless_absent(self.machine.read(file), file)
    }

    pub fn reservations(&self, uuid: Uuid) -> Result<Option<Vec<u8>>, Problem> {
        let file = self.reservations_file(uuid);
        let stored = self.read(&file)?;
        stored.as_deref().map(controller::check_reservation_record).transpose().map_err(
            |error| {
                let cure = "restore it, or remove it to drop the reservations";
                Problem::new(ProblemKind::Missing, format!("{}: {error}", file.display()), cure)
            },
        )?;
        Ok(stored)
    }

    pub fn replace(&self, files: &[(PathBuf, Vec<u8>)]) -> io::Result<()> {
        let drafts: Vec<_> = files.iter().map(|(path, _)| path.with_extension("new")).collect();
        let pairs = || drafts.iter().zip(files);
        let replace = || {
            pairs().try_for_each(|(draft, (_, bytes))| self.machine.write(draft, bytes))?;
            self.machine.sync(&drafts)?;
            pairs().try_for_each(|(draft, (path, _))| self.machine.rename(draft, path))?;
            self.sync_folders(&drafts)
        };
        replace().inspect_err(|_| {
            self.failures.0.fetch_add(1, SeqCst);
            drafts.iter().for_each(|draft| drop(self.machine.remove(draft)));
        })
    }

    pub fn remove(&self, files: &[PathBuf]) -> io::Result<()> {
        for file in files {
            match self.machine.remove(file) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        self.sync_folders(files)
    }

    fn sync_folders(&self, files: &[PathBuf]) -> io::Result<()> {
        let mut folders: Vec<_> = files.iter().filter_map(|f| Some(f.parent()?.into())).collect();
        folders.sort();
        folders.dedup();
        self.machine.sync(&folders)
    }
}

fn unless_absent<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, Problem> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| {
            let cause = format!("cannot read {}: {error}", path.display());
            Problem::new(ProblemKind::Missing, cause, "run as the user that owns the state folder")
        }),
    }
}

pub fn damaged(file: &Path, cure: &str) -> Problem {
    let cause = format!("{} is damaged, or from a newer nvmeofd", file.display());
    Problem::new(ProblemKind::Unconfirmed, cause, cure)
}

pub fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec_pretty(value).expect("keys are strings")
}
