//! A store's barrier, and the requests that are held back from the store.

use controller::io::Extent;

use super::index::RequestIndex;
use super::list::List;
use super::request::{Duties, Request, State};
use super::requests::Requests;

#[derive(Default)]
pub struct Gate {
    barrier: Option<Barrier>,
    held: List,
}

struct Barrier {
    number: u64,
    extent: Extent,
    /// Requests still at the store.
    awaited: u32,
}

impl Gate {
    pub fn has_barrier(&self) -> bool {
        self.barrier.is_some()
    }

    pub fn bars(&self, request: &Request) -> bool {
        let covers = |barrier: &Barrier| barrier.extent.overlaps(&request.io().extent);
        self.barrier.as_ref().is_some_and(covers) && !request.has(Duties::OWNS_BARRIER)
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn hold(&mut self, requests: &mut Requests, index: RequestIndex) {
        requests[index].enter(State::Gated);
        self.held.push(requests, index);
    }

    /// For each to try again.
    pub fn take_held(&mut self) -> List {
        std::mem::take(&mut self.held)
    }

    pub(super) fn withdraw(&mut self, requests: &mut Requests, index: RequestIndex) {
        self.held.remove(requests, index);
    }

    /// `own` are its store's requests. Returns whether the barrier is reached already.
    pub(super) fn raise(
        &mut self,
        (number, extent): (u64, Extent),
        requests: &mut Requests,
        own: &[RequestIndex],
    ) -> bool {
        let mut awaited = 0;
        for &index in own {
            let request = &mut requests[index];
            if request.state().is_at_store() && request.io().extent.overlaps(&extent) {
                request.assume(Duties::AWAITED);
                awaited += 1;
            }
        }
        self.barrier = Some(Barrier { number, extent, awaited });
        awaited == 0
    }

    pub fn awaits_any(&self) -> bool {
        self.barrier.as_ref().is_some_and(|barrier| barrier.awaited > 0)
    }

    /// `own` must have those that the barrier awaits.
    pub(super) fn lift(&mut self, requests: &mut Requests, own: &[RequestIndex]) {
        self.barrier = None;
        own.iter().for_each(|&index| _ = requests[index].discharge(Duties::AWAITED));
    }

    /// A request leaves the store. Returns the barrier's number if that is now reached.
    pub(super) fn leave(&mut self, request: &mut Request) -> Option<u64> {
        let barrier = self.barrier.as_mut().filter(|_| request.discharge(Duties::AWAITED))?;
        barrier.awaited -= 1;
        (barrier.awaited == 0).then_some(barrier.number)
    }
}
