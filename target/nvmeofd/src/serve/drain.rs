//! Moves hosts off listeners by making their ANA groups inaccessible.

use std::collections::HashMap;
use std::time::Duration;

use config::{Config, Diagnostic, printable};
use controller::{ControllerView, PortId};
use nvme::{Nqn, Nsid};
use slog::{Logger, info};
use tokio::time::{Instant, sleep};

use super::listeners::Listeners;
use super::membership::Membership;
use super::reactors::Reactors;
use super::world::{Publisher, Volumes};
use crate::failure::{Failure, Result};

const POLL: Duration = Duration::from_millis(20);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(86_400);

pub struct Drainer<'a> {
    pub volumes: &'a Volumes,
    pub listeners: &'a Listeners,
    pub reactors: &'a Reactors,
    pub publisher: &'a Publisher,
    pub membership: Option<&'a Membership>,
    pub log: &'a Logger,
}

impl Drainer<'_> {
    /// With no names, it drains every listener.
    pub async fn drain(
        &self,
        names: &[String],
        timeout: Duration,
        undo: bool,
    ) -> Result<Vec<String>> {
        let ports = self.mark(names, undo)?;
        if !self.publisher.publish().await {
            return Err(Failure::failed(
                "a stalled disk still has commands from before",
                "the change stands; check the stores that `nvmeofd status` names, and run this again",
            ));
        }
        let kept = match self.membership {
            Some(membership) => membership.hand_over(timeout.min(LONGEST_TIMEOUT)).await?,
            None => 0,
        };
        let told = self.await_hosts(&ports, timeout).await?;
        let done = if undo { "Open again" } else { "Drained" };
        let summary = format!("{done}. Listeners: {}, controllers told: {told}.", ports.len());
        let kept = (kept > 0)
            .then(|| format!("Namespaces that no other target of the group takes: {kept}."));
        Ok([summary].into_iter().chain(kept).collect())
    }

    fn mark(&self, names: &[String], undo: bool) -> Result<Vec<PortId>> {
        let config = self.volumes.served();
        let is_known = |name: &String| config.listeners.iter().any(|own| own.name == *name);
        if let Some(name) = names.iter().find(|name| !is_known(name)) {
            let cause = format!("there is no listener `{name}`");
            return Err(Diagnostic::new(cause, "`nvmeofd status` lists them").into());
        }
        let message = if undo { "no longer draining" } else { "draining" };
        let is_named = |own: &&config::Listener| names.is_empty() || names.contains(&own.name);
        let mut ports = Vec::new();
        for wanted in config.listeners.iter().filter(is_named) {
            let Some(port) = self.listeners.set_drained(wanted.key(), !undo) else { continue };
            ports.push(port);
            info!(self.log, "{}", message; "listener" => printable(&wanted.name));
        }
        Ok(ports)
    }

    /// Returns how many controllers have read the new state.
    async fn await_hosts(&self, ports: &[PortId], timeout: Duration) -> Result<usize> {
        let deadline = Instant::now() + timeout.min(LONGEST_TIMEOUT);
        let config = self.volumes.served();
        let offered = offered(&config);
        let has_disk = |own: &ControllerView| {
            let offer = |host| offered.get(&(&own.subsystem, host));
            let mut nsids = offer(Some(&own.host)).or(offer(None)).into_iter().flatten();
            nsids.any(|&nsid| self.reactors.shows(own.id, nsid))
        };
        loop {
            let mut controllers = self.reactors.controllers();
            controllers.retain(|own| ports.contains(&own.port) && has_disk(own));
            let unaware: Vec<_> =
                controllers.iter().filter(|own| !own.knows_ana_state).map(unaware).collect();
            if unaware.is_empty() {
                return Ok(controllers.len());
            }
            if Instant::now() >= deadline {
                return Err(Failure::from(unaware).at_run_time());
            }
            sleep(POLL).await;
        }
    }
}

/// The namespaces of each subsystem, and of each of its hosts that has a list of its own.
fn offered(config: &Config) -> HashMap<(&Nqn, Option<&Nqn>), Vec<Nsid>> {
    let mut offered = HashMap::new();
    for subsystem in &config.subsystems {
        let all = subsystem.namespaces.iter().map(|own| own.id).collect();
        offered.insert((&subsystem.nqn, None), all);
        offered.extend(subsystem.hosts.iter().flatten().filter_map(|host| {
            Some(((&subsystem.nqn, Some(&host.rights.nqn)), host.rights.namespaces.clone()?))
        }));
    }
    offered
}

fn unaware(ControllerView { host, peer, .. }: &ControllerView) -> Diagnostic {
    Diagnostic::new(
        format!("{host} at {} has not read the new ANA state", peer.ip()),
        "enable native multipath on it; the change stands until `drain --undo`",
    )
}
