//! The catalog's way to time, threads and the engine, and the kernel's events on their way to it.

use std::cell::OnceCell;
use std::fs::File;
use std::rc::Weak;
use std::sync::Arc;

use controller::StoreId;

use super::*;
use crate::machine::Watches;

pub type Catalog = catalog::Catalog<Process>;

/// The daemon comes after the catalog, and owns it.
pub struct Process(pub Rc<OnceCell<Weak<Shared>>>);

impl Process {
    fn handle(&self) -> Option<Handle> {
        self.0.get()?.upgrade().map(Handle)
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
        let settled = self.handle().map(|handle| handle.with(Daemon::publish));
        async {
            let Some(settled) = settled else { return false };
            settled.await.unwrap_or(false)
        }
    }

    fn set_allocated(&self, store: StoreId, bytes: u64) {
        if let Some(Handle(shared)) = self.handle() {
            shared.daemon.borrow_mut().control.target.set_allocated(store, bytes);
        }
    }
}

pub fn watch_stores(catalog: Rc<Catalog>, watches: Arc<Watches>) -> std::io::Result<Running> {
    Running::watch(watches.clone(), move || {
        let suspects = watches.take();
        suspects.some.into_iter().for_each(|(id, urgent)| catalog.suspect(id, urgent));
        if suspects.all {
            catalog.suspect_all();
        }
    })
}

#[allow(
    deprecated,
    reason = "its successor is unsafe only to ask that the file own its descriptor"
)]
pub fn watch_mounts(
    catalog: Rc<Catalog>,
    watches: Option<Arc<Watches>>,
) -> std::io::Result<Running> {
    let mounts = AsyncFd::with_interest(File::open("/proc/self/mountinfo")?, Interest::PRIORITY)?;
    Ok(Running::new(async move {
        while let Ok(mut guard) = mounts.ready(Interest::PRIORITY).await {
            guard.clear_ready();
            watches.iter().for_each(|watches| watches.rearm_all());
            catalog.suspect_all();
        }
    }))
}
