//! A Read that nothing stands in the way of goes straight to its disk.

use controller::io::{self, Kind};
use nvme::nvm::Opcode;
use nvme::{Command, Flags, Status};
use verbs::Span;

use super::request::{NONE, Request, State};
use super::state::Core;
use crate::pool::Class;
use crate::{Medium, Platform};

impl<P: Platform> Core<P> {
    /// Returns `None` for any command that needs the whole way, through intake, admission and the
    /// gate, and for one that is to be timed.
    #[inline(always)]
    pub(super) fn shortcut(&mut self, q: u32, command: &Command, length: u32) -> Option<()> {
        let queue = &self.queues[q];
        let plain = Opcode(command.opcode) == Opcode::READ && command.flags == Flags::SGL;
        if !plain || !queue.has_room() || queue.first_half.is_some() {
            return None;
        }
        let host = &self.hosts[queue.host];
        let n = *host.nexuses.get(command.nsid.get() as usize).filter(|&&n| n != NONE)?;
        let nexus = &self.nexuses[n];
        let (d, disk) = (nexus.disk, &self.disks[nexus.disk]);
        let limited = host.limiter.is_some() || disk.limiter.is_some();
        if nexus.access.read != Status::SUCCESS || nexus.listed || limited || disk.barrier.is_some()
        {
            return None;
        }
        let io = io::decode(command, length, &disk.geometry).ok().filter(|io| !io.fua)?;
        let class = (!matches!(disk.medium, Medium::Null)).then(|| Class::holding(length));
        if class
            .is_some_and(|class| self.starved[class as usize] || !self.within_share(n, class, 1))
        {
            return None;
        }

        let nexus = &mut self.nexuses[n];
        if P::COUNTING && !nexus.sampler.passes() {
            return None;
        }

        let r = self.requests.take();
        self.queues[q].arrive();
        nexus.requests += 1;
        self.requests[r] = Request {
            command: *command,
            io,
            data: Span { length, ..self.pool.zeroes(0) },
            queue: q,
            nexus: n,
            partner: NONE,
            class,
            sends_data: true,
            state: if class.is_some() { State::AtDisk } else { State::Responding },
            ..Request::default()
        };
        if let Some(class) = class {
            self.lend(r, class);
            self.disks[d].inside[class as usize] += 1;
            self.read(r, d, self.requests[r].data, io.extent.offset);
        } else {
            if P::COUNTING {
                nexus.succeeded(Kind::Read, length);
            }
            self.queues[q].responses.push(&mut self.requests, r);
            self.mark_dirty(q);
        }
        Some(())
    }
}
