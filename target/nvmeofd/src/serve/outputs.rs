//! Does what the engine's control asks for.

use std::sync::Arc;

use backend::{Job, Store};
use config::printable;
use controller::{EventKind, Health};
use engine::{Inspection, Output, Task};
use slog::warn;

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
                if self.catalog.is_stopping() && event.kind == EventKind::Disconnected {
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
            Output::Retired(store) => {
                self.smart_refused.remove(&store.id);
                self.catalog.retired(store)
            }
        }
    }
}

async fn run(handle: Handle, task: Task) {
    let catalog = handle.catalog();
    match task {
        Task::Job(id, store, job) => {
            let result = match job {
                Job::Discard(extent) => {
                    catalog.on_store(store, move |own| own.discard(extent)).await
                }
                Job::Copy { from, to } => {
                    catalog.on_store(store, move |own| own.copy(from, to)).await
                }
                Job::RecordFlushFailure => {
                    catalog.record_flush_failure(&store).await;
                    Ok(())
                }
            };
            handle.with(|daemon| daemon.control.job_done(id, result));
        }
        Task::Store { ticket, subsystem, nsid, record } => {
            let config = handle.read(|daemon| daemon.config.clone());
            let found = config.namespaces().find(|(s, ns)| s.nqn == subsystem && ns.id == nsid);
            let Some((_, namespace)) = found else { return };
            let stored = catalog.store_reservations(namespace.uuid, record).await;
            handle.with(|daemon| daemon.control.target.stored(ticket, stored));
        }
        Task::Flush(ticket, stores) => {
            let success = catalog.flush_all(stores).await;
            handle.with(|daemon| daemon.control.target.flushed(ticket, success));
        }
        Task::Health(ticket, mut health, devices) => {
            for (store, ours) in devices {
                health.add(smart(&handle, store).await.unwrap_or(ours));
            }
            handle.with(|daemon| daemon.control.target.health(ticket, &health));
        }
    }
}

pub async fn inspect(handle: Handle, inspection: Inspection) {
    handle.catalog().inspect(inspection.volume, inspection.errno).await;
    handle.with(|daemon| daemon.control.job_done(inspection.job, Ok(())));
}

async fn smart(handle: &Handle, store: Arc<Store>) -> Option<Health> {
    let (id, catalog) = (store.id, handle.catalog());
    match tokio::time::timeout(SMART_PATIENCE, catalog.on_store(store, Store::smart_log)).await.ok()?? {
        Ok(log) => Some(Health { device_logs: vec![log], ..Health::default() }),
        Err(error) => handle.with(|daemon| {
            let title = catalog.title(id).filter(|_| daemon.smart_refused.insert(id))?;
            warn!(daemon.log, "cannot read the device's SMART log, which needs CAP_SYS_ADMIN; reporting our own counters";
                "namespace" => printable(&title), "reason" => error.to_string());
            None
        }),
    }
}
