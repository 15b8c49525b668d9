//! Replaces the buffers that stalled disks and hosts keep, however many of those there are.
//!
//! While flows wait, a sweep counts the buffers that have not returned since the last. As many
//! spares may then be out, but only to flows that are not slow themselves.

use memory::{Buffers, CLASSES, Class, EIGHTHS, Span, Spares};

use super::flow::Flow;
use super::flows::Flows;
use crate::limits::SWEEP_PERIOD_NS;

pub struct Relief {
    spares: Spares,
    /// The pool's own buffers.
    pooled: [u32; CLASSES],
    /// In eighths.
    kept: [u32; CLASSES],
    /// Whether every buffer that was out had been kept.
    clogged: [bool; CLASSES],
    wanted: [bool; CLASSES],
    sweep_at_ns: u64,
    stopped: bool,
}

impl Relief {
    pub(super) fn new(buffers: &Buffers) -> Self {
        let (spares, (kept, clogged, wanted)) = (Spares::new(buffers.memory()), Default::default());
        let pooled = Class::ALL.map(|class| buffers.total(class));
        Self { spares, pooled, kept, clogged, wanted, sweep_at_ns: 0, stopped: false }
    }

    pub fn extents(&self) -> &[Span] {
        self.spares.extents()
    }

    pub fn out(&self, class: Class) -> u32 {
        self.spares.total(class) - self.spares.free(class)
    }

    pub(super) fn sweep_at_ns(&self) -> u64 {
        self.sweep_at_ns
    }

    pub(super) fn sweep(&mut self, flows: &mut Flows, now_ns: u64) {
        let (kept, held) = flows.sweep();
        // What was counted long ago says nothing of the last period.
        let recent = now_ns < self.sweep_at_ns + 8 * SWEEP_PERIOD_NS;
        self.kept = kept;
        self.clogged = std::array::from_fn(|class| recent && kept[class] == held[class]);
        self.sweep_at_ns = now_ns + SWEEP_PERIOD_NS;
    }

    /// Whether it may have `count` spares now.
    pub(super) fn allows(&mut self, flow: &Flow, class: Class, count: u32) -> bool {
        let (place, pooled) = (class as usize, self.pooled[class as usize]);
        // A flow that is about to stall takes this many before a sweep finds it out.
        let modest = flow.held.of(class) < pooled.div_ceil(6) * EIGHTHS;
        if flow.slow || self.stopped || !modest || self.out(class) * EIGHTHS >= self.kept[place] {
            return false;
        }
        let enough = self.spares.free(class) >= count;
        // Behind a slow link, more buffers would only wait longer.
        self.wanted[place] |= !enough && (self.clogged[place] || self.spares.total(class) < pooled);
        enough
    }

    pub(super) fn take(&mut self, class: Class) -> u32 {
        self.spares.take(class).expect("it was allowed")
    }

    #[cold]
    pub(super) fn give(&mut self, class: Class, buffer: u32) {
        self.spares.give(class, buffer);
    }

    /// Takes an extent for a class that needs one. Returns whether it did.
    pub(super) fn grow(&mut self, register: impl FnOnce(Span) -> bool) -> bool {
        let wanted = |class: &Class| std::mem::take(&mut self.wanted[*class as usize]);
        let Some(class) = Class::ALL.into_iter().find(wanted) else { return false };
        let grown = self.spares.grow(class, register);
        // So that a device that refuses is asked once a sweep.
        self.kept[class as usize] *= u32::from(grown);
        grown
    }

    /// One that is to join the pool itself.
    pub(super) fn take_extent(&mut self, register: impl FnOnce(Span) -> bool) -> Option<Span> {
        if self.stopped { None } else { self.spares.take_extent(register) }
    }

    /// A device cannot reach them.
    pub(super) fn stop(&mut self) {
        self.stopped = true;
    }
}
