//! The catalog's way back to the process that owns it.

use std::rc::{Rc, Weak};
use std::time::Duration;

use catalog::volumes::Settled;
use controller::StoreId;

use super::engine::Engine;

pub struct Link<P> {
    pub engine: Rc<Engine>,
    pub process: Weak<P>,
}

pub trait Publishes: 'static {
    /// As [`catalog::World::publish`].
    fn publish(&self) -> Settled;
}

impl<P> Link<P> {
    pub fn process(&self) -> Rc<P> {
        self.process.upgrade().expect("its tasks end with it")
    }
}

impl<P: Publishes> catalog::World for Link<P> {
    fn now(&self) -> Duration {
        self.engine.computer.now()
    }

    fn sleep(&self, time: Duration) -> impl Future<Output = ()> {
        self.engine.executor.sleep(time)
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.engine.executor.spawn(task);
    }

    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> {
        self.engine.executor.blocking(work)
    }

    fn publish(&self) -> impl Future<Output = bool> + 'static {
        self.process().publish()
    }

    fn set_allocated(&self, _: StoreId, _: u64) {}
}
