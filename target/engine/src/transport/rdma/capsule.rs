//! A capsule that has landed becomes a command.

use memory::Span;
use nvme::{Command, SglKind, Status};

use crate::path::index::QueueIndex;
use crate::path::stages::{Data, Path};
use crate::platform::Platform;
use crate::transport::sgl;

/// The small buffer has `in_capsule` bytes of data, and may be exchanged for another.
#[inline(always)]
pub fn submit<P: Platform>(
    path: &mut Path<P>,
    queue: QueueIndex,
    command: Command,
    buffer: &mut u32,
    in_capsule: u32,
) {
    let (length, data) = match command.sgl.kind {
        _ if sgl::is_missing(&command) => (Err(Status::INVALID_FIELD), Data::Apart),
        SglKind::KEYED | SglKind::KEYED_INVALIDATE => (Ok(command.sgl.keyed_length()), Data::Apart),
        SglKind::IN_CAPSULE => match sgl::in_capsule_span(&command, in_capsule) {
            Ok(Span { length: 0, .. }) => (Ok(0), Data::Apart),
            Ok(Span { offset, length }) => {
                if offset > 0 {
                    let from = Span { offset: *buffer + offset, length };
                    path.admission.buffers_mut().copy(from, *buffer);
                }
                (Ok(length), Data::Buffer(buffer))
            }
            Err(status) => (Err(status), Data::Apart),
        },
        _ => (Err(Status::SGL_DESCRIPTOR_TYPE_INVALID), Data::Apart),
    };
    path.submit(queue, &command, length, data);
}
