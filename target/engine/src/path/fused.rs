//! The rules for the halves of a fused Compare and Write.

use controller::io::{Access, Kind};
use controller::limits::MAX_FUSED_BLOCKS;
use nvme::{Fuse, Status};

use super::request::{Request, Role};

/// Whether a command can be the partner of the first half before it.
pub fn is_second_half(request: &Request) -> bool {
    request.role == Role::Block && request.work.command.flags.fuse() == Fuse::SECOND
}

pub fn is_first_half(request: &Request) -> bool {
    request.role == Role::Block && request.work.command.flags.fuse() == Fuse::FIRST
}

/// `first` is the half that it follows, if it is a second one.
pub fn check(request: &Request, first: Option<&Request>, access: &Access) -> Result<(), Status> {
    let (command, io) = (&request.work.command, request.io());
    match (command.flags.fuse(), first) {
        _ if request.role == Role::Forward => Ok(()),
        (Fuse::NORMAL, _) => Ok(()),
        _ if !access.fused => Err(Status::INVALID_FIELD),
        (Fuse::FIRST, _) if io.kind == Kind::Compare => match command.blocks() {
            ..=MAX_FUSED_BLOCKS => Ok(()),
            _ => Err(Status::ATOMIC_WRITE_UNIT_EXCEEDED),
        },
        (Fuse::SECOND, None) => Err(Status::ABORTED_MISSING_FUSED),
        (Fuse::SECOND, Some(first)) if !first.status.is_success() => {
            Err(Status::ABORTED_FAILED_FUSED)
        }
        (Fuse::SECOND, Some(first))
            if io.kind == Kind::Write
                && (first.flow(), first.io().extent) == (request.flow(), io.extent) =>
        {
            Ok(())
        }
        _ => Err(Status::INVALID_FIELD),
    }
}
