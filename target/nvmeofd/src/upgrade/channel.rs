//! What the processes of an upgrade tell each other: lines of JSON, on a socket as standard input.
//!
//! The two ends are of different releases, so fields are added, never changed or removed.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::failure::Failure;

/// In their order.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// The successor can serve the configuration on this machine.
    Checked,
    /// The old process has closed its listeners.
    Bind,
    Bound,
    /// The old process has cut its hosts off, and is ending.
    Inheritance(Inheritance),
    Serving,
    /// From the successor, at any point.
    Failed(Failure),
}

/// What no file holds.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inheritance {
    /// Records of reservations, by namespace.
    pub reservations: BTreeMap<Uuid, String>,
    /// Listeners, by name.
    pub drained: Vec<String>,
}

/// All of its calls may block.
#[derive(Clone)]
pub struct Channel(Arc<(UnixStream, Mutex<BufReader<UnixStream>>)>);

impl Channel {
    fn new(stream: UnixStream) -> io::Result<Self> {
        Ok(Self(Arc::new((stream.try_clone()?, BufReader::new(stream).into()))))
    }

    pub fn from_parent() -> io::Result<Self> {
        Self::new(io::stdin().as_fd().try_clone_to_owned()?.into())
    }

    /// Starts `command` with this process's own arguments, and this role.
    pub fn to_child(mut command: Command, role: &str) -> io::Result<(Self, Child)> {
        const FLAG: &str = "--upgrade-role=";
        let (ours, theirs) = UnixStream::pair()?;
        let arguments = std::env::args_os()
            .skip(1)
            .filter(|own| !own.as_encoded_bytes().starts_with(FLAG.as_bytes()));
        command.arg(format!("{FLAG}{role}")).args(arguments).stdin(OwnedFd::from(theirs));
        Ok((Self::new(ours)?, command.spawn()?))
    }

    /// A process that has gone shows in the next `receive`.
    pub fn send(&self, message: &Message) {
        let line = serde_json::to_string(message).expect("keys are strings") + "\n";
        let _ = (&self.0.0).write_all(line.as_bytes());
    }

    /// `None` if the other process has gone, or says nothing that is known in time.
    pub fn receive(&self, patience: Option<Duration>) -> Option<Message> {
        let mut line = String::new();
        self.0.0.set_read_timeout(patience).ok()?;
        self.0.1.lock().ok()?.read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }
}
