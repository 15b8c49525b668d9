//! An open image, and whether it is still ours and whole.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use ceph::{Changes, Lock};

use super::access::{Access, Held};
use super::name::{failure_domain, image_in, path_of};
use super::problems;
use super::served::Listing;
use super::session::locked;
use crate::description::Reading;
use crate::handle::{Grown, Handle};
use crate::kernel::route::Route;
use crate::library::Library;
use crate::problem::{Problem, ProblemKind};
use crate::spec::Spec;

/// The object of a pool whose keys lead from each image's ID to its name, and back.
const DIRECTORY: &str = "rbd_directory";

pub struct OpenImage {
    access: Arc<Access>,
    id: String,
    domain: u64,
    path: Mutex<PathBuf>,
    /// The most that it is known to have had, since hosts are told of any growth. 0 until anchored.
    anchor_bytes: AtomicU64,
    changes: Arc<Changes>,
    _listing: Listing,
}

impl OpenImage {
    pub fn new(access: Arc<Access>, id: String, path: &Path, changes: Arc<Changes>) -> Self {
        let domain = failure_domain(image_in(path).unwrap_or_default().0);
        let (_listing, path) = (Listing::new(path, &access), Mutex::new(path.into()));
        Self { access, id, domain, path, anchor_bytes: 0.into(), changes, _listing }
    }

    fn read(&self, held: &Held, path: &Path, met_end: bool) -> Result<Reading, Problem> {
        let failed = |error| held.session.problem(format_args!("use {}", path.display()), &error);
        if self.access.writable && !Lock::of(&held.image).is_ours().map_err(failed)? {
            let cause = format!("the lock of {} was lost", path.display());
            return Err(problems::missing(cause, "see who has it with `rbd lock list`"));
        }
        let renamed_to = self.new_path(held, path)?;
        // In this order, or growth between the two would look like shrinking.
        let served = self.anchor_bytes.load(SeqCst);
        let bytes = held.image.size().map_err(failed)?;
        if bytes < served {
            return Err(changed(path, format_args!("has shrunk from {served} to {bytes} bytes")));
        }
        if met_end || self.changes.has_shrunk() {
            return Err(changed(path, "was shrunk, and has grown again since"));
        }
        self.anchor_bytes.fetch_max(bytes, SeqCst);
        Ok(Reading { bytes, room: None, renamed_to })
    }

    /// Where it is now, if it was renamed.
    fn new_path(&self, held: &Held, path: &Path) -> Result<Option<PathBuf>, Problem> {
        let (pool, name) = image_in(path).unwrap_or_default();
        let look_up = |key: String| -> Result<_, Problem> {
            let failed =
                |error| held.session.problem(format_args!("use {}", path.display()), &error);
            let value = held.pool.read_keys(DIRECTORY, &key).map_err(failed)?.remove(&key);
            // A string follows its length.
            Ok(value.and_then(|value| Some(String::from_utf8_lossy(value.get(4..)?).into_owned())))
        };
        match look_up(format!("id_{}", self.id))? {
            None => Err(changed(path, "was moved to the trash while it was served")),
            Some(now) if now == name => Ok(None),
            Some(now) => match look_up(format!("name_{name}"))? {
                Some(id) if id != self.id => {
                    Err(changed(path, "came to name another image while it was served"))
                }
                _ => Ok(Some(path_of(pool, now.as_str()))),
            },
        }
    }
}

fn changed(path: &Path, how: impl Display) -> Problem {
    let cause = format!("{} {how}", path.display());
    Problem::new(ProblemKind::Unconfirmed, cause, "restore it, and confirm the namespace")
}

impl Handle for OpenImage {
    fn name(&self) -> &'static str {
        "rbd"
    }

    fn library(&self) -> Option<(Arc<dyn Library>, Route)> {
        Some((self.access.clone(), Route::through_library(self.domain)))
    }

    fn measure(&self, at_least: Option<u64>) -> io::Result<Option<Grown>> {
        let measure = |Held { image, session, .. }: &Held| {
            let grown = image.size().and_then(|present| match at_least {
                Some(bytes) if bytes > present => image.resize(bytes).map(|()| bytes),
                _ => Ok(present),
            });
            grown.inspect_err(|error| session.note_error(error))
        };
        let measured = self.access.lease.is_valid().then(|| self.access.with(measure)).flatten();
        let bytes = measured.unwrap_or(Err(io::Error::from_raw_os_error(libc::ENOTCONN)))?;
        Ok(Some(Grown { bytes, unsynced: false }))
    }

    fn anchor(&self, spec: &Spec, bytes: u64) -> Result<bool, Problem> {
        *locked(&self.path) = spec.path.clone();
        self.anchor_bytes.fetch_max(bytes, SeqCst);
        Ok(true)
    }

    fn is_anchored(&self) -> bool {
        self.anchor_bytes.load(SeqCst) > 0
    }

    fn take_news(&self) -> bool {
        self.changes.take_news() || !self.access.lease.is_valid()
    }

    fn inspect(&self, errno: Option<i32>, met_end: bool) -> Result<Reading, Problem> {
        if !self.is_anchored() {
            return Ok(Reading::default());
        }
        let path = locked(&self.path).clone();
        if self.access.lease.is_expelled() {
            return Err(problems::expelled());
        }
        // A command has met a lapse, even if that is over.
        if !self.access.lease.is_valid() || errno == Some(libc::ENOTCONN) {
            return Err(problems::no_lease(&path));
        }
        self.access.with(|held| self.read(held, &path, met_end)).unwrap_or_else(|| {
            Err(problems::missing(
                format!("{} is closed", path.display()),
                "start the target again",
            ))
        })
    }
}

impl Drop for OpenImage {
    fn drop(&mut self) {
        self.access.close();
    }
}
