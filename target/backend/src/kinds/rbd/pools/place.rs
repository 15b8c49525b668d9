//! The pool that a path leads to, through the process's client.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use ceph::Pool;

use crate::kinds::rbd::name::name_in;
use crate::kinds::rbd::problems;
use crate::kinds::rbd::session::Session;
use crate::kinds::rbd::sessions::session;

/// The object whose keys are the pool's files.
pub const OBJECT: &str = "nvmeofd.pool";

#[derive(Clone)]
pub struct Place {
    pub pool: Arc<Pool>,
    pub session: Arc<Session>,
    /// Empty for the pool itself.
    pub name: String,
}

impl Place {
    pub fn of(path: &Path) -> io::Result<Self> {
        let (pool, name) = name_in(path).ok_or(ErrorKind::InvalidInput)?;
        let session = session().map_err(io::Error::other)?;
        let pool = session.pool(pool).map_err(io::Error::other)?;
        Ok(Self { pool, session, name: name.unwrap_or_default().into() })
    }

    /// Runs `work` there, and gives any error of Ceph its cure.
    pub fn enter<T>(path: &Path, work: impl FnOnce(&Self) -> io::Result<T>) -> io::Result<T> {
        let place = Self::of(path)?;
        work(&place).map_err(|error| place.explain(error))
    }

    pub fn explain(&self, error: io::Error) -> io::Error {
        let cure = match error.raw_os_error() {
            None => return error,
            Some(libc::ENOENT) => "restore the image that the pool has lost".into(),
            Some(libc::EBUSY | libc::EROFS) => {
                "close the image in any other client; `rbd status` names them".into()
            }
            Some(_) => self.session.problem("", &error).cure,
        };
        refusal(error.kind(), error.to_string(), cure)
    }

    pub fn is_image(&self) -> bool {
        self.name.ends_with(".img")
    }

    pub fn keys(&self, prefix: &str) -> io::Result<BTreeMap<String, Vec<u8>>> {
        Ok(if_found(self.pool.read_keys(OBJECT, prefix))?.unwrap_or_default())
    }

    pub fn value(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.keys(key)?.remove(key))
    }
}

pub fn refusal(kind: ErrorKind, cause: impl Into<String>, cure: impl Into<String>) -> io::Error {
    io::Error::new(kind, problems::missing(cause, cure))
}

pub fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
