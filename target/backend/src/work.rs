//! A command, and how far its store has got with it.

use controller::io::{Extent, Io, Kind};
use memory::{Class, Portion, SCRATCH_BYTES, Span};
use nvme::Command;

/// The operation that a command has at its store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// The first way to try.
    #[default]
    Start,
    /// Several at once.
    Pieces,
    /// One of those was short.
    InTurn,
    Punch,
    ZeroRange,
    WriteZeroes,
    CopyRead,
    CopyWrite,
    /// A FUA write failed, and is tried without its sync.
    WriteAlone,
}

#[derive(Clone, Copy, Default)]
pub struct Work {
    pub command: Command,
    pub io: Io,
    /// The transfer; `offset` is valid once it has a buffer.
    pub data: Span,
    /// For the completion. While pieces are under way, the ring's result for the worst.
    pub result: u64,
    /// Bytes done, of the whole or of the current range.
    pub(crate) progress: u64,
    /// The bytes of the current operation, where its result will not say.
    pub(crate) chunk: u32,
    /// The current range of a list, or the count of pieces that are under way.
    pub(crate) cursor: u16,
    pub(crate) phase: Phase,
    /// The host's tuples have been moved behind its data.
    pub(crate) rearranged: bool,
}

/// Where scratch space starts in a buffer that holds `length` bytes of data.
fn scratch_offset(length: u32) -> u32 {
    length.next_multiple_of(4096)
}

/// Every command that reaches a store takes a buffer, so the pool bounds them. Flushes are merged.
#[inline(always)]
pub fn usual_buffer(kind: Kind, length: u32) -> Option<Portion> {
    match kind {
        Kind::Read | Kind::Write => Some(Portion::holding(length)),
        Kind::Flush => None,
        Kind::Compare | Kind::ZoneReceive => {
            let data = scratch_offset(length);
            Some(Portion::holding(data + data.min(SCRATCH_BYTES)))
        }
        Kind::Verify | Kind::Copy => Some(Class::Medium.whole()),
        _ => Some(Portion::holding(length)),
    }
}

impl Work {
    #[inline(always)]
    pub fn new(command: &Command, length: u32) -> Self {
        Self { command: *command, data: Span { offset: 0, length }, ..Self::default() }
    }

    /// If it is given up now, a sync may have failed unheard.
    pub fn doubts_sync(&self) -> bool {
        self.phase == Phase::WriteAlone
    }

    #[inline(always)]
    pub(crate) fn rest(&self) -> Extent {
        let Extent { offset, bytes } = self.io.extent;
        Extent { offset: offset + self.progress, bytes: bytes - self.progress }
    }

    #[inline(always)]
    pub(crate) fn rest_of_data(&self) -> Span {
        self.data.part(self.progress as u32, self.data.length - self.progress as u32)
    }

    /// The same without any tuples, for a command that moves blocks.
    #[inline(always)]
    pub(crate) fn rest_of_blocks(&self) -> Span {
        self.data.part(self.progress as u32, self.rest().bytes as u32)
    }

    /// Up to `bytes` of its buffer, after its data.
    pub(crate) fn scratch(&self, bytes: u64) -> Span {
        let start = scratch_offset(self.data.length);
        let whole = usual_buffer(self.io.kind, self.data.length).map_or(0, Portion::bytes);
        self.data.part(start, bytes.min((whole - start).min(SCRATCH_BYTES).into()) as u32)
    }
}
