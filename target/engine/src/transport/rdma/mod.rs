//! The RDMA transport: capsules come in as receives, and data and answers go out as work.

mod lifecycle;

use std::collections::VecDeque;

use controller::limits::IN_CAPSULE_BYTES;
use nvme::{Command, Direction, SglKind, Status};
use rustc_hash::FxHashMap;
use verbs::{Remote, Span, WorkCompletion};
use zerocopy::transmute;

use super::Links;
use crate::reactor::{Core, Data};
use crate::*;

/// In a work ID, with the queue and its count of work; a receive's ID is its buffer.
const SEND_QUEUE: u64 = 1 << 63;
const COMMAND_BYTES: u32 = size_of::<Command>() as u32;

pub struct Rdma<P: Platform> {
    /// Indexed as the ring knows them.
    devices: Vec<Option<Device<P::Fabric>>>,
    links: Links<Link<P::Fabric>>,
    /// For each small buffer.
    posted: Vec<Posted>,
}

/// A receive that a device has.
#[derive(Clone, Copy, Default)]
struct Posted {
    /// Its place in the order of posting; zero if the buffer is not posted.
    stamp: u64,
    device: u32,
    /// The queue whose own it is, on a device without shared receives.
    queue: u32,
}

struct Device<F: Fabric> {
    id: DeviceId,
    fabric: F,
    traits: FabricTraits,
    completions: Vec<WorkCompletion>,
    queues: FxHashMap<u32, u32>,
    reposts: Vec<u32>,
    /// Shared receives that the pool could not spare yet.
    missing: u32,
    last_stamp: u64,
    highest_completed: u64,
    armed: bool,
    settling: Vec<lifecycle::Settling>,
}

struct Link<F: Fabric> {
    device: u32,
    /// `None` once it is drained.
    qp: Option<F::Qp>,
    failed: bool,
    send_entries: u32,
    /// Counts of work, which wrap.
    posted: u32,
    signalled: u32,
    completed: u32,
    reads_allowed: u32,
    /// Requests whose buffers the device has, with the count at which it is done with each.
    sent: VecDeque<(u32, u32)>,
    /// The pair can hold no receive that was posted before this one.
    stamp_floor: u64,
}

impl<P: Platform> Rdma<P> {
    pub fn new(pool: &Pool) -> Self {
        let posted = vec![Posted::default(); pool.small_buffers() as usize];
        Self { devices: Vec::new(), links: Links::default(), posted }
    }

    /// Takes completions, for `process`. Returns whether there is anything to do.
    #[inline]
    pub fn poll(&mut self) -> bool {
        let mut any = false;
        for device in self.devices.iter_mut().flatten() {
            device.fabric.poll(&mut device.completions);
            any |= !device.completions.is_empty() || !device.settling.is_empty();
            device
                .settling
                .iter_mut()
                .for_each(|settling| settling.polled(device.completions.len()));
        }
        any
    }

    /// Returns whether every device was armed already, and so was polled since.
    pub fn arm(&mut self) -> bool {
        let mut ready = true;
        for device in self.devices.iter_mut().flatten().filter(|device| !device.armed) {
            device.fabric.arm();
            (device.armed, ready) = (true, false);
        }
        ready
    }

    pub fn notified(&mut self, index: u32) {
        if let Some(device) = &mut self.devices[index as usize] {
            device.fabric.acknowledge();
            device.armed = false;
        }
    }

    #[inline]
    pub fn process(&mut self, core: &mut Core<P>) {
        for index in 0..self.devices.len() {
            let Some(device) = &mut self.devices[index] else { continue };
            let mut completions = std::mem::take(&mut device.completions);
            for completion in &completions {
                if completion.id() & SEND_QUEUE == 0 {
                    receive(core, device, &mut self.links, &mut self.posted, completion);
                } else {
                    work_done(core, &mut self.links, completion);
                }
            }
            completions.clear();
            device.completions = completions;
            if !device.settling.is_empty() || device.missing > 0 {
                self.settle(core, index);
            }
            self.repost(core, index);
        }
    }

    #[inline]
    fn repost(&mut self, core: &mut Core<P>, index: usize) {
        let Some(device) = self.devices[index].as_mut().filter(|d| !d.reposts.is_empty()) else {
            return;
        };
        let receives = device.reposts.drain(..).map(|buffer| {
            device.last_stamp += 1;
            self.posted[slot(buffer)] =
                Posted { stamp: device.last_stamp, device: index as u32, queue: u32::MAX };
            (buffer.into(), core.pool.capsule(buffer))
        });
        // It fails only on a device that has gone, whose buffers return when it is removed.
        let _ = device.fabric.post_receives(None, receives);
    }

    /// Posts what a queue has waiting, as far as its send slots go.
    #[inline(never)]
    pub fn transmit(&mut self, core: &mut Core<P>, q: u32) {
        let Some(link) = self.links.get(q) else { return };
        let (Some(device), Some(qp)) = (&mut self.devices[link.device as usize], &mut link.qp)
        else {
            return;
        };
        let fabric = &mut device.fabric;
        if core.queues[q].closed {
            if !std::mem::replace(&mut link.failed, true) {
                fabric.fail(qp);
            }
            return;
        }
        let (start, id) =
            (link.posted, |count: u32| SEND_QUEUE | u64::from(q) << 32 | u64::from(count));
        let mut slots = link.send_entries - link.posted.wrapping_sub(link.completed);
        let mut holds_buffer = false;
        while slots >= 2
            && let Some(r) = core.queues[q].responses.pop(&core.requests)
        {
            let completion = core.completion(r);
            let request = &core.requests[r];
            let sgl = &request.command.sgl;
            let used = 1 + u32::from(request.sends_data);
            (link.posted, slots) = (link.posted.wrapping_add(used), slots - used);
            if request.sends_data {
                fabric.write(id(link.posted), request.data, remote(&request.command));
            }
            let invalidate =
                sgl.kind == SglKind::KEYED_INVALIDATE && device.traits.send_with_invalidate;
            fabric.send(id(link.posted), transmute!(completion), invalidate.then(|| sgl.key()));
            if request.has_buffer {
                link.sent.push_back((r, link.posted));
                holds_buffer = true;
            } else {
                core.retire_inline(r);
            }
        }
        // Unsignalled work keeps its slots until later work completes.
        if link.posted != start
            && (holds_buffer || link.posted.wrapping_sub(link.signalled) >= link.send_entries / 2)
        {
            fabric.signal();
            link.signalled = link.posted;
        }
        while slots > 0
            && link.reads_allowed > 0
            && let Some(r) = core.queues[q].fetches.pop(&core.requests)
        {
            (link.posted, slots) = (link.posted.wrapping_add(1), slots - 1);
            fabric.read(id(link.posted), core.requests[r].data, remote(&core.requests[r].command));
            fabric.signal();
            (link.signalled, link.reads_allowed) = (link.posted, link.reads_allowed - 1);
            link.sent.push_back((r, link.posted));
        }
        if link.posted != start
            && let Err(error) = fabric.post(qp)
        {
            core.lose(q, format!("cannot post to the queue pair: {error}"));
        }
    }
}

#[inline]
fn slot(buffer: u32) -> usize {
    (buffer / IN_CAPSULE_BYTES) as usize
}

#[inline]
fn remote(command: &Command) -> Remote {
    Remote { address: command.sgl.address.get(), key: command.sgl.key() }
}

#[inline(always)]
fn receive<P: Platform>(
    core: &mut Core<P>,
    device: &mut Device<P::Fabric>,
    links: &mut Links<Link<P::Fabric>>,
    posted: &mut [Posted],
    completion: &WorkCompletion,
) {
    let mut buffer = completion.id() as u32;
    let stamp = std::mem::take(&mut posted[slot(buffer)].stamp);
    device.highest_completed = device.highest_completed.max(stamp);
    let q = device.queues.get(&completion.qp_number()).copied();
    if let Some(q) = q {
        if device.traits.loses_receives
            && let Some(link) = links.get(q)
        {
            link.stamp_floor = stamp;
        }
        match (completion.status(), completion.length().checked_sub(COMMAND_BYTES)) {
            (0, Some(in_capsule)) => capsule(core, q, &mut buffer, in_capsule),
            (0, None) => core.lose(q, "the host sent a capsule shorter than a command"),
            _ => core.lose(q, failure("a receive", completion)),
        }
    }
    if device.traits.shared_receives > 0 {
        device.reposts.push(buffer);
    } else {
        let owner = posted[slot(completion.id() as u32)].queue;
        lifecycle::repost_own(core, device, links, posted, owner, buffer);
    }
}

#[inline(always)]
fn capsule<P: Platform>(core: &mut Core<P>, q: u32, buffer: &mut u32, in_capsule: u32) {
    let command = core.pool.command(*buffer);
    let (length, data) = match command.sgl.kind {
        _ if command.flags.psdt() == 0 && command.opcode != Command::FABRICS => {
            (Err(Status::INVALID_FIELD), Data::Apart)
        }
        SglKind::KEYED | SglKind::KEYED_INVALIDATE => (Ok(command.sgl.keyed_length()), Data::Apart),
        SglKind::IN_CAPSULE => match in_capsule_span(&command, in_capsule) {
            Ok(Span { length: 0, .. }) => (Ok(0), Data::Apart),
            Ok(Span { offset, length }) => {
                if offset > 0 {
                    let whole = core.pool.bytes_mut(Span { offset: *buffer, length: in_capsule });
                    whole.copy_within(offset as usize..(offset + length) as usize, 0);
                }
                (Ok(length), Data::Buffer(buffer))
            }
            Err(status) => (Err(status), Data::Apart),
        },
        _ => (Err(Status::SGL_DESCRIPTOR_TYPE_INVALID), Data::Apart),
    };
    core.submit(q, &command, length, data);
}

/// The part of a capsule's `available` bytes of data that its SGL describes.
#[inline]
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

#[inline]
fn work_done<P: Platform>(
    core: &mut Core<P>,
    links: &mut Links<Link<P::Fabric>>,
    completion: &WorkCompletion,
) {
    let (q, count) = (((completion.id() & !SEND_QUEUE) >> 32) as u32, completion.id() as u32);
    let Some(link) = links.get(q) else { return };
    if completion.status() != 0 {
        // Its buffers return when the pair is destroyed.
        return core.lose(q, failure("a transfer", completion));
    }
    link.completed = count;
    while let Some(&(r, end)) = link.sent.front()
        && count.wrapping_sub(end) as i32 >= 0
    {
        link.sent.pop_front();
        if core.requests[r].needs_data {
            link.reads_allowed += 1;
            core.fetched(r);
        } else {
            core.retire_inline(r);
        }
    }
    if !core.queues[q].fetches.is_empty() || !core.queues[q].responses.is_empty() {
        core.mark_dirty(q);
    }
}

#[cold]
fn failure(what: &str, completion: &WorkCompletion) -> String {
    format!("{what} failed: {}", completion.status_text())
}
