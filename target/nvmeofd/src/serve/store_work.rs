//! The engine's work that may block. The catalog runs it, and the engine hears of its end.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use backend::{Job, Store};
use config::printable;
use controller::{Health, StoreId};
use engine::{Inspection, Task};
use nvme::{Nqn, Nsid};
use slog::{Logger, warn};
use uuid::Uuid;

use super::reactors::Reactors;
use super::settings::Settings;
use super::world::{Catalog, Volumes};

/// A stalled device's SMART log is not worth a host's admin timeout.
const SMART_PATIENCE: Duration = Duration::from_secs(5);

pub struct StoreWork {
    settings: Rc<Settings>,
    catalog: Rc<Catalog>,
    volumes: Rc<Volumes>,
    reactors: Rc<Reactors>,
    log: Logger,
    /// The stores whose devices have refused their SMART logs, so that each is logged once.
    smart_refused: RefCell<HashSet<StoreId>>,
}

impl StoreWork {
    pub fn new(
        settings: &Rc<Settings>,
        catalog: &Rc<Catalog>,
        volumes: &Rc<Volumes>,
        reactors: &Rc<Reactors>,
        log: &Logger,
    ) -> Self {
        Self {
            settings: settings.clone(),
            catalog: catalog.clone(),
            volumes: volumes.clone(),
            reactors: reactors.clone(),
            log: log.clone(),
            smart_refused: RefCell::default(),
        }
    }

    pub async fn run(self: Rc<Self>, task: Task) {
        match task {
            Task::Job(id, store, job) => {
                let cancelled = self.reactors.ask(|control| control.cancellation(id));
                let result = self.job(store, job, cancelled).await;
                self.reactors.ask(|control| control.job_done(id, result));
            }
            Task::Store { ticket, subsystem, nsid, record } => {
                let Some(uuid) = self.uuid(&subsystem, nsid) else { return };
                let stored = self.catalog.store_reservations(uuid, record).await;
                self.reactors.ask(|control| control.target.stored(ticket, stored));
            }
            Task::Flush(ticket, stores) => {
                let success = self.catalog.flush_all(stores).await;
                self.reactors.ask(|control| control.target.flushed(ticket, success));
            }
            Task::Health(ticket, mut health, devices) => {
                for (store, ours) in devices {
                    health.add(self.smart(store).await.unwrap_or(ours));
                }
                self.reactors.ask(|control| control.target.health(ticket, &health));
            }
        }
    }

    pub async fn inspect(self: Rc<Self>, inspection: Inspection) {
        self.catalog.inspect(inspection.volume, inspection.errno).await;
        self.reactors.ask(|control| control.job_done(inspection.job, Ok(())));
    }

    pub fn retired(&self, store: Arc<Store>) {
        self.smart_refused.borrow_mut().remove(&store.id);
        self.catalog.retired(store);
    }

    async fn job(
        &self,
        store: Arc<Store>,
        job: Job,
        cancelled: Arc<AtomicBool>,
    ) -> Result<(), i32> {
        // Asked on the worker, since a job may wait long for one.
        let begin = move || if cancelled.load(Relaxed) { Err(libc::ECANCELED) } else { Ok(()) };
        let catalog = &self.catalog;
        match job {
            Job::Discard(extent) => {
                catalog.on_store(store, move |own| begin().and_then(|()| own.discard(extent))).await
            }
            Job::Copy { from, to } => {
                catalog.on_store(store, move |own| begin().and_then(|()| own.copy(from, to))).await
            }
            Job::RecordFlushFailure => {
                catalog.record_flush_failure(&store).await;
                Ok(())
            }
        }
    }

    fn uuid(&self, nqn: &Nqn, nsid: Nsid) -> Option<Uuid> {
        if let Some(volume) = self.volumes.at(nqn, nsid) {
            return Some(volume.uuid);
        }
        let config = self.settings.config();
        let subsystem = config.subsystems.iter().find(|subsystem| subsystem.nqn == *nqn)?;
        Some(subsystem.namespaces.iter().find(|namespace| namespace.id == nsid)?.uuid)
    }

    async fn smart(&self, store: Arc<Store>) -> Option<Health> {
        let id = store.id;
        let asked = self.catalog.on_store(store, Store::smart_log);
        let error = match tokio::time::timeout(SMART_PATIENCE, asked).await.ok()?? {
            Ok(log) => return Some(Health { device_logs: vec![log], ..Health::default() }),
            Err(error) => error,
        };
        let title =
            self.catalog.title(id).filter(|_| self.smart_refused.borrow_mut().insert(id))?;
        warn!(self.log,
            "cannot read the device's SMART log, which needs CAP_SYS_ADMIN; reporting our own counters";
            "namespace" => printable(&title), "reason" => error.to_string());
        None
    }
}
