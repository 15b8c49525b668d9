//! Moves hosts off listeners by making their ANA groups inaccessible.

use slog::info;
use tokio::time::{Instant, sleep};

use super::*;

const POLL: Duration = Duration::from_millis(20);

pub async fn drain(
    handle: &Handle,
    names: &[String],
    timeout: Duration,
    undo: bool,
) -> Result<Vec<String>> {
    let (ports, settled) = handle.with(|daemon| -> Result<_> {
        let config = daemon.config.clone();
        if let Some(name) = names.iter().find(|name| config.listeners.iter().all(|own| own.name != **name)) {
            return Err(Diagnostic::new(format!("there is no listener `{name}`"), "`nvmeofd status` lists them").into());
        }
        let mut ports = Vec::new();
        for wanted in config.listeners.iter().filter(|own| names.is_empty() || names.contains(&own.name)) {
            let Some(listener) = daemon.listeners.get_mut(&wanted.key()) else { continue };
            listener.drained = !undo;
            ports.push(listener.port);
            info!(daemon.log, "{}", if undo { "no longer draining" } else { "draining" }; "listener" => config::printable(&wanted.name));
        }
        Ok((ports, daemon.publish()))
    })?;
    if !settled.await.unwrap_or(false) {
        return Err(Failure::failed(
            "a stalled disk still has commands from before",
            "check the disk, and run this again",
        ));
    }
    let deadline = Instant::now() + timeout.min(Duration::from_secs(86_400));
    loop {
        let mut hosts = handle.read(|daemon| daemon.control.target.controllers());
        hosts.retain(|controller| {
            ports.contains(&controller.port) && !controller.namespaces.is_empty()
        });
        let unaware =
            hosts.iter().filter(|controller| !controller.knows_ana_state).map(|controller| {
                let cause = format!(
                    "{} at {} has not read the new ANA state",
                    controller.host,
                    controller.peer.ip()
                );
                Diagnostic::new(
                    cause,
                    "enable native multipath on it; the change stands until `drain --undo`",
                )
            });
        let unaware: Vec<_> = unaware.collect();
        if unaware.is_empty() {
            let done = if undo { "Open again" } else { "Drained" };
            return Ok(vec![format!(
                "{done}. Listeners: {}, controllers told: {}.",
                ports.len(),
                hosts.len()
            )]);
        }
        if Instant::now() >= deadline {
            return Err(Failure::from(unaware).at_run_time());
        }
        sleep(POLL).await;
    }
}
