//! Every request of a reactor.

use std::collections::TryReserveError;
use std::ops::{Index, IndexMut};

use super::index::{Position, RequestIndex};
use super::request::{Duties, Request, State};
use crate::shortage::MEMORY_SHORTAGE;
use crate::stats::Stage;

/// What is seldom needed of a request.
#[derive(Clone, Copy, Default)]
struct Aside {
    /// The next of its queue's.
    sibling: RequestIndex,
    /// The time so far, if it is being timed.
    since_ns: u64,
    stage_ns: [u64; 3],
}

/// The requests that one queue has ever needed at once. It keeps them, so that its own can be found
/// without looking at those of others.
pub struct Stock {
    first: RequestIndex,
    last: RequestIndex,
    free: RequestIndex,
}

impl Default for Stock {
    fn default() -> Self {
        Self { first: RequestIndex::NONE, last: RequestIndex::NONE, free: RequestIndex::NONE }
    }
}

impl Stock {
    #[inline(always)]
    pub fn put_back(&mut self, index: RequestIndex, request: &mut Request) {
        request.enter(State::Free);
        request.neighbours().next = std::mem::replace(&mut self.free, index);
    }
}

/// Room is reserved when a queue opens, and touched when first used.
#[derive(Default)]
pub struct Requests {
    all: Vec<Request>,
    asides: Vec<Aside>,
    /// The first of those that are of no queue. The rest are its siblings.
    unowned: Option<RequestIndex>,
    reserved: usize,
    in_use: usize,
}

impl Requests {
    pub fn reserve(&mut self, count: u32) -> Result<(), TryReserveError> {
        let more = (self.reserved + count as usize).saturating_sub(self.all.len());
        let room = self.all.try_reserve(more).and_then(|()| self.asides.try_reserve(more));
        room.inspect_err(|_| MEMORY_SHORTAGE.note())?;
        self.reserved += count as usize;
        Ok(())
    }

    /// A queue has gone, with all of its requests.
    pub fn unreserve(&mut self, count: u32, stock: &Stock) {
        self.reserved -= count as usize;
        if let Some(first) = some(stock.first) {
            self.aside(stock.last).sibling =
                self.unowned.replace(first).unwrap_or(RequestIndex::NONE);
        }
    }

    /// The caller has it [`begin`](Request::begin).
    #[inline(always)]
    pub fn add(&mut self, stock: &mut Stock) -> (RequestIndex, &mut Request) {
        let index = if stock.free == RequestIndex::NONE { self.grow(stock) } else { stock.free };
        self.in_use += 1;
        let request = &mut self[index];
        stock.free = request.neighbours().next;
        (index, request)
    }

    #[cold]
    fn grow(&mut self, stock: &mut Stock) -> RequestIndex {
        let index = self.unowned.unwrap_or_else(|| {
            self.all.push(Request::default());
            self.asides.push(Aside::default());
            RequestIndex::new(self.all.len() as u32 - 1)
        });
        self.unowned = self.unowned.and_then(|first| some(self.aside(first).sibling));
        stock.last = some(stock.last).unwrap_or(index);
        self.aside(index).sibling = std::mem::replace(&mut stock.first, index);
        self[index].neighbours().next = RequestIndex::NONE;
        index
    }

    /// One has been [put back](Stock::put_back).
    #[inline(always)]
    pub fn count_out(&mut self) {
        self.in_use -= 1;
    }

    pub fn in_use(&self) -> usize {
        self.in_use
    }

    /// Those that are in use.
    pub fn of(&self, stock: &Stock) -> impl Iterator<Item = RequestIndex> {
        self.owned(stock).filter(|&index| self[index].state() != State::Free)
    }

    fn owned(&self, stock: &Stock) -> impl Iterator<Item = RequestIndex> + use<'_> {
        std::iter::successors(some(stock.first), |own| {
            some(self.asides[own.number() as usize].sibling)
        })
    }

    fn aside(&mut self, index: RequestIndex) -> &mut Aside {
        &mut self.asides[index.number() as usize]
    }

    pub fn pair(&mut self, first: RequestIndex, second: RequestIndex) {
        self[first].pair_with(second);
        self[second].pair_with(first);
    }

    /// Returns its partner, if it had one.
    pub fn unpair(&mut self, index: RequestIndex) -> Option<RequestIndex> {
        let partner = self[index].partner()?;
        for half in [index, partner] {
            self[half].discharge(Duties::PAIRED);
        }
        Some(partner)
    }

    pub fn start_clock(&mut self, index: RequestIndex, now_ns: u64) {
        self[index].assume(Duties::TIMED);
        let aside = self.aside(index);
        (aside.since_ns, aside.stage_ns) = (now_ns, [0; 3]);
    }

    /// Counts the time since the last lap towards `stage`.
    #[inline(always)]
    pub fn lap(&mut self, index: RequestIndex, stage: Stage, now_ns: u64) -> &mut Request {
        let request = &mut self.all[index.number() as usize];
        if request.has(Duties::TIMED) {
            let timing = &mut self.asides[index.number() as usize];
            timing.stage_ns[stage as usize] += now_ns - timing.since_ns;
            timing.since_ns = now_ns;
        }
        request
    }

    /// Its time in each [`Stage`], if it was being timed.
    pub fn stop_clock(&mut self, index: RequestIndex, now_ns: u64) -> Option<[u64; 3]> {
        self.lap(index, Stage::Fabric, now_ns);
        self[index].discharge(Duties::TIMED).then(|| self.aside(index).stage_ns)
    }
}

fn some(index: RequestIndex) -> Option<RequestIndex> {
    Some(index).filter(|&own| own != RequestIndex::NONE)
}

impl Index<RequestIndex> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, index: RequestIndex) -> &Request {
        &self.all[index.number() as usize]
    }
}

impl IndexMut<RequestIndex> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, index: RequestIndex) -> &mut Request {
        &mut self.all[index.number() as usize]
    }
}
