//! The catalog's way to time, threads and the engine, and the kernel's events on their way to it.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use backend::{Changes, Store};
use catalog::volumes::Settled;
use config::Subsystem;
use controller::StoreId;
use engine::monotonic;
use nvme::{Nqn, Nsid};
use slog::Logger;
use tokio::io::Interest;
use tokio::task::LocalSet;
use uuid::Uuid;

use super::publisher;
use super::reactors::Reactors;
use crate::machine::{Local, MOUNT_TABLE, Watches};
use crate::shortage::Shortages;
use crate::tasks::{Running, register};
use crate::workers::Workers;

pub type Catalog = catalog::Catalog<Process>;
pub type Group = catalog::Group<Process>;
pub type Volumes = catalog::volumes::Volumes<Process>;
pub type Publisher = publisher::Publisher<Process>;

#[derive(Clone)]
pub struct Process {
    /// The catalog's may be thousands, so they have a queue of their own, and Keep Alive is not
    /// behind them.
    tasks: Rc<LocalSet>,
    pub workers: Workers,
    /// The catalog examines the stores before there are reactors, so it is joined to them later.
    joined: Rc<OnceCell<(Weak<Publisher>, Rc<Reactors>)>>,
}

impl Process {
    pub fn new(log: &Logger) -> Self {
        let workers = Workers::new(Shortages::new(log.clone()).into());
        Self { tasks: Rc::default(), workers, joined: Rc::default() }
    }

    /// The catalog's tasks run for as long as `life` does.
    pub async fn with_tasks<T>(&self, life: impl Future<Output = T>) -> T {
        self.tasks.run_until(life).await
    }

    pub fn join(&self, publisher: &Rc<Publisher>, reactors: &Rc<Reactors>) {
        // Weakly, since the publisher holds the catalog.
        self.joined.get_or_init(|| (Rc::downgrade(publisher), reactors.clone()));
    }

    fn reactors(&self) -> &Reactors {
        &self.joined.get().expect("there are no volumes before the start").1
    }
}

impl catalog::World for Process {
    fn now(&self) -> Duration {
        monotonic()
    }

    fn sleep(&self, time: Duration) -> impl Future<Output = ()> {
        tokio::time::sleep(time)
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.tasks.spawn_local(task);
    }

    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> {
        self.workers.blocking(work)
    }

    fn publish(&self) -> impl Future<Output = bool> + 'static {
        let publisher = self.joined.get().and_then(|(publisher, _)| publisher.upgrade());
        let settled = publisher.map(|publisher| publisher.publish());
        async {
            let Some(settled) = settled else { return false };
            settled.await
        }
    }

    fn set_allocated(&self, store: StoreId, bytes: u64) {
        if let Some((_, reactors)) = self.joined.get() {
            reactors.set_allocated(store, bytes);
        }
    }
}

impl catalog::volumes::Front for Process {
    fn new_uuid(&self) -> Uuid {
        Uuid::new_v4()
    }

    fn date(&self) -> u64 {
        UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
    }

    fn amend(&self, nqn: &Nqn, subsystem: Option<Subsystem>) -> Settled {
        match self.joined.get().and_then(|(publisher, _)| publisher.upgrade()) {
            Some(publisher) => Box::pin(publisher.amend(nqn, subsystem)),
            None => Box::pin(async { false }),
        }
    }

    fn hosts_using(&self, nqn: &Nqn, nsid: Nsid) -> Vec<Nqn> {
        self.reactors().hosts_using(nqn, nsid)
    }

    fn track(&self, store: StoreId, changes: Option<Arc<Changes>>) {
        self.reactors().ask(|control| control.track(store, changes));
    }

    fn hold(&self, stores: &[StoreId]) -> (u64, Settled) {
        let (number, reached) = self.reactors().hold(stores);
        (number, Box::pin(reached))
    }

    fn release(&self, hold: u64) {
        self.reactors().ask(|control| control.release(hold));
    }

    fn replace_store(&self, old: StoreId, new: &Arc<Store>) {
        self.reactors().ask(|control| control.replace_store(old, new));
    }

    fn give_up(&self, store: StoreId) {
        self.reactors().ask(|control| control.give_up(store));
    }

    fn has_registrants(&self, nqn: &Nqn, nsid: Nsid) -> bool {
        self.reactors().ask(|control| control.target.has_registrants(nqn, nsid))
    }
}

pub fn watch_stores(catalog: Rc<Catalog>, watches: Arc<Watches>) -> io::Result<Running> {
    Running::watch(watches.clone(), move || {
        let suspects = watches.take();
        suspects.some.into_iter().for_each(|(id, urgent)| catalog.suspect(id, urgent));
        if suspects.all {
            catalog.suspect_all();
        }
    })
}

pub fn watch_mounts(catalog: Rc<Catalog>, machine: Arc<Local>) -> io::Result<Running> {
    let mounts = register(File::open(MOUNT_TABLE)?, Interest::PRIORITY)?;
    Ok(Running::new(async move {
        while let Ok(mut guard) = mounts.ready(Interest::PRIORITY).await {
            guard.clear_ready();
            machine.mounts_changed();
            catalog.suspect_all();
        }
    }))
}
