//! A command arrives: it is checked, given a slot, and paired if it is fused.

use controller::io::{self, Io, Kind};
use controller::limits::{IN_CAPSULE_BYTES, MAX_FUSED_BLOCKS, MAX_TRANSFER_BYTES};
use nvme::{Command, Direction, Fuse, Status};
use verbs::Span;

use super::request::{NONE, Request, Role, State, Timing};
use super::state::{Core, NOBODY};
use crate::pool::{Class, SCRATCH_BYTES};
use crate::{Medium, Platform};

/// Where a command's data is.
pub enum Data<'a> {
    /// With the host, or there is none.
    Apart,
    /// At the start of this small buffer, which may be exchanged for a free one.
    Buffer(&'a mut u32),
    Bytes(&'a [u8]),
}

/// Where scratch space starts in a buffer that holds `length` bytes of data.
#[inline]
pub fn scratch_offset(length: u32) -> u32 {
    length.next_multiple_of(4096)
}

impl<P: Platform> Core<P> {
    /// `length` is that of the transfer, or what the transport found wrong with the SGL.
    #[inline(always)]
    pub fn submit(&mut self, q: u32, command: &Command, length: Result<u32, Status>, data: Data) {
        if length.ok().and_then(|length| self.shortcut(q, command, length)).is_none() {
            self.take_in(q, command, length, data);
        }
    }

    #[inline(never)]
    fn take_in(&mut self, q: u32, command: &Command, length: Result<u32, Status>, data: Data) {
        let queue = &mut self.queues[q];
        if !queue.has_room() {
            return self.lose(q, "the host sent more commands than the queue holds");
        }
        queue.arrive();
        let (host, own, first_half) = (queue.host, queue.nexus, queue.first_half.take());
        let is_block = host != NOBODY && io::is_block_command(command);
        let found = self.hosts[host].nexuses.get(command.nsid.get() as usize);
        let nexus = found.copied().filter(|&nexus| is_block && nexus != NONE).unwrap_or(own);
        self.nexuses[nexus].requests += 1;

        let r = self.requests.take();
        self.requests[r] = Request {
            command: *command,
            data: Span { offset: 0, length: length.unwrap_or(0) },
            queue: q,
            nexus,
            partner: NONE,
            state: State::Waiting,
            ..Request::default()
        };
        let checked = match length {
            Ok(length) if is_block => self.check_block(r, length),
            Ok(length) => self.check_forward(r, length),
            Err(status) => Err(status),
        };
        if first_half.is_some() || is_block && command.flags.fuse() != Fuse::NORMAL {
            return self.submit_fused(r, first_half, checked, data);
        }
        match checked {
            Ok(()) => self.admit_or_wait_inline(r, data),
            Err(status) => self.respond(r, status),
        }
    }

    #[inline(always)]
    fn check_block(&mut self, r: u32, length: u32) -> Result<(), Status> {
        let request = &mut self.requests[r];
        let nexus = &mut self.nexuses[request.nexus];
        let disk = &self.disks[nexus.disk];
        let refusal = nexus.access.read;
        let io = io::decode(&request.command, length, &disk.geometry)
            .map_err(|status| if refusal.is_success() { status } else { refusal })?;
        nexus.access.check(io.kind)?;
        request.io = Io { fua: io.fua || !nexus.access.write_cache && io.kind.writes(), ..io };
        match io.kind {
            Kind::Read if matches!(disk.medium, Medium::Null) => request.sends_data = true,
            Kind::Read => {
                (request.class, request.sends_data) = (Some(Class::holding(length)), true)
            }
            Kind::Write => {
                (request.class, request.needs_data) = (Some(Class::holding(length)), true)
            }
            kind => {
                request.class = class_of(kind, length);
                request.sends_data = kind == Kind::ZoneReceive;
                request.needs_data = length > 0 && !request.sends_data;
            }
        }
        if P::COUNTING && !nexus.sampler.passes() {
            self.start_clock(r);
        }
        Ok(())
    }

    #[cold]
    fn start_clock(&mut self, r: u32) {
        self.requests[r].sampled = true;
        self.nexuses[self.requests[r].nexus].sampler.restart(self.now_ns);
        *self.requests.timing(r) = Timing { since_ns: self.now_ns, stage_ns: [0; 3] };
    }

    #[cold]
    fn check_forward(&mut self, r: u32, length: u32) -> Result<(), Status> {
        let request = &mut self.requests[r];
        request.role = Role::Forward;
        match request.command.direction() {
            _ if length == 0 => {}
            Direction::ToController if length <= IN_CAPSULE_BYTES => {
                (request.class, request.needs_data) = (Some(Class::Small), true);
            }
            Direction::ToHost if length <= MAX_TRANSFER_BYTES => {}
            Direction::ToController | Direction::ToHost => return Err(Status::INVALID_FIELD),
            // The controller says what is wrong: most often the opcode.
            Direction::None | Direction::Both => {}
        }
        Ok(())
    }

    /// Pairs halves in their order of arrival, before either has a buffer or its data.
    #[cold]
    fn submit_fused(
        &mut self,
        r: u32,
        first: Option<u32>,
        checked: Result<(), Status>,
        data: Data,
    ) {
        let fuse = self.requests[r].command.flags.fuse();
        let is_block = self.requests[r].role == Role::Block;
        let first = first.filter(|&first| {
            let paired = is_block && fuse == Fuse::SECOND;
            if !paired {
                self.fail_first_half(first, Status::ABORTED_MISSING_FUSED);
            }
            paired
        });
        let checked = checked.and_then(|()| self.check_half(r, first));
        match (fuse, first, checked) {
            (Fuse::FIRST, _, checked) if is_block => {
                // Even a bad first half waits, so that its second is not taken for an orphan.
                let request = &mut self.requests[r];
                (request.role, request.status) =
                    (Role::FusedFirst, checked.err().unwrap_or_default());
                self.queues[request.queue].first_half = Some(r);
                if checked.is_ok() {
                    self.spill(r, data);
                }
            }
            (_, Some(first), Ok(())) => {
                (self.requests[first].partner, self.requests[r].partner) = (r, first);
                self.requests[r].role = Role::FusedSecond;
                self.spill(r, data);
                self.wait(first);
            }
            (_, first, Err(status)) => {
                if let Some(first) = first {
                    self.fail_first_half(first, Status::ABORTED_FAILED_FUSED);
                }
                self.respond(r, status);
            }
            (_, None, Ok(())) => self.admit_or_wait(r, data),
        }
    }

    fn fail_first_half(&mut self, first: u32, status: Status) {
        let own = self.requests[first].status;
        self.respond(first, if own.is_success() { status } else { own });
    }

    fn check_half(&self, r: u32, first: Option<u32>) -> Result<(), Status> {
        let request = &self.requests[r];
        let (kind, first) = (request.io.kind, first.map(|first| &self.requests[first]));
        match (request.command.flags.fuse(), first) {
            _ if request.role == Role::Forward => Ok(()),
            (Fuse::NORMAL, _) => Ok(()),
            _ if !self.nexuses[request.nexus].access.fused => Err(Status::INVALID_FIELD),
            (Fuse::FIRST, _) if kind == Kind::Compare => match request.command.blocks() {
                ..=MAX_FUSED_BLOCKS => Ok(()),
                _ => Err(Status::ATOMIC_WRITE_UNIT_EXCEEDED),
            },
            (Fuse::SECOND, None) => Err(Status::ABORTED_MISSING_FUSED),
            (Fuse::SECOND, Some(first)) if !first.status.is_success() => {
                Err(Status::ABORTED_FAILED_FUSED)
            }
            (Fuse::SECOND, Some(first))
                if kind == Kind::Write
                    && (first.nexus, first.io.extent) == (request.nexus, request.io.extent) =>
            {
                Ok(())
            }
            _ => Err(Status::INVALID_FIELD),
        }
    }
}

/// Every command that reaches a disk takes a buffer, so the pool bounds them. Flushes are merged.
fn class_of(kind: Kind, length: u32) -> Option<Class> {
    let data = scratch_offset(length);
    Some(match kind {
        Kind::Flush => return None,
        Kind::Compare | Kind::ZoneReceive => Class::holding(data + data.min(SCRATCH_BYTES)),
        Kind::Verify | Kind::Copy => Class::Medium,
        _ => Class::holding(length),
    })
}
