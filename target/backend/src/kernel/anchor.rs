//! What an open store must stay: the one at its path, and no smaller than it is served.

use std::ffi::{CStr, CString, OsStr};
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::descriptors::answers;
use crate::description::Reading;
use crate::failure::Failure;
use crate::problem::{Problem, ProblemKind};
use crate::spec::Spec;

pub struct Anchor {
    path: CString,
    bytes: u64,
    shared: bool,
}

impl Anchor {
    pub fn new(spec: &Spec, bytes: u64) -> Result<Self, Problem> {
        let path = CString::new(spec.path.as_os_str().as_bytes());
        let path = path.map_err(|error| Problem::io(&spec.path, &error.into()))?;
        Ok(Self { path, bytes, shared: spec.shared })
    }

    pub fn path(&self) -> &Path {
        OsStr::from_bytes(self.path.as_bytes()).as_ref()
    }

    /// For a reactor, which must not allocate.
    pub fn c_path(&self) -> &CStr {
        &self.path
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether a store that is at its path is also whole and within reach.
    pub fn judge(
        &self,
        file: &File,
        reading: Reading,
        was_cut: bool,
        errno: Option<i32>,
    ) -> Result<Reading, Problem> {
        let (served, present) = (self.bytes, reading.bytes);
        if present < served {
            return Err(self.changed(format!("has shrunk from {served} to {present} bytes")));
        }
        if was_cut {
            return Err(self.changed("was truncated, and has grown again since"));
        }
        let Some(errno) = errno else { return Ok(reading) };
        match Failure::of(errno) {
            Failure::Unreachable => Err(self.gone(io::Error::from_raw_os_error(errno))),
            // The other target may reach it, so hosts are better sent there.
            Failure::Medium if self.shared && !answers(file, served) => {
                Err(self.gone("it answers no read"))
            }
            _ => Ok(reading),
        }
    }

    pub fn changed(&self, how: impl Display) -> Problem {
        let cause = format!("{} {how}", self.path().display());
        Problem::new(ProblemKind::Unconfirmed, cause, "restore it, and confirm the namespace")
    }

    pub fn gone(&self, why: impl Display) -> Problem {
        let cause = format!("{} has gone: {why}", self.path().display());
        Problem::new(ProblemKind::Missing, cause, "attach or mount its disk again")
    }
}
