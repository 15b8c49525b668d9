//! Tells the control plane of stores that have stalled, and tries again what a drive's reset has held
//! up. An idle reactor does not wake for this.

use crate::limits::VIGIL_PERIOD_NS;
use crate::message::Report;
use crate::path::stages::Path;
use crate::platform::Platform;

pub struct Vigil {
    check_at_ns: u64,
    deadline_ns: u64,
    /// A store had requests at the last check.
    wary: bool,
}

impl Default for Vigil {
    fn default() -> Self {
        Self { check_at_ns: 0, deadline_ns: u64::MAX, wary: false }
    }
}

impl Vigil {
    pub fn set_deadline(&mut self, deadline_ns: u64) {
        self.deadline_ns = deadline_ns;
    }

    pub fn next_deadline_ns<P: Platform>(&self, path: &Path<P>) -> u64 {
        if self.wary || path.busy_requests() > 0 { self.check_at_ns } else { u64::MAX }
    }

    #[inline]
    pub fn keep<P: Platform>(&mut self, path: &mut Path<P>) {
        if path.now_ns >= self.check_at_ns {
            self.check(path);
        }
    }

    #[cold]
    fn check<P: Platform>(&mut self, path: &mut Path<P>) {
        self.check_at_ns = path.now_ns + VIGIL_PERIOD_NS;
        if !std::mem::take(&mut self.wary) && path.busy_requests() == 0 {
            return;
        }
        for index in path.flows.stores() {
            let store = &mut path.flows[index];
            if let Some(stall) = store.check(path.now_ns, self.deadline_ns) {
                path.outbox.report(Report::Stall(path.outbox.reactor(), store.shared().id, stall));
            }
            self.wary |= !store.pulse.is_idle();
            if !store.on_hold.is_empty() {
                path.release_held(index);
            }
        }
    }
}
