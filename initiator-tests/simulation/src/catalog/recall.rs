//! How surely the target must remember a fault, by what the manual promises.

use std::time::Duration;

/// Long enough for work that nothing holds up.
const MOMENT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    Stop,
    Kill,
    PowerCut,
}

#[derive(Clone, Copy)]
pub struct Recall {
    /// When it must have been written down.
    due: Duration,
    /// The state folder has had its chance, so the note in memory is not all there is.
    in_folder: bool,
    /// Of the process that met the fault.
    pub outlived: bool,
}

impl Recall {
    /// Of what is recorded before a host hears of it.
    pub fn at_once(now: Duration) -> Self {
        Self { due: now, in_folder: false, outlived: false }
    }

    pub fn soon(now: Duration) -> Self {
        Self::at_once(now + MOMENT)
    }

    /// The state folder has been working for long enough to take all that is due.
    pub fn settle(&mut self, now: Duration) {
        self.in_folder |= self.due <= now;
    }

    pub fn after(self, death: Death, now: Duration) -> Option<Self> {
        let lasts = if death == Death::PowerCut { self.in_folder } else { self.due <= now };
        lasts.then_some(Self { outlived: true, ..self })
    }
}
