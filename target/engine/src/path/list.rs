//! Lists of requests that need no allocation.

use super::index::RequestIndex;
use super::request::{Neighbours, Request};
use super::requests::Requests;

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
        *requests[index].neighbours() =
            Neighbours { next: RequestIndex::NONE, previous: self.tail };
        match self.is_empty() {
            true => self.head = index,
            false => requests[self.tail].neighbours().next = index,
        }
        self.tail = index;
    }

    #[inline(always)]
    pub fn pop(&mut self, requests: &mut Requests) -> Option<RequestIndex> {
        Some(self.pop_request(requests)?.0)
    }

    /// The new head's `previous` is left as it is, and never read.
    #[inline(always)]
    pub fn pop_request<'a>(
        &mut self,
        all: &'a mut Requests,
    ) -> Option<(RequestIndex, &'a Request)> {
        let index = self.front()?;
        let request = &mut all[index];
        self.head = request.neighbours().next;
        Some((index, request))
    }

    pub fn ends_with(&self, index: RequestIndex) -> bool {
        !self.is_empty() && (self.head == index || self.tail == index)
    }

    /// It must be in this list, or be at neither end of another.
    pub fn remove(&mut self, requests: &mut Requests, index: RequestIndex) {
        let Neighbours { next, previous } = *requests[index].neighbours();
        if self.head == index {
            self.head = next;
            return;
        }
        requests[previous].neighbours().next = next;
        match next {
            RequestIndex::NONE => self.tail = previous,
            next => requests[next].neighbours().previous = previous,
        }
    }
}
