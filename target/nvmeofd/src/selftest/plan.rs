//! What the test's target serves, and the process that serves it.

use std::net::SocketAddr;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};

use backend::{Cache, Spec};
use config::{Config, Host, Listener, Loaded, Namespace, Options, Reader, Store, Subsystem};
use controller::Transport;
use nvme::{Nqn, Nsid};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use crate::cli::{LogFormat, LogLevel};
use crate::failure::{Failure, Result};
use crate::{logging, serve};

pub const SCRATCH_BYTES: u64 = 32 << 20;
pub const BLOCK_BYTES: u32 = 512;
pub const NSID: u32 = 1;

/// It goes to the target's standard input, since other users can read its arguments.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The process ID of `selftest`.
    pub parent: u32,
    /// The operator's configuration.
    pub file: Option<PathBuf>,
    pub folder: PathBuf,
    pub rdma: bool,
    pub address: SocketAddr,
    pub tos: Option<u8>,
    /// Random, so that no other host can take its name.
    pub host_id: [u8; 16],
}

impl Plan {
    pub fn transport(&self) -> Transport {
        if self.rdma { Transport::Rdma } else { Transport::Tcp }
    }

    pub fn subsystem(&self) -> Nqn {
        "nqn.2026-12.org.example:selftest".parse().expect("it is valid")
    }

    pub fn host(&self) -> Nqn {
        let uuid = uuid::Uuid::from_bytes(self.host_id);
        format!("nqn.2014-08.org.nvmexpress:uuid:{uuid}").parse().expect("it is valid")
    }

    pub fn scratch_file(&self) -> PathBuf {
        self.folder.join("scratch.img")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.join("state")
    }

    /// Where the target leaves its [`Failure`].
    pub fn failure_file(&self) -> PathBuf {
        self.folder.join("failure.json")
    }

    fn config(&self) -> Result<Loaded> {
        let mut loaded = settings(self.file.as_deref())?;
        let spec = Spec {
            path: self.scratch_file(),
            size: Some(SCRATCH_BYTES),
            block_size: Some(BLOCK_BYTES),
            cache: Cache::Auto,
            read_only: false,
            shared: false,
        };
        let (nqn, nsid) = (self.subsystem(), Nsid::new(NSID).expect("it is valid"));
        let namespaces = vec![Namespace::new(&nqn, nsid, Store::Path(spec))];
        let host = Host { rights: controller::Host::new(self.host()), rate: <_>::default() };
        // So that a full disk fails the start, and does not pass for a fault of the NIC.
        let mut options = Options::default();
        options.preallocate = true;
        loaded.options.insert((nqn.clone(), nsid), options);
        let config = &mut loaded.config;
        config.subsystems = vec![Subsystem { namespaces, ..Subsystem::new(nqn, Some(vec![host])) }];
        config.listeners =
            vec![Listener { tos: self.tos, ..Listener::new(self.transport(), self.address) }];
        config.state_dir = self.state_dir();
        Ok(loaded)
    }
}

/// The file's listeners and its settings for devices. It has none of what a target that serves the
/// file has for itself: its stores, keys, state, metrics port, processors and memory.
pub fn settings(file: Option<&Path>) -> Result<Loaded> {
    let empty = Config {
        listeners: Vec::new(),
        subsystems: Vec::new(),
        referrals: Vec::new(),
        state_dir: PathBuf::new(),
        engine: <_>::default(),
        metrics: None,
    };
    let Some(file) = file else { return Ok(empty.into()) };
    let mut loaded = Reader::new().offline().tolerant().load(file)?;
    let Config { listeners, mut engine, .. } = loaded.config;
    (engine.cpus, engine.memory) = (None, None);
    loaded.config = Config { listeners, engine, ..empty };
    (loaded.warnings, loaded.skipped, loaded.options) = Default::default();
    Ok(loaded)
}

/// The target's process. If `selftest` is killed, this stops and cleans up in its place.
pub fn serve() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::TERM)).expect("the signal is valid");
    let plan: Plan = serde_json::from_reader(std::io::stdin()).map_err(|error| {
        Failure::failed(format!("no plan came: {error}"), "run `nvmeofd selftest`")
    })?;
    let is_orphan = || parent_id() != plan.parent;
    // If that fails too, the log has it.
    let leave_word = |failure: &Failure| {
        let _ = std::fs::write(plan.failure_file(), serde_json::json!(failure).to_string());
    };
    // No signal comes for a parent that had gone already.
    let outcome = match is_orphan() {
        true => Ok(()),
        false => plan.config().inspect_err(leave_word).and_then(|loaded| {
            let log = logging::logger(LogLevel::Warn, LogFormat::Terminal);
            serve::run(loaded, None, crate::upgrade::Succession::None, log, leave_word)
        }),
    };
    if is_orphan() {
        let _ = std::fs::remove_dir_all(&plan.folder);
    }
    outcome
}
