//! Does what the engine's control asks for.

use std::sync::Arc;

use config::printable;
use controller::{EventKind, Health};
use engine::{Backing, Job, Output, Task};
use slog::{error, warn};

use super::*;

/// A stalled device's SMART log is not worth a host's admin timeout.
const SMART_PATIENCE: Duration = Duration::from_secs(5);

impl Daemon {
    pub fn carry_out(&mut self, handle: &Handle, output: Output) {
        match output {
            Output::Accept(queue) => self.accept(handle, queue),
            Output::HangUp(queue) => self.hang_up(queue),
            Output::Gone(queue) => self.forget_connection(queue),
            Output::Report(mut event) => {
                // To the engine, a stop looks like the removal of every subsystem.
                if self.stopping && event.kind == EventKind::Disconnected {
                    event.reason = "the target is stopping".into();
                }
                self.journal.write(event)
            }
            Output::Counted(number, snapshot) => {
                drop(self.counts.remove(&number).map(|tell| tell.send(snapshot)))
            }
            Output::Settled(number, in_time) => {
                let _ = self.changes.remove(&number).map(|tell| tell.send(in_time));
            }
            Output::Task(task) => drop(spawn_local(run(handle.clone(), task))),
            Output::Retired(backing) if !self.stopping => {
                drop(spawn_local(close(handle.clone(), backing)))
            }
            Output::Retired(_) => {}
        }
    }
}

async fn run(handle: Handle, task: Task) {
    match task {
        Task::Job(id, backing, job) => {
            let result = match job {
                Job::Discard(extent) => {
                    on_volume(&handle, backing, move |own| own.discard(extent)).await
                }
                Job::Copy { from, to } => {
                    on_volume(&handle, backing, move |own| own.copy(from, to)).await
                }
                Job::RecordFlushFailure => {
                    record_flush_failure(&handle, &backing).await;
                    Ok(())
                }
            };
            handle.with(|daemon| daemon.control.job_done(id, result));
        }
        Task::Store { ticket, subsystem, nsid, record } => {
            let (config, state) =
                handle.read(|daemon| (daemon.config.clone(), daemon.state.clone()));
            let Some(uuid) = config
                .namespaces()
                .find(|(s, ns)| s.nqn == subsystem && ns.id == nsid)
                .map(|(_, ns)| ns.uuid)
            else {
                return;
            };
            let stored =
                blocking(move || state.store_reservations(uuid, record.clone()).map(|()| record))
                    .await;
            handle.with(|daemon| {
                daemon.control.target.stored(ticket, stored.is_ok());
                match (stored, daemon.volumes.slots.get_mut(&uuid).map(|slot| &mut slot.outcome)) {
                    (Ok(record), Some(Ok(open))) => open.reservations = record,
                    (Err(error), _) => error!(daemon.log, "cannot store reservations in the state folder"; "reason" => error.to_string()),
                    _ => {}
                }
            });
        }
        Task::Flush(ticket, backings) => {
            let success = flush_all(handle.clone(), backings).await;
            handle.with(|daemon| daemon.control.target.flushed(ticket, success));
        }
        Task::Health(ticket, mut health, devices) => {
            for (backing, ours) in devices {
                health.add(smart(&handle, backing).await.unwrap_or(ours));
            }
            handle.with(|daemon| daemon.control.target.health(ticket, &health));
        }
    }
}

/// Runs blocking work on a volume, within that volume's share of the threads.
async fn on_volume<T: Send + 'static>(
    handle: &Handle,
    backing: Arc<Backing>,
    work: impl FnOnce(&Backing) -> T + Send + 'static,
) -> T {
    let jobs = handle
        .read(|daemon| daemon.volumes.owners.get(&backing.id).map(|owner| owner.jobs.clone()));
    let place = match jobs {
        Some(jobs) => jobs.acquire_owned().await.ok(),
        None => None,
    };
    blocking(move || (work(&backing), place).0).await
}

pub async fn flush_all(handle: Handle, backings: Vec<Arc<Backing>>) -> bool {
    /// Flushes at once; more would only queue up in the devices.
    const AT_ONCE: usize = 32;
    let mut success = true;
    for group in backings.chunks(AT_ONCE) {
        let flushes: Vec<_> = group
            .iter()
            .map(|backing| spawn_local(flush(handle.clone(), backing.clone())))
            .collect();
        for flush in flushes {
            success &= flush.await.unwrap_or(false);
        }
    }
    success
}

async fn flush(handle: Handle, backing: Arc<Backing>) -> bool {
    let success = on_volume(&handle, backing.clone(), Backing::flush).await;
    if !success {
        record_flush_failure(&handle, &backing).await;
    }
    success
}

async fn record_flush_failure(handle: &Handle, backing: &Arc<Backing>) {
    let found = handle.read(|daemon| {
        daemon.volumes.owners.get(&backing.id).map(|owner| {
            (owner.uuid, owner.title.clone(), daemon.state.clone(), daemon.log.clone())
        })
    });
    let Some((uuid, title, state, log)) = found else { return };
    on_volume(handle, backing.clone(), move |backing| {
        if backing.flush_failure_recorded() || !backing.flush_failed() {
            return;
        }
        let cure = printable(&status::flush_cure(&title));
        error!(log, "a flush failed, so writes may be lost; flushes will keep failing"; "namespace" => printable(&title), "cure" => cure);
        match state.record_flush_failure(uuid) {
            Ok(()) => backing.set_recorded_flush_failure(true),
            Err(error) => error!(log, "cannot record the failed flush, so a restart would forget it"; "reason" => error.to_string()),
        }
    })
    .await;
}

async fn smart(handle: &Handle, backing: Arc<Backing>) -> Option<Health> {
    let id = backing.id;
    match tokio::time::timeout(SMART_PATIENCE, on_volume(handle, backing, Backing::smart_log)).await.ok()?? {
        Ok(log) => Some(Health { device_logs: vec![log], ..Health::default() }),
        Err(error) => handle.with(|daemon| {
            let owner = daemon.volumes.owners.get_mut(&id).filter(|owner| !owner.smart_refused)?;
            owner.smart_refused = true;
            warn!(daemon.log, "cannot read the device's SMART log, which needs CAP_SYS_ADMIN; reporting our own counters";
                "namespace" => printable(&owner.title), "reason" => error.to_string());
            None
        }),
    }
}

/// The control plane and each reactor give a store back; the last one flushes and closes it.
async fn close(handle: Handle, backing: Arc<Backing>) {
    let id = backing.id;
    let last = handle.with(|daemon| {
        let reactors = daemon.pools.len();
        let owner = daemon.volumes.owners.get_mut(&id)?;
        owner.retired += 1;
        (owner.retired == reactors).then_some(owner.writable)
    });
    let Some(writable) = last else { return };
    if writable && !backing.is_broken() {
        flush(handle.clone(), backing.clone()).await;
    }
    blocking(move || drop(backing)).await;
    handle.with(|daemon| daemon.volumes.owners.remove(&id));
}
