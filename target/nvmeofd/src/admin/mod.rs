//! The admin socket: one line of JSON each way.

pub mod client;
pub mod server;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::view::{Report, Status};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Reload {
        dry_run: bool,
        force: bool,
        /// Asks for a report in place of lines.
        #[serde(default)]
        report: bool,
    },
    Drain {
        listeners: Vec<String>,
        timeout: Duration,
        undo: bool,
    },
    Confirm {
        nqn: String,
        nsid: u32,
    },
    /// Answered once the new program has all that it can have while this one serves.
    Upgrade,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Status(Box<Status>),
    Lines(Vec<String>),
    Report(Report),
    Failure(Failure),
}

/// Calls `open` with a short name for `path`, since a socket's address holds only 107 bytes.
pub fn by_short_name<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Some(folder), Some(name), 100..) =
        (path.parent(), path.file_name(), path.as_os_str().len())
    else {
        return open(path);
    };
    let folder = File::open(folder)?;
    open(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}
