//! A command from its arrival until its answer is delivered.

use std::ops::{Index, IndexMut};

use backend::Work;
use controller::io::Io;
use memory::{Class, Span};
use nvme::{Command, Status};

use super::index::{FlowIndex, Position, QueueIndex, RequestIndex};
use crate::stats::Stage;

/// Who has a request, and with it its buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Free,
    /// Between two stages, or a fused half that waits for its partner or their barrier.
    Ready,
    /// In its flow's line, for a buffer or a limit.
    Waiting,
    /// The transport is getting its data.
    Fetching,
    /// A barrier or a dead queue's writes hold it back.
    Gated,
    /// The control plane has it.
    Forwarded,
    /// It has an operation or a job at its store.
    Storing,
    Flushing,
    /// Its flush has failed, which the state folder must know before the host does.
    Recording,
    /// It waits to hear whether its store is still in place.
    Inspecting,
    /// The transport is answering it.
    Responding,
}

impl State {
    #[inline(always)]
    fn may_follow(self, before: Self) -> bool {
        use State::*;
        match self {
            Ready => matches!(before, Waiting | Fetching | Gated | Forwarded),
            Waiting | Fetching | Gated | Forwarded | Storing => before == Ready,
            Flushing => before == Storing,
            Recording | Inspecting => matches!(before, Storing | Flushing),
            Responding => !matches!(before, Free | Fetching | Responding),
            Free => before == Responding,
        }
    }

    pub fn is_before_store(self) -> bool {
        matches!(self, Self::Ready | Self::Waiting | Self::Fetching | Self::Gated)
    }

    pub fn is_at_store(self) -> bool {
        matches!(self, Self::Storing | Self::Flushing | Self::Recording | Self::Inspecting)
    }
}

/// What a request is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Block,
    /// The halves of a fused operation. The first stands for both in lists.
    FusedFirst,
    FusedSecond,
    /// A command on its way to the control plane.
    Forward,
    /// The control plane's answer, on its way to a buffer.
    Reply,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Buffer {
    #[default]
    None,
    Wanted(Class),
    Held(Class),
    /// Held past the gate, where only its store can keep it from returning.
    Inside(Class),
}

/// What has yet to happen to its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transfer {
    #[default]
    None,
    Fetch,
    /// It came in the capsule, and waits at this place of its queue's spill area.
    Spilled(u16),
    Send,
}

bitflags::bitflags! {
    /// What must be seen to when a request leaves its store. Most have none.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Duties: u8 {
        const TIMED = 1;
        const PAIRED = 2;
        const OWNS_BARRIER = 4;
        /// A barrier waits for it.
        const AWAITED = 8;
        /// Its queue died while it was writing, so it fences its store.
        const ORPHAN = 16;
    }
}

#[derive(Clone, Copy, Default)]
pub struct Request {
    pub work: Work,
    /// Set early, it fails the request at its next step.
    pub status: Status,
    pub role: Role,
    pub transfer: Transfer,
    queue: QueueIndex,
    flow: FlowIndex,
    next: RequestIndex,
    partner: RequestIndex,
    state: State,
    buffer: Buffer,
    duties: Duties,
}

impl Request {
    #[inline(always)]
    pub fn queue(&self) -> QueueIndex {
        self.queue
    }

    #[inline(always)]
    pub fn flow(&self) -> FlowIndex {
        self.flow
    }

    #[inline(always)]
    pub fn io(&self) -> &Io {
        &self.work.io
    }

    #[inline(always)]
    pub fn data(&self) -> Span {
        self.work.data
    }

    #[inline(always)]
    pub fn state(&self) -> State {
        self.state
    }

    /// The one place where a state changes.
    #[inline(always)]
    pub fn enter(&mut self, state: State) {
        if !state.may_follow(self.state) {
            wrong_move(self.state, state);
        }
        self.state = state;
    }

    #[inline(always)]
    pub fn wanted_buffer(&self) -> Option<Class> {
        let Buffer::Wanted(class) = self.buffer else { return None };
        Some(class)
    }

    #[inline(always)]
    pub fn has_buffer(&self) -> bool {
        matches!(self.buffer, Buffer::Held(_))
    }

    #[inline(always)]
    pub fn want_buffer(&mut self, class: Option<Class>) {
        debug_assert!(matches!(self.buffer, Buffer::None | Buffer::Wanted(_)));
        self.buffer = class.map_or(Buffer::None, Buffer::Wanted);
    }

    #[inline(always)]
    pub fn take_buffer(&mut self, class: Class, offset: u32) {
        debug_assert_eq!(self.buffer, Buffer::Wanted(class));
        (self.buffer, self.work.data.offset) = (Buffer::Held(class), offset);
    }

    #[inline(always)]
    pub fn give_buffer(&mut self) -> Option<(Class, u32)> {
        debug_assert!(!matches!(self.buffer, Buffer::Inside(_)));
        let Buffer::Held(class) = self.buffer else { return None };
        self.buffer = Buffer::None;
        Some((class, self.work.data.offset))
    }

    #[inline(always)]
    pub fn take_buffer_inside(&mut self) -> Option<Class> {
        let Buffer::Held(class) = self.buffer else { return None };
        self.buffer = Buffer::Inside(class);
        Some(class)
    }

    #[inline(always)]
    pub fn take_buffer_outside(&mut self) -> Option<Class> {
        let Buffer::Inside(class) = self.buffer else { return None };
        self.buffer = Buffer::Held(class);
        Some(class)
    }

    #[inline(always)]
    pub fn has(&self, any: Duties) -> bool {
        self.duties.intersects(any)
    }

    pub fn assume(&mut self, duty: Duties) {
        assert!(!self.has(duty), "{duty:?} is owed twice");
        self.duties.insert(duty);
    }

    /// Returns whether it had it.
    pub fn discharge(&mut self, duty: Duties) -> bool {
        let had = self.has(duty);
        self.duties.remove(duty);
        had
    }

    pub fn partner(&self) -> Option<RequestIndex> {
        self.has(Duties::PAIRED).then_some(self.partner)
    }

    /// For [`List`](super::list::List).
    #[inline(always)]
    pub(super) fn next(&mut self) -> &mut RequestIndex {
        &mut self.next
    }
}

#[cold]
#[inline(never)]
fn wrong_move(from: State, to: State) -> ! {
    panic!("a request went from {from:?} to {to:?}")
}

/// The time so far of a timed request.
#[derive(Clone, Copy, Default)]
struct Timing {
    since_ns: u64,
    stage_ns: [u64; 3],
}

/// Every request of a reactor. Room is reserved when a queue opens, and touched when first used.
#[derive(Default)]
pub struct Requests {
    all: Vec<Request>,
    timings: Vec<Timing>,
    free: Vec<RequestIndex>,
    reserved: usize,
}

impl Requests {
    pub fn reserve(&mut self, count: u32) {
        self.reserved += count as usize;
        self.all.reserve(self.reserved.saturating_sub(self.all.len()));
        self.timings.reserve(self.reserved.saturating_sub(self.timings.len()));
        self.free.reserve(self.reserved.saturating_sub(self.free.len()));
    }

    pub fn unreserve(&mut self, count: u32) {
        self.reserved -= count as usize;
    }

    /// It starts as [`State::Ready`].
    #[inline(always)]
    pub fn add(
        &mut self,
        command: &Command,
        length: u32,
        queue: QueueIndex,
        flow: FlowIndex,
    ) -> RequestIndex {
        let index = self.free.pop().unwrap_or_else(|| self.grow());
        let work = Work::new(command, length);
        self[index] = Request { work, queue, flow, state: State::Ready, ..Request::default() };
        index
    }

    #[cold]
    fn grow(&mut self) -> RequestIndex {
        self.all.push(Request::default());
        self.timings.push(Timing::default());
        RequestIndex::new(self.all.len() as u32 - 1)
    }

    #[inline(always)]
    pub fn remove(&mut self, index: RequestIndex) {
        self[index].enter(State::Free);
        self.free.push(index);
    }

    pub fn in_use(&self) -> usize {
        self.all.len() - self.free.len()
    }

    /// Free ones too.
    pub fn indexes(&self) -> impl Iterator<Item = RequestIndex> + use<> {
        (0..self.all.len() as u32).map(RequestIndex::new)
    }

    pub fn pair(&mut self, first: RequestIndex, second: RequestIndex) {
        for (own, other) in [(first, second), (second, first)] {
            self[own].assume(Duties::PAIRED);
            self[own].partner = other;
        }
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
        self.timings[index.number() as usize] = Timing { since_ns: now_ns, stage_ns: [0; 3] };
    }

    /// Counts the time since the last lap towards `stage`.
    #[inline(always)]
    pub fn lap(&mut self, index: RequestIndex, stage: Stage, now_ns: u64) {
        if self[index].has(Duties::TIMED) {
            let timing = &mut self.timings[index.number() as usize];
            timing.stage_ns[stage as usize] += now_ns - timing.since_ns;
            timing.since_ns = now_ns;
        }
    }

    /// Its time in each [`Stage`], if it was being timed.
    pub fn stop_clock(&mut self, index: RequestIndex, now_ns: u64) -> Option<[u64; 3]> {
        self.lap(index, Stage::Fabric, now_ns);
        self[index].discharge(Duties::TIMED).then(|| self.timings[index.number() as usize].stage_ns)
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "from Fetching to Responding")]
    fn a_request_cannot_be_answered_while_a_device_fills_its_buffer() {
        let mut requests = Requests::default();
        let index = requests.add(&Command::default(), 0, QueueIndex::new(0), FlowIndex::NONE);
        requests[index].enter(State::Fetching);
        requests[index].enter(State::Responding);
    }
}
