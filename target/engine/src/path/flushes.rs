//! A store has one flush at a time, and the next serves all who asked meanwhile.

use super::index::RequestIndex;
use super::list::List;
use super::request::State;
use super::requests::Requests;

#[derive(Default)]
pub struct Flushes {
    covered: List,
    next: List,
}

impl Flushes {
    /// Returns whether a flush must be started.
    pub(super) fn join(&mut self, requests: &mut Requests, index: RequestIndex) -> bool {
        requests[index].enter(State::Flushing);
        let idle = self.covered.is_empty();
        // One that is under way may have begun before a write that this one must cover.
        if idle { &mut self.covered } else { &mut self.next }.push(requests, index);
        idle
    }

    /// The request in whose name the current flush runs.
    pub(super) fn leader(&self) -> Option<RequestIndex> {
        self.covered.front()
    }

    /// Returns those that the flush covered. If there is still a leader, the next must be started.
    pub(super) fn end(&mut self) -> List {
        std::mem::replace(&mut self.covered, std::mem::take(&mut self.next))
    }

    /// Returns false for the leader, which must stay.
    pub(super) fn withdraw(&mut self, requests: &mut Requests, index: RequestIndex) -> bool {
        let leads = self.leader() == Some(index);
        if !leads {
            let list = if self.next.ends_with(index) { &mut self.next } else { &mut self.covered };
            list.remove(requests, index);
        }
        !leads
    }
}
