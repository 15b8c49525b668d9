//! The catalog's way to time, threads and the engine, and the kernel's events on their way to it.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use controller::StoreId;
use engine::monotonic;
use tokio::io::Interest;
use tokio::task::spawn_local;

use super::publisher;
use super::reactors::Reactors;
use crate::machine::Watches;
use crate::tasks::{Running, blocking, register};

pub type Catalog = catalog::Catalog<Process>;
pub type Publisher = publisher::Publisher<Process>;

/// The catalog examines the stores before there are reactors, so it is joined to them later.
#[derive(Clone, Default)]
pub struct Process(Rc<OnceCell<(Weak<Publisher>, Rc<Reactors>)>>);

impl Process {
    pub fn join(&self, publisher: &Rc<Publisher>, reactors: &Rc<Reactors>) {
        // Weakly, since the publisher holds the catalog.
        self.0.get_or_init(|| (Rc::downgrade(publisher), reactors.clone()));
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
        spawn_local(task);
    }

    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> {
        blocking(work)
    }

    fn publish(&self) -> impl Future<Output = bool> + 'static {
        let publisher = self.0.get().and_then(|(publisher, _)| publisher.upgrade());
        let settled = publisher.map(|publisher| publisher.publish());
        async {
            let Some(settled) = settled else { return false };
            settled.await
        }
    }

    fn set_allocated(&self, store: StoreId, bytes: u64) {
        if let Some((_, reactors)) = self.0.get() {
            reactors.set_allocated(store, bytes);
        }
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

pub fn watch_mounts(catalog: Rc<Catalog>, watches: Option<Arc<Watches>>) -> io::Result<Running> {
    let mounts = register(File::open("/proc/self/mountinfo")?, Interest::PRIORITY)?;
    Ok(Running::new(async move {
        while let Ok(mut guard) = mounts.ready(Interest::PRIORITY).await {
            guard.clear_ready();
            watches.iter().for_each(|watches| watches.rearm_all());
            catalog.suspect_all();
        }
    }))
}
