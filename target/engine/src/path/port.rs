//! What a store's channel gets of its reactor.

use backend::{Job, Op, Port};
use controller::Geometry;
use memory::Buffers;

use super::index::{Position, RequestIndex, StoreIndex};
use super::outbox::Outbox;
use super::store::ServedStore;
use crate::message::Report;
use crate::platform::Platform;
use crate::ring::Ring;

pub struct StorePort<'a, P: Platform> {
    pub ring: &'a mut P::Ring,
    pub outbox: &'a mut Outbox<P>,
    pub buffers: &'a mut Buffers,
    pub served: &'a ServedStore,
    pub store: StoreIndex,
    pub request: RequestIndex,
}

impl<P: Platform> Port for StorePort<'_, P> {
    #[inline(always)]
    fn submit(&mut self, op: Op) {
        self.ring.push(self.request.number(), self.store.number(), op);
    }

    fn run(&mut self, job: Job) {
        let id = self.outbox.job_id(self.request);
        self.outbox.report(Report::Job(id, self.served.shared().clone(), job));
    }

    #[inline(always)]
    fn geometry(&self) -> Geometry {
        self.served.geometry
    }

    #[inline(always)]
    fn buffers(&mut self) -> &mut Buffers {
        self.buffers
    }
}
