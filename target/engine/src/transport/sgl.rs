//! What both transports check of a command's SGL.

use memory::Span;
use nvme::{Command, Direction, Status};

/// Only a Fabrics command may leave unsaid that it has one.
#[inline(always)]
pub fn is_missing(command: &Command) -> bool {
    command.flags.psdt() == 0 && command.opcode != Command::FABRICS
}

/// The part of a capsule's `available` bytes of data that its SGL describes.
#[inline(always)]
pub fn in_capsule_span(command: &Command, available: u32) -> Result<Span, Status> {
    let (offset, length) = (command.sgl.address.get(), command.sgl.length());
    if length > 0 && command.direction() != Direction::ToController {
        Err(Status::SGL_DESCRIPTOR_TYPE_INVALID)
    } else if offset > available.into() {
        Err(Status::SGL_OFFSET_INVALID)
    } else if length > available - offset as u32 {
        Err(Status::DATA_SGL_LENGTH_INVALID)
    } else {
        Ok(Span { offset: offset as u32, length })
    }
}
