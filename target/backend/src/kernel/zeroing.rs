//! Write Zeroes through `fallocate`, which files and block devices both take.

use controller::io::Extent;

use crate::operation::{Clear, Op, Port};
use crate::work::{Phase, Work};

/// Punches a hole if the host allows it, and otherwise zeroes the range.
pub fn clear(work: &mut Work, port: &mut impl Port, rest: Extent) {
    let deallocates = work.command.block_dword12().deac() && port.geometry().discard_bytes > 0;
    let how;
    (work.phase, how) = match work.phase {
        Phase::Start if deallocates => (Phase::Punch, Clear::PunchHole),
        _ => (Phase::ZeroRange, Clear::ZeroRange),
    };
    port.submit(Op::Clear(how, rest));
}
