//! Each is measured by one member's own clock, so no two need agree on the time.

use std::time::Duration;

/// Between two beats, and between two looks at the others'.
pub const PERIOD: Duration = Duration::from_millis(500);
/// A member may serve for this long from the start of a beat that succeeds.
pub const LEASE: Duration = Duration::from_secs(4);
/// One whose beat stands still for this long is evicted. Its lease has ended by then, unless the
/// observer's clock runs more than a third faster than its own.
pub const SILENCE: Duration = Duration::from_millis(5500);
/// An observer that could not look for this long starts anew: the others may have had the same outage.
pub const BLIND: Duration = Duration::from_millis(2500);
/// One that cannot learn of a fence for this long passes on the seats that it has yet to open.
pub const STALL: Duration = Duration::from_secs(2);
