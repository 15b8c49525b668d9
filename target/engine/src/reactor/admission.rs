//! Who gets a buffer, and when.
//!
//! A nexus may hold no more of a class than is still free, and a host or a disk three times that.
//! So a lone flow can use half of the pool, and nothing that stalls can take all of it.

use controller::limits::IN_CAPSULE_BYTES;
use verbs::Span;

use super::intake::Data;
use super::request::{NONE, Role, State};
use super::state::Core;
use crate::pool::Class;
use crate::{Platform, Stage};

impl<P: Platform> Core<P> {
    #[inline(never)]
    pub(super) fn admit_or_wait(&mut self, r: u32, data: Data) {
        self.admit_or_wait_inline(r, data);
    }

    #[inline(always)]
    pub(super) fn admit_or_wait_inline(&mut self, r: u32, data: Data) {
        let request = &self.requests[r];
        let (class, n) = (request.class, request.nexus);
        let nexus = &self.nexuses[n];
        let limited =
            self.hosts[nexus.host].limiter.is_some() || self.disks[nexus.disk].limiter.is_some();
        let go = match class {
            // Keep Alive needs no buffer, and must not wait behind commands that do.
            None if request.role == Role::Forward => true,
            _ if nexus.listed || limited => false,
            None => true,
            Some(class) => !self.starved[class as usize] && self.within_share(n, class, 1),
        };
        if !go {
            self.spill(r, data);
            return self.wait(r);
        }
        if let Some(class) = class {
            self.lend(r, class);
            self.place(r, class, data);
        }
        self.admitted_inline(r);
    }

    /// Gives a request that has a buffer the data that came in its capsule.
    #[inline(always)]
    fn place(&mut self, r: u32, class: Class, data: Data) {
        let request = &mut self.requests[r];
        match data {
            Data::Apart => return,
            Data::Buffer(buffer) if class == Class::Small => {
                std::mem::swap(buffer, &mut request.data.offset)
            }
            Data::Buffer(&mut offset) => {
                let from = self.pool.bytes(Span { offset, ..request.data });
                self.pool.memory().write(request.data.offset, from);
            }
            Data::Bytes(bytes) => self.pool.bytes_mut(request.data).copy_from_slice(bytes),
        }
        request.needs_data = false;
    }

    /// Copies in-capsule data aside, so that its receive can be posted again.
    pub(super) fn spill(&mut self, r: u32, data: Data) {
        let request = &mut self.requests[r];
        let bytes = match data {
            Data::Apart => return,
            Data::Buffer(&mut offset) => self.pool.bytes(Span { offset, ..request.data }),
            Data::Bytes(bytes) => bytes,
        };
        let queue = &mut self.queues[request.queue];
        let (area, place) =
            queue.spill.as_ref().zip(queue.spill_free.pop()).expect("a place for each entry");
        area.write(u32::from(place) * IN_CAPSULE_BYTES, bytes);
        (request.spilled, request.needs_data) = (Some(place), false);
    }

    #[inline(always)]
    pub(super) fn within_share(&self, n: u32, class: Class, count: u32) -> bool {
        let (nexus, c) = (&self.nexuses[n], class as usize);
        let free = (self.pool.free(class) + 1).saturating_sub(count);
        let disk = &self.disks[nexus.disk];
        // Hosts that are slow with a disk's buffers must not keep a newcomer from it.
        let newcomer = || nexus.held[c] == 0 && disk.inside[c] < free && disk.gated.is_empty();
        nexus.held[c] < free
            && self.hosts[nexus.host].held[c] < 3 * free
            && (disk.held[c] < 3 * free || newcomer())
    }

    #[inline(always)]
    pub(super) fn lend(&mut self, r: u32, class: Class) {
        let request = &mut self.requests[r];
        request.data.offset = self.pool.take(class).expect("within the share");
        request.has_buffer = true;
        let nexus = &mut self.nexuses[request.nexus];
        nexus.held[class as usize] += 1;
        self.hosts[nexus.host].held[class as usize] += 1;
        self.disks[nexus.disk].held[class as usize] += 1;
    }

    #[inline(always)]
    pub(super) fn take_back(&mut self, r: u32) {
        let request = &mut self.requests[r];
        let (true, Some(class)) = (request.has_buffer, request.class) else { return };
        request.has_buffer = false;
        self.pool.give(class, request.data.offset);
        let nexus = &mut self.nexuses[request.nexus];
        nexus.held[class as usize] -= 1;
        self.hosts[nexus.host].held[class as usize] -= 1;
        self.disks[nexus.disk].held[class as usize] -= 1;
        self.retry_at_ns = 0;
    }

    #[inline(always)]
    pub(super) fn take_back_unless_sending(&mut self, r: u32) {
        if !self.requests[r].sends_data {
            self.take_back(r);
        }
    }

    pub(super) fn wait(&mut self, r: u32) {
        let n = self.requests[r].nexus;
        let nexus = &mut self.nexuses[n];
        nexus.waiting.push(&mut self.requests, r);
        if !std::mem::replace(&mut nexus.listed, true) {
            self.waiting.push_back(n);
            self.retry_at_ns = 0;
        }
    }

    /// Lets each waiting nexus start one request in turn, until none can.
    #[inline]
    pub(super) fn admit_waiting(&mut self) {
        if self.retry_at_ns > self.now_ns {
            return;
        }
        (self.retry_at_ns, self.starved) = (u64::MAX, Default::default());
        let mut refused = 0;
        while refused < self.waiting.len() {
            let Some(n) = self.waiting.pop_front() else { break };
            let Some(r) = self.nexuses[n].waiting.front().filter(|&r| self.may_start(n, r)) else {
                self.waiting.push_back(n);
                refused += 1;
                continue;
            };
            let nexus = &mut self.nexuses[n];
            nexus.waiting.pop(&self.requests);
            (nexus.start_at_ns, nexus.listed) = (None, !nexus.waiting.is_empty());
            self.waiting.extend(nexus.listed.then_some(n));
            refused = 0;
            self.admit(r);
        }
    }

    fn may_start(&mut self, n: u32, r: u32) -> bool {
        let (nexus, request) = (&mut self.nexuses[n], &self.requests[r]);
        let limiters = [&self.hosts[nexus.host].limiter, &self.disks[nexus.disk].limiter];
        let reserve =
            || limiters.into_iter().flatten().map(|l| l.reserve(request.data.length, self.now_ns));
        let start_at = *nexus.start_at_ns.get_or_insert_with(|| reserve().max().unwrap_or(0));
        if start_at > self.now_ns {
            self.retry_at_ns = self.retry_at_ns.min(start_at);
            return false;
        }
        let Some(class) = request.class else { return true };
        // Both halves at once: one that held a buffer while it waited for another could deadlock.
        let count = if request.partner == NONE { 1 } else { 2 };
        self.starved[class as usize] |= self.pool.free(class) < count;
        self.within_share(n, class, count)
    }

    fn admit(&mut self, r: u32) {
        let (class, partner) = (self.requests[r].class, self.requests[r].partner);
        for half in [r, partner].into_iter().filter(|&half| half != NONE) {
            self.requests.lap(half, Stage::Waiting, self.now_ns);
            self.requests[half].class = class;
            let Some(class) = class else { continue };
            self.lend(half, class);
            let request = &mut self.requests[half];
            let queue = &mut self.queues[request.queue];
            if let Some((place, area)) = request.spilled.take().zip(queue.spill.as_ref()) {
                area.read(u32::from(place) * IN_CAPSULE_BYTES, self.pool.bytes_mut(request.data));
                queue.spill_free.push(place);
            }
        }
        self.admitted(r);
        if partner != NONE && self.requests[partner].needs_data {
            self.admitted(partner);
        }
    }

    #[inline(never)]
    fn admitted(&mut self, r: u32) {
        self.admitted_inline(r);
    }

    #[inline(always)]
    fn admitted_inline(&mut self, r: u32) {
        let request = &mut self.requests[r];
        if !request.needs_data {
            return self.start(r);
        }
        request.state = State::Fetching;
        let q = request.queue;
        self.queues[q].fetches.push(&mut self.requests, r);
        self.mark_dirty(q);
    }

    /// The transport is done getting a request's data. If it failed, the request has its status.
    #[inline]
    pub fn fetched(&mut self, r: u32) {
        self.requests.lap(r, Stage::Fabric, self.now_ns);
        let request = &mut self.requests[r];
        (request.state, request.needs_data, request.progress) = (State::Waiting, false, 0);
        self.start(r);
    }
}
