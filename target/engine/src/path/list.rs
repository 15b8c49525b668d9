//! Lists of requests that need no allocation.

use super::index::RequestIndex;
use super::request::Requests;

/// Requests in order, linked through themselves. A request is in at most one list.
pub struct List {
    head: RequestIndex,
    tail: RequestIndex,
}

impl Default for List {
    fn default() -> Self {
        Self { head: RequestIndex::NONE, tail: RequestIndex::NONE }
    }
}

impl List {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == RequestIndex::NONE
    }

    #[inline(always)]
    pub fn front(&self) -> Option<RequestIndex> {
        (!self.is_empty()).then_some(self.head)
    }

    #[inline(always)]
    pub fn push(&mut self, requests: &mut Requests, index: RequestIndex) {
        *requests[index].next() = RequestIndex::NONE;
        match self.is_empty() {
            true => self.head = index,
            false => *requests[self.tail].next() = index,
        }
        self.tail = index;
    }

    #[inline(always)]
    pub fn pop(&mut self, requests: &mut Requests) -> Option<RequestIndex> {
        let index = self.front()?;
        self.head = *requests[index].next();
        Some(index)
    }

    /// Moves the requests that have already failed to `failed`.
    pub fn extract_failed(&mut self, requests: &mut Requests, failed: &mut List) {
        let mut all = std::mem::take(self);
        while let Some(index) = all.pop(requests) {
            let keep = requests[index].status.is_success();
            if keep { &mut *self } else { &mut *failed }.push(requests, index);
        }
    }
}
