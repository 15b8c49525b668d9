//! Controller Configuration, and the Controller Status that follows from it.

use nvme::fabrics::{Cc, Csts};

#[derive(Default)]
pub struct Properties {
    cc: Cc,
    csts: Csts,
    flush: Flush,
}

/// The flush that a shutdown waits for. There is one at a time, so that a host that toggles the
/// bits cannot pile them up.
#[derive(Default, PartialEq)]
enum Flush {
    #[default]
    Idle,
    Running,
    /// It is an earlier shutdown's, and misses the writes since.
    Stale,
}

impl Properties {
    pub fn cc(&self) -> Cc {
        self.cc
    }

    pub fn csts(&self) -> Csts {
        self.csts
    }

    pub fn has_all_command_sets(&self) -> bool {
        self.cc.css() == Cc::CSS_ALL
    }

    /// Returns the old value.
    pub fn configure(&mut self, cc: Cc) -> Cc {
        if cc.en() && !self.cc.en() {
            let usable =
                cc.mps() == 0 && cc.ams() == 0 && matches!(cc.css(), Cc::CSS_NVM | Cc::CSS_ALL);
            self.csts = Csts::new().with_rdy(usable).with_cfs(!usable);
        } else if !cc.en() && self.cc.en() {
            self.csts = Csts::new();
        }
        std::mem::replace(&mut self.cc, cc)
    }

    /// True if a flush must start now.
    #[must_use]
    pub fn begin_shutdown(&mut self) -> bool {
        self.csts.set_shst(Csts::SHUTDOWN_OCCURRING);
        self.flush = if self.flush == Flush::Idle { Flush::Running } else { Flush::Stale };
        self.flush == Flush::Running
    }

    /// True if the shutdown must begin again.
    #[must_use]
    pub fn flushed(&mut self, success: bool) -> bool {
        let stale = std::mem::take(&mut self.flush) == Flush::Stale;
        if self.csts.shst() != Csts::SHUTDOWN_OCCURRING {
            return false;
        }
        self.csts.set_cfs(self.csts.cfs() || !success);
        if !stale {
            // A host waits for this even if it sees a fatal error.
            self.csts.set_shst(Csts::SHUTDOWN_COMPLETE);
        }
        stale
    }
}
