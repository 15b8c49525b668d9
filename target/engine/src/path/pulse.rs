//! Whether a store still ends the commands that one reactor gives it.
//!
//! Reads are kept apart from writes and flushes, since a frozen file system stalls only those.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use controller::io::Kind;

use super::request::{Request, State};
use crate::limits::STALL_NOTICE_NS;
use crate::message::Stall;

#[derive(Default)]
pub struct Pulse {
    /// Counts of requests, which wrap.
    entered: [u32; 2],
    left: [u32; 2],
    entered_at_sweep: [u32; 2],
    left_at_check: [u32; 2],
    /// Since when it has had requests and ended none.
    since_ns: [Option<u64>; 2],
    quiet: bool,
    stall: Option<Stall>,
}

#[inline(always)]
fn side(kind: Kind) -> usize {
    usize::from(kind >= Kind::Flush)
}

impl Pulse {
    #[inline(always)]
    pub(super) fn enter(&mut self, request: &mut Request) {
        request.enter(State::Storing);
        let kind = request.io().kind;
        self.entered[side(kind)] = self.entered[side(kind)].wrapping_add(1);
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, kind: Kind) {
        self.left[side(kind)] = self.left[side(kind)].wrapping_add(1);
    }

    /// The next to leave was not ended by the store.
    pub(super) fn discount(&mut self, kind: Kind) {
        self.left_at_check[side(kind)] = self.left_at_check[side(kind)].wrapping_add(1);
    }

    pub fn is_idle(&self) -> bool {
        self.entered == self.left
    }

    /// It has ended nothing between two checks.
    pub(super) fn is_quiet(&self) -> bool {
        self.quiet
    }

    pub fn stall(&self) -> Option<Stall> {
        self.stall
    }

    /// Returns whether it still has requests from before the last sweep.
    pub(super) fn sweep(&mut self) -> bool {
        let before = std::mem::replace(&mut self.entered_at_sweep, self.entered);
        !self.is_idle() && (0..2).any(|side| before[side].wrapping_sub(self.left[side]) as i32 > 0)
    }

    /// `progress_ns` is shared with the other reactors, so that one lost command is no stall.
    pub fn check(&mut self, progress_ns: &[AtomicU64; 2], now_ns: u64, deadline_ns: u64) {
        let quiet_ns = [0, 1].map(|side| {
            let left = self.left[side];
            if std::mem::replace(&mut self.left_at_check[side], left) != left {
                progress_ns[side].fetch_max(now_ns, Relaxed);
                self.since_ns[side] = None;
            }
            let busy = self.entered[side] != left;
            self.since_ns[side] = busy.then(|| self.since_ns[side].unwrap_or(now_ns));
            let Some(since_ns) = self.since_ns[side] else { return 0 };
            now_ns.saturating_sub(since_ns.max(progress_ns[side].load(Relaxed)))
        });
        let quiet_ns = quiet_ns[0].max(quiet_ns[1]);
        self.quiet = quiet_ns > 0;
        self.stall = match quiet_ns {
            _ if quiet_ns >= deadline_ns => Some(Stall::Overdue),
            STALL_NOTICE_NS.. => Some(Stall::Noticed),
            _ => None,
        };
    }
}
