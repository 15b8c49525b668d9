//! A command from its arrival until its answer is delivered.

use backend::Work;
use controller::io::{Io, Kind};
use memory::{Class, Portion, Span};
use nvme::{Command, Status};

use super::index::{FlowIndex, QueueIndex, RequestIndex};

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
    /// Its device is being reset, so its next operation waits.
    Held,
    /// The same, with only a flush left to do.
    FlushHeld,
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
            Waiting | Fetching | Gated | Forwarded => before == Ready,
            Storing => matches!(before, Ready | Held | FlushHeld),
            Flushing | Held => before == Storing,
            FlushHeld => before == Flushing,
            Recording | Inspecting => matches!(before, Storing | Flushing),
            Responding => !matches!(before, Free | Fetching | Responding),
            Free => before == Responding,
        }
    }

    pub fn is_before_store(self) -> bool {
        matches!(self, Self::Ready | Self::Waiting | Self::Fetching | Self::Gated)
    }

    pub fn is_at_store(self) -> bool {
        use State::*;
        matches!(self, Storing | Flushing | Held | FlushHeld | Recording | Inspecting)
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
    Wanted(Portion),
    Held(Portion),
    /// A whole buffer, and not of the pool's own.
    Spare(Class),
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
        /// Its host gave up on it while it was writing, so it fences its store.
        const ORPHAN = 16;
        /// Its store has stalled, and another request has answered for it.
        const ANSWERED = 32;
    }
}

/// In a [`List`](super::list::List), or among a queue's free requests.
#[derive(Clone, Copy, Default)]
pub struct Neighbours {
    pub next: RequestIndex,
    pub previous: RequestIndex,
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
    neighbours: Neighbours,
    partner: RequestIndex,
    state: State,
    buffer: Buffer,
    duties: Duties,
}

impl Request {
    /// In place, which spares the command a copy.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        command: &Command,
        length: u32,
        queue: QueueIndex,
        flow: FlowIndex,
    ) {
        *self = Self { queue, flow, state: State::Ready, ..Self::default() };
        self.work.command = *command;
        self.work.data.length = length;
    }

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
    pub fn wanted_buffer(&self) -> Option<Portion> {
        let Buffer::Wanted(portion) = self.buffer else { return None };
        Some(portion)
    }

    #[inline(always)]
    pub fn has_buffer(&self) -> bool {
        matches!(self.buffer, Buffer::Held(_) | Buffer::Spare(_))
    }

    #[inline(always)]
    pub fn want_buffer(&mut self, portion: Option<Portion>) {
        debug_assert!(matches!(self.buffer, Buffer::None | Buffer::Wanted(_)));
        match portion {
            Some(portion) => self.buffer = Buffer::Wanted(portion),
            None => self.buffer = Buffer::None,
        }
    }

    #[inline(always)]
    pub(super) fn take_buffer(&mut self, buffer: Buffer, offset: u32) {
        debug_assert!(self.wanted_buffer().is_some());
        (self.buffer, self.work.data.offset) = (buffer, offset);
    }

    #[inline(always)]
    pub(super) fn give_buffer(&mut self) -> Buffer {
        std::mem::take(&mut self.buffer)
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

    pub(super) fn pair_with(&mut self, partner: RequestIndex) {
        self.assume(Duties::PAIRED);
        self.partner = partner;
    }

    pub fn partner(&self) -> Option<RequestIndex> {
        self.has(Duties::PAIRED).then_some(self.partner)
    }

    /// What it counts for against a limit on bandwidth, as far as its command says.
    pub fn weight(&self) -> u64 {
        match self.io().kind {
            Kind::Verify | Kind::WriteZeroes => self.io().extent.bytes,
            _ => self.data().length.into(),
        }
    }

    #[inline(always)]
    pub(super) fn neighbours(&mut self) -> &mut Neighbours {
        &mut self.neighbours
    }
}

#[cold]
#[inline(never)]
fn wrong_move(from: State, to: State) -> ! {
    panic!("a request went from {from:?} to {to:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "from Fetching to Responding")]
    fn a_request_cannot_be_answered_while_a_device_fills_its_buffer() {
        let mut request = Request::default();
        request.begin(&Command::default(), 0, <_>::default(), FlowIndex::NONE);
        request.enter(State::Fetching);
        request.enter(State::Responding);
    }
}
