//! Finds what keeps a machine from serving, or from serving well.

mod hardware;
mod system;

use std::fmt;

use config::{Config, Diagnostic, Loaded, printable};
use controller::Transport;
use serde::Serialize;

pub use hardware::Machine;
pub(crate) use system::{io_uring, locked_memory};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub level: Level,
    pub text: String,
    pub cure: Option<String>,
}

impl Finding {
    fn ok(text: String) -> Self {
        Self { level: Level::Ok, text, cure: None }
    }

    fn warning(text: String, cure: impl Into<String>) -> Self {
        Self { level: Level::Warning, text, cure: Some(cure.into()) }
    }

    fn error(text: String, cure: impl Into<String>) -> Self {
        Self { level: Level::Error, ..Self::warning(text, cure) }
    }

    /// So that `serve` fails with the same words.
    pub(crate) fn into_error(self) -> Option<Diagnostic> {
        (self.level == Level::Error)
            .then(|| Diagnostic::new(self.text, self.cure.unwrap_or_default()))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", format!("{:?}", self.level).to_lowercase(), printable(&self.text))?;
        self.cure.iter().try_for_each(|cure| write!(f, "\n  help: {}", printable(cure)))
    }
}

/// Examines this machine. It takes a second, to see whether error counters rise.
pub fn examine(config: Option<&Config>) -> Vec<Finding> {
    examine_loaded(config.cloned().map(Loaded::from))
}

pub(crate) fn examine_loaded(loaded: Option<Loaded>) -> Vec<Finding> {
    let (machine, config) = (Machine::this(), loaded.as_ref().map(|loaded| &loaded.config));
    let listeners = config.map_or(&[][..], |config| &config.listeners);
    let rdma =
        config.is_none() || listeners.iter().any(|listener| listener.transport == Transport::Rdma);
    let mut findings = vec![system::io_uring()];
    let engine = config.map(|config| config.engine.clone()).unwrap_or_default();
    match crate::sizing::reactors(&engine) {
        Ok(sizes) => findings.push(system::locked_memory(&sizes, rdma)),
        Err(error) => findings.push(Finding::error(error.summary(), error.cure)),
    }
    if rdma {
        findings.extend(machine.devices());
        findings.extend(machine.counters(|| std::thread::sleep(std::time::Duration::from_secs(1))));
    }
    if let Some(loaded) = &loaded {
        findings.extend(
            listeners
                .iter()
                .map(|listener| machine.address(listener.transport, listener.address.ip())),
        );
        let (stores, disks) = system::stores(loaded.clone());
        findings.extend(stores);
        let addresses =
            listeners.iter().filter(|l| l.transport == Transport::Rdma).map(|l| l.address.ip());
        findings.extend(machine.numa(
            &addresses.collect::<Vec<_>>(),
            &disks,
            engine.cpus.as_deref(),
        ));
    }
    findings
}
