//! A command's slot, and lists of slots that need no allocation.

use std::ops::{Index, IndexMut};

use controller::io::Io;
use nvme::{Command, Status};
use verbs::Span;

use crate::Stage;
use crate::pool::Class;

/// No request.
pub const NONE: u32 = u32::MAX;

/// Who has a request, and with it its buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Free,
    /// Not yet past the gate: in a list of the reactor's, or waiting for its partner.
    Waiting,
    /// The transport is getting its data.
    Fetching,
    /// The control plane has it.
    Forwarded,
    AtDisk,
    /// The transport is answering it.
    Responding,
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

/// The operation that a request has at the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// The first way to try.
    #[default]
    Start,
    Punch,
    ZeroRange,
    WriteZeroes,
    CopyRead,
    CopyWrite,
    /// A FUA write failed, and is tried without its sync.
    WriteAlone,
    Flush,
    RecordFailure,
    Inspect,
}

#[derive(Clone, Copy, Default)]
pub struct Request {
    pub command: Command,
    pub io: Io,
    pub result: u64,
    /// Bytes done, of the whole or of the current range.
    pub progress: u64,
    /// The transfer; `offset` is valid once it has a buffer.
    pub data: Span,
    pub queue: u32,
    pub nexus: u32,
    pub next: u32,
    pub partner: u32,
    /// The bytes of the operation at the disk, or the status that waits for an inspection.
    pub chunk: u32,
    /// The current range of a list.
    pub cursor: u16,
    /// Set early, it fails the request at its next step.
    pub status: Status,
    /// Where in its queue's spill area its in-capsule data waits.
    pub spilled: Option<u16>,
    /// The buffer that it needs, and whether it has it.
    pub class: Option<Class>,
    pub has_buffer: bool,
    pub needs_data: bool,
    pub sends_data: bool,
    pub state: State,
    pub role: Role,
    pub phase: Phase,
    pub owns_barrier: bool,
    /// A barrier waits for it.
    pub awaited: bool,
    /// Its queue died while it was writing.
    pub orphan: bool,
    pub sampled: bool,
}

/// The time so far of a sampled request.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub since_ns: u64,
    pub stage_ns: [u64; 3],
}

/// Every request of a reactor. Room is reserved when a queue opens, and touched when first used.
#[derive(Default)]
pub struct Requests {
    slots: Vec<Request>,
    timings: Vec<Timing>,
    free: Vec<u32>,
    reserved: usize,
}

impl Requests {
    pub fn reserve(&mut self, count: u32) {
        self.reserved += count as usize;
        self.slots.reserve(self.reserved.saturating_sub(self.slots.len()));
        self.timings.reserve(self.reserved.saturating_sub(self.timings.len()));
        self.free.reserve(self.reserved.saturating_sub(self.free.len()));
    }

    pub fn unreserve(&mut self, count: u32) {
        self.reserved -= count as usize;
    }

    /// The caller fills the slot.
    #[inline]
    pub fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.slots.push(Request::default());
        self.timings.push(Timing::default());
        self.slots.len() as u32 - 1
    }

    #[inline]
    pub fn give(&mut self, index: u32) {
        self[index].state = State::Free;
        self.free.push(index);
    }

    pub fn in_use(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn indexes(&self) -> std::ops::Range<u32> {
        0..self.slots.len() as u32
    }

    #[inline]
    pub fn timing(&mut self, index: u32) -> &mut Timing {
        &mut self.timings[index as usize]
    }

    /// Counts the time since the last lap towards `stage`.
    #[inline]
    pub fn lap(&mut self, index: u32, stage: Stage, now_ns: u64) {
        if self[index].sampled {
            let timing = self.timing(index);
            timing.stage_ns[stage as usize] += now_ns - timing.since_ns;
            timing.since_ns = now_ns;
        }
    }
}

impl Index<u32> for Requests {
    type Output = Request;

    #[inline]
    fn index(&self, index: u32) -> &Request {
        &self.slots[index as usize]
    }
}

impl IndexMut<u32> for Requests {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Request {
        &mut self.slots[index as usize]
    }
}

/// Requests in order, linked through `next`. A request is in at most one list.
pub struct List {
    head: u32,
    tail: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { head: NONE, tail: NONE }
    }
}

impl List {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head == NONE
    }

    #[inline]
    pub fn front(&self) -> Option<u32> {
        (self.head != NONE).then_some(self.head)
    }

    #[inline(always)]
    pub fn push(&mut self, requests: &mut Requests, index: u32) {
        requests[index].next = NONE;
        match self.head {
            NONE => self.head = index,
            _ => requests[self.tail].next = index,
        }
        self.tail = index;
    }

    #[inline]
    pub fn pop(&mut self, requests: &Requests) -> Option<u32> {
        let index = self.front()?;
        self.head = requests[index].next;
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
