//! Once a second: notices stores that have gone, and retries what has failed.

use std::time::Instant;

use config::{Diagnostic, Namespace, Store};
use engine::storage::{self, Problem, ProblemKind};
use sd_notify::NotifyState;
use slog::warn;

use super::stores::{Order, Step};
use super::*;
use crate::check;

const PERIOD: Duration = Duration::from_secs(1);

pub async fn run(handle: Handle) {
    let watchdog = sd_notify::watchdog_enabled(false, &mut 0);
    let mut measuring: Option<tokio::task::JoinHandle<()>> = None;
    loop {
        handle.with(|daemon| {
            daemon.journal.each_second();

            daemon.retry_listeners(&handle);
        });
        if measuring.as_ref().is_none_or(|task| task.is_finished()) {
            measuring = Some(spawn_local(measure(handle.clone())));
        }
        if handle.0.changing.try_lock().is_ok() {
            retry_failed(&handle, Instant::now());
        }
        if watchdog {
            // Only once every reactor has answered, so that a stuck one is noticed too.
            status::count(&handle).await;
            let _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// Fails the namespaces whose stores have shrunk or gone.
async fn measure(handle: Handle) {
    let open = |daemon: &Daemon| -> Vec<_> {
        let all = daemon.volumes.slots.values().filter_map(|slot| slot.outcome.as_ref().ok());
        all.filter_map(|open| Some((open.backing.clone(), open.survey.as_ref()?.bytes))).collect()
    };
    let mut stores = handle.read(open);
    let lost = blocking(move || {
        stores.retain(|(backing, bytes)| {
            backing.is_broken() || !storage::measure(backing, None).is_ok_and(|now| now >= *bytes)
        });
        stores
            .into_iter()
            .inspect(|(backing, _)| backing.set_broken())
            .map(|(backing, _)| backing.id)
            .collect::<Vec<_>>()
    });
    let lost = lost.await;
    if lost.is_empty() {
        return;
    }
    handle.with(|daemon| {
        for (subsystem, namespace) in daemon.config.clone().namespaces() {
            if daemon
                .volumes
                .open(namespace.uuid)
                .is_some_and(|open| lost.contains(&open.backing.id))
            {
                let problem = Problem::new(
                    ProblemKind::Missing,
                    "its store has shrunk or gone",
                    "restore or attach it",
                );
                daemon.set_outcome(&check::title(subsystem, namespace), namespace, Err(problem));
            }
        }
        drop(daemon.publish());
    });
}

/// Starts a retry of each failed namespace that has none under way.
pub fn retry_failed(handle: &Handle, patience: Instant) -> Vec<tokio::task::JoinHandle<()>> {
    handle.with(|daemon| {
        let (config, mut started) = (daemon.config.clone(), Vec::new());
        if daemon.stopping || daemon.volumes.slots.values().all(|slot| slot.outcome.is_ok()) {
            return started;
        }
        for (subsystem, namespace) in config.namespaces() {
            if daemon
                .volumes
                .slots
                .get(&namespace.uuid)
                .is_some_and(|slot| slot.outcome.is_err() && slot.retrying.is_none())
            {
                let id = daemon.volumes.next_id();
                daemon
                    .volumes
                    .slots
                    .entry(namespace.uuid)
                    .and_modify(|slot| slot.retrying = Some(id));
                started.push(spawn_local(retry(
                    handle.clone(),
                    check::title(subsystem, namespace),
                    namespace.clone(),
                    id,
                    patience,
                )));
            }
        }
        started
    })
}

async fn retry(
    handle: Handle,
    title: String,
    namespace: Namespace,
    id: controller::VolumeId,
    patience: Instant,
) {
    let (state, reactors) = handle.read(|daemon| (daemon.state.clone(), daemon.pools.len()));
    let (own_title, own, uuid) = (title.clone(), namespace.clone(), namespace.uuid);
    let outcome = blocking(move || {
        let survey = match &own.store {
            Store::Path(spec) => Some(check::survey(&own_title, uuid, spec, &state)?),
            Store::Null { .. } => None,
        };
        let order = Order {
            title: own_title,
            namespace: Namespace { location: None, ..own },
            step: Step::Open(id, survey),
        };
        match stores::open_all(vec![order], &state, reactors, patience) {
            Ok(mut outcomes) => outcomes.remove(&uuid).expect("one order has one outcome"),
            Err(Failure { errors, .. }) => {
                Err(Problem::new(ProblemKind::Busy, &errors[0].0, &errors[0].1))
            }
        }
    });
    let outcome = outcome.await;
    let settled = handle.with(|daemon| {
        // A reload may have changed the namespace meanwhile.
        daemon
            .volumes
            .slots
            .get(&uuid)
            .filter(|slot| slot.retrying == Some(id) && !daemon.stopping)?;
        let opened = outcome.is_ok();
        daemon.set_outcome(&title, &namespace, outcome);
        opened.then(|| daemon.publish())
    });
    if let Some(settled) = settled {
        let _ = settled.await;
    }
}

/// `nvmeofd confirm`.
pub async fn confirm(handle: &Handle, nqn: &str, nsid: u32) -> Result<Vec<String>> {
    let _changing = handle.0.changing.lock().await;
    let (config, state) = handle.read(|daemon| (daemon.config.clone(), daemon.state.clone()));
    let found = config
        .namespaces()
        .find(|(subsystem, ns)| subsystem.nqn.as_str() == nqn && ns.id.get() == nsid);
    let unknown =
        || Diagnostic::new(format!("{nqn} has no namespace {nsid}"), "`nvmeofd status` lists them");
    let uuid = found.ok_or_else(unknown)?.1.uuid;
    let problem = |daemon: &Daemon| {
        daemon.volumes.slots.get(&uuid).and_then(|slot| slot.outcome.as_ref().err().cloned())
    };
    let retrying = |daemon: &Daemon| {
        daemon.volumes.slots.get(&uuid).is_some_and(|slot| slot.retrying.is_some())
    };
    let patience = Instant::now() + start::PATIENCE;
    while handle.read(retrying) && Instant::now() < patience {
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
    let failed = handle.read(problem).is_some();
    blocking(move || {
        state
            .clear_flush_failure(uuid)
            .and_then(|()| if failed { state.forget_store(uuid) } else { Ok(()) })
    })
    .await
    .map_err(|error| {
        Failure::failed(format!("cannot change the state folder: {error}"), "check its permissions")
    })?;
    handle.read(|daemon| {
        daemon.volumes.open(uuid).inspect(|open| open.backing.set_recorded_flush_failure(false));
        warn!(daemon.log, "the operator confirmed a namespace"; "namespace" => config::printable(&format!("{nqn} {nsid}")));
    });
    for retry in retry_failed(handle, patience) {
        let _ = retry.await;
    }
    match handle.read(problem) {
        Some(problem) => Err(Failure::failed(problem.cause, problem.cure)),
        None => Ok(vec![format!("Namespace {nsid} of {nqn} is being served.")]),
    }
}
