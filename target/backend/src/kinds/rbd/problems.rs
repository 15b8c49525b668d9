//! What Ceph's errors mean to the operator.

use std::fmt::Display;
use std::io;
use std::path::Path;

use super::settings::Settings;
use crate::problem::{Problem, ProblemKind};

const REACH_CURE: &str = "check `ceph status`, and the network to the cluster";

pub fn missing(cause: impl Into<String>, cure: impl Into<String>) -> Problem {
    Problem::new(ProblemKind::Missing, cause, cure)
}

pub fn no_answer() -> Problem {
    missing("the Ceph cluster does not answer", REACH_CURE)
}

/// Each may pass without a restart, so none keeps the other namespaces from being served.
pub fn connecting(Settings { config, user, .. }: &Settings, error: &io::Error) -> Problem {
    if ceph::is_library_missing(error) {
        return missing(error.to_string(), "install librbd1");
    }
    if let Err(error) = std::fs::File::open(config) {
        let cause = format!("cannot read {}: {error}", config.display());
        return missing(cause, "correct `ceph.config`, or let this user read the file");
    }
    let cure = match error.raw_os_error().unwrap_or(0) {
        libc::ETIMEDOUT => REACH_CURE.into(),
        _ => format!(
            "check `mon_host` in {}, `ceph.user`, and that this user can read its keyring",
            config.display()
        ),
    };
    missing(format!("cannot connect to Ceph as client.{user}: {error}"), cure)
}

/// `what` follows "cannot".
pub fn failed(what: impl Display, error: &io::Error) -> Problem {
    let cure = match error.raw_os_error().unwrap_or(0) {
        ceph::EBLOCKLISTED => return expelled(),
        libc::EPERM | libc::EACCES => {
            "give `ceph.user` the caps `mon 'profile rbd' osd 'profile rbd pool=POOL'`"
        }
        libc::ENOSPC | libc::EDQUOT => "make room in the pool, or raise its quota",
        libc::ENOSYS | libc::EOPNOTSUPP => "upgrade librbd1, which lacks a feature of the image",
        _ => REACH_CURE,
    };
    missing(format!("cannot {what}: {error}"), cure)
}

pub fn expelled() -> Problem {
    missing(
        "this target's Ceph client was blocklisted",
        "it connects anew by itself; see whether another target has taken the image",
    )
}

pub fn no_lease(path: &Path) -> Problem {
    missing(format!("{} is not served without a lease of the group", path.display()), REACH_CURE)
}
