//! What it means when a command does not succeed. The kernel holds block I/O while it resets a
//! drive and then tries it again, but it hands a passthrough command back.

use nvme::Status;

use crate::blocks::Outcome;

/// `result` is a negated error number or the drive's status.
#[cold]
pub fn of(result: i32, multipath: bool) -> Outcome {
    match -result {
        ..0 => of_status(Status::from_field(result as u16)),
        // It was taken back, or met a frozen or a disabled queue. A bad block has a status.
        libc::EINTR | libc::EAGAIN | libc::EIO => Outcome::Away,
        // No controller is live, or the chosen one is leaving. The loss of all is found by inspection.
        libc::EINVAL | libc::ENODEV if multipath => Outcome::Away,
        errno => Outcome::Errno(errno),
    }
}

fn of_status(status: Status) -> Outcome {
    let is = |own: Status| own.code() == status.code();
    let on_the_path = status.code() >> 8 == Status::INTERNAL_PATH_ERROR.code() >> 8;
    let passing = on_the_path || is(Status::NAMESPACE_NOT_READY) || is(Status::COMMAND_INTERRUPTED);
    // The driver aborts a command, or deletes its queue, on its way to a reset.
    let aborted = is(Status::ABORT_REQUESTED) || is(Status::ABORTED_SQ_DELETION);
    if aborted || passing && !status.do_not_retry() {
        return Outcome::Away;
    }
    // These describe our way to the device, and not the host's command.
    if status.code() >= Status::INTERNAL_PATH_ERROR.code() || is(Status::INVALID_NAMESPACE) {
        return Outcome::Errno(libc::ENODEV);
    }
    // Its retry delay is not one that we advertise.
    let own = Status::from_field(status.code());
    Outcome::Device(if status.do_not_retry() { own.permanent() } else { own })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_reset_does_to_a_command_is_no_failure() {
        let errors = [-libc::EINTR, -libc::EAGAIN, -libc::EIO];
        for result in errors.into_iter().chain([0x370, 0x371, 0x303, 0x7, 0x8, 0x4008, 0x21, 0x82])
        {
            assert!(of(result, false) == Outcome::Away, "{result:#x}");
        }
        for errno in [libc::EINVAL, libc::ENODEV] {
            assert!(
                of(-errno, true) == Outcome::Away && of(-errno, false) == Outcome::Errno(errno)
            );
        }
    }

    #[test]
    fn a_lasting_path_error_is_a_lost_store_and_a_retry_delay_is_dropped() {
        for result in [0x4301, 0x400b] {
            assert!(of(result, true) == Outcome::Errno(libc::ENODEV));
        }
        for (result, passed) in [(0x1281, 0x281), (0x4281, 0x4281), (0x4082, 0x4082)] {
            assert!(of(result, true) == Outcome::Device(Status::from_field(passed)));
        }
    }
}
