//! A simulated host. It connects, sends what the seed chooses, and tells the model what it sees.

use std::collections::BTreeMap;
use std::ops::Range;

use controller::{HOST_CLOSED, QueueId, Transport};
use nvme::{Command, Fuse, Sgl, SglKind};
use wire::commands::*;
use wire::{Answer, Data, auth};
use zerocopy::IntoBytes;

use crate::authentication::{Standing, Step};
use crate::disk::{BLOCK, COUNTER, decode, encode};
use crate::model::{Model, Moment};
use crate::scenario::Tally;
use crate::system::System;

/// Statuses that promise that nothing changed: no namespace, write protected, reserved, and ANA.
const REFUSALS: [u16; 4] = [0x0b, 0x20, 0x83, 0x302];
const WRITE_EXCLUSIVE: u32 = 1 << 8;

/// What a command in flight is for.
#[derive(Debug)]
pub enum Purpose {
    Connect,
    Authenticate(Step),
    Enable,
    Read(u64, Moment),
    Compare(Range<u64>, u64, Moment),
    Write(usize, bool),
    Flush(Moment),
    FusedWrite,
    /// Whether this host holds the reservation if it succeeds, and who held it before.
    Reserve(bool, Option<u8>),
    Other,
}

pub struct Link {
    pub queue: QueueId,
    pub hello: Hello,
    pub ready: bool,
    pub standing: Standing,
    pub pending: BTreeMap<u16, Purpose>,
    /// The host has gone from it, or the target has.
    pub dead: bool,
    next_cid: u16,
}

pub struct Host {
    pub number: u8,
    pub transport: Transport,
    pub digests: u8,
    pub entries: u16,
    pub queues: u16,
    pub kato_ms: u32,
    /// The first that is not dead is the admin queue. Dead ones stay until the target knows.
    pub links: Vec<Link>,
    pub completed: u64,
}

/// What hosts share.
pub struct Stage {
    pub system: System,
    pub model: Model,
    pub tally: Tally,
    /// A reservation command is in flight.
    pub reserving: bool,
    /// One was lost, and may run at any time.
    pub doubtful: bool,
    /// Who took the reservation last.
    pub holder: Option<u8>,
}

impl Link {
    pub fn send(&mut self, stage: &Stage, mut command: Command, data: Data, purpose: Purpose) {
        self.next_cid = self.next_cid.wrapping_add(1);
        self.pending.insert(self.next_cid, purpose);
        command.cid = self.next_cid.into();
        let (world, key) = (&mut *stage.system.world.borrow_mut(), u32::from(self.next_cid));
        if let Some(socket) = world.sockets.get_mut(&self.queue) {
            return socket.host.send(command, data);
        }
        let Some(pair) = world.pairs.get_mut(&self.queue) else { return };
        let (buffer, tail) = match data {
            Data::None => (Vec::new(), &[][..]),
            Data::In(bytes) => (vec![0xee; bytes], &[][..]),
            Data::Out(bytes) => (bytes.into(), &[][..]),
            Data::InCapsule(bytes) if pair.commands.is_some() => (bytes.into(), &[][..]),
            Data::InCapsule(bytes) => (Vec::new(), bytes),
        };
        let kind = if key % 2 == 1 { SglKind::KEYED_INVALIDATE } else { SglKind::KEYED };
        command.sgl = match tail {
            [] => Sgl::keyed(kind, 0, buffer.len() as u32, key),
            _ => Sgl::unkeyed(SglKind::IN_CAPSULE, 0, tail.len() as u32),
        };
        pair.buffers.insert(key, buffer);
        pair.capsules.push_back([command.as_bytes(), tail].concat());
    }

    fn receive(&self, stage: &Stage) -> Option<Answer> {
        let world = &mut *stage.system.world.borrow_mut();
        if let Some(socket) = world.sockets.get_mut(&self.queue) {
            return socket.host.answer();
        }
        let pair = world.pairs.get_mut(&self.queue)?;
        let completion = pair.responses.pop_front()?;
        Some(Answer {
            completion,
            data: pair.buffers.remove(&completion.cid.get().into()).unwrap_or_default(),
        })
    }

    /// The queue has connected, and authenticated if it had to.
    fn begin(&mut self, stage: &Stage) {
        match self.hello.qid {
            0 => self.send(stage, configure(ENABLE), Data::None, Purpose::Enable),
            _ => self.ready = true,
        }
    }

    pub fn has_room(&self, count: usize) -> bool {
        self.ready && !self.dead && self.pending.len() + count < self.hello.entries.into()
    }

    /// With `tell`, the target hears of it at once; without, only by its own errors and timers.
    pub fn hang_up(&mut self, stage: &mut Stage, tell: bool) {
        self.dead = true;
        let (now, mut world) = (stage.system.now(), stage.system.world.borrow_mut());
        world.sockets.entry(self.queue).and_modify(|socket| socket.host_gone |= tell);
        world.pairs.entry(self.queue).and_modify(|pair| pair.host_gone = true);
        if tell && world.pairs.contains_key(&self.queue) {
            stage.system.control.target.queue_closed(self.queue, HOST_CLOSED, now);
        }
    }
}

impl Host {
    pub fn new(number: u8, transport: Transport, entries: u16, queues: u16) -> Self {
        Self {
            number,
            transport,
            digests: 0,
            entries,
            queues,
            kato_ms: 0,
            links: Vec::new(),
            completed: 0,
        }
    }

    fn open(&mut self, stage: &mut Stage, hello: Hello) {
        let (queue, (connect, data)) =
            (stage.system.open(self.transport, &hello, self.digests), hello.connect());
        let in_capsule = hello.qid % 2 == 1;
        let mut link = Link {
            queue,
            hello,
            ready: false,
            standing: Standing::Unasked,
            pending: BTreeMap::new(),
            dead: false,
            next_cid: 0,
        };
        link.send(
            stage,
            connect,
            if in_capsule { Data::InCapsule(&data) } else { Data::Out(&data) },
            Purpose::Connect,
        );
        self.links.push(link);
    }

    pub fn live(&mut self) -> impl Iterator<Item = &mut Link> {
        self.links.iter_mut().filter(|link| !link.dead)
    }

    pub fn connect(&mut self, stage: &mut Stage) {
        if self.live().next().is_none() {
            self.open(stage, Hello { kato_ms: self.kato_ms, ..Hello::admin(self.number) });
        }
    }

    pub fn hang_up(&mut self, stage: &mut Stage, tell: bool) {
        self.live().for_each(|link| link.hang_up(stage, tell));
    }

    /// The target has given a connection up, so its writes must not land after newer ones.
    pub fn bury(&mut self, stage: &mut Stage, queue: QueueId) {
        let Some(index) = self.links.iter().position(|link| link.queue == queue) else { return };
        let link = self.links.remove(index);
        for purpose in link.pending.into_values() {
            match purpose {
                Purpose::Write(write, _) => stage.model.end(write),
                Purpose::Reserve(..) => (stage.reserving, stage.doubtful) = (false, true),
                _ => {}
            }
        }
        stage.tally.disconnects += 1;
        if !link.dead {
            self.hang_up(stage, true);
        }
    }

    /// Takes the answers that have come, and returns whether there were any.
    pub fn listen(&mut self, stage: &mut Stage) -> bool {
        let mut any = false;
        for index in 0..self.links.len() {
            while !self.links[index].dead
                && let Some(answer) = self.links[index].receive(stage)
            {
                let purpose = self.links[index].pending.remove(&answer.completion.cid.get());
                self.take(stage, index, purpose.expect("a command completed twice"), &answer);
                any = true;
            }
        }
        any
    }

    fn take(&mut self, stage: &mut Stage, index: usize, purpose: Purpose, answer: &Answer) {
        let link = &mut self.links[index];
        self.completed += 1;
        *stage.tally.statuses.entry(answer.code()).or_default() += 1;
        match (purpose, answer.code()) {
            (Purpose::Connect, 0) => {
                link.hello.cntlid = answer.result() as u16;
                match auth::is_required(answer.result()) {
                    true => link.authenticate(stage, true),
                    false => link.begin(stage),
                }
            }
            (Purpose::Authenticate(step), 0) => {
                link.go_on_authenticating(stage, step, answer);
                if link.standing == Standing::Proven && !link.ready {
                    link.begin(stage);
                }
            }
            (Purpose::Enable, 0) => {
                link.ready = true;
                let hello = Hello { entries: self.entries, ..link.hello.clone() };
                (1..=self.queues).for_each(|qid| self.open(stage, hello.io(hello.cntlid, qid)));
            }
            (Purpose::Connect | Purpose::Authenticate(_) | Purpose::Enable, _) => {
                self.hang_up(stage, true)
            }
            (Purpose::Read(slba, issued), 0) => {
                (slba..)
                    .zip(decode(&answer.data))
                    .for_each(|(lba, value)| stage.model.check_read(lba, value, issued));
            }
            (Purpose::Compare(blocks, value, issued), 0) => {
                blocks.for_each(|lba| stage.model.check_read(lba, value, issued))
            }
            (Purpose::Compare(mut blocks, value, issued), 0x285) => {
                assert!(
                    blocks.any(|lba| stage.model.may_differ(lba, value, issued)),
                    "equal blocks failed a Compare"
                );
            }
            (Purpose::Write(write, fua), 0) => stage.model.acknowledge(write, fua),
            (Purpose::Write(write, _), code) if REFUSALS.contains(&code) => {
                stage.model.refuse(write)
            }
            (Purpose::Write(write, _), _) => stage.model.end(write),
            (Purpose::Flush(issued), 0) => stage.model.flushed(issued),
            (Purpose::FusedWrite, 0) => stage.tally.fused += 1,
            (Purpose::Reserve(holds, before), code) => {
                stage.reserving = false;
                if code != 0 && !stage.doubtful {
                    stage.system.world.borrow_mut().disk.exclusive = before;
                }
                if holds && code == 0 {
                    stage.holder = Some(self.number);
                    stage.system.world.borrow_mut().disk.exclusive =
                        stage.holder.filter(|_| !stage.doubtful);
                    stage.tally.reservations += 1;
                }
            }
            _ => {}
        }
    }

    pub fn keep_alive(&mut self, stage: &Stage) {
        if let Some(admin) = self.live().find(|link| link.hello.qid == 0 && link.has_room(1)) {
            admin.send(stage, command(KEEP_ALIVE, 0, &[]), Data::None, Purpose::Other);
        }
    }

    /// Sends a command of any kind on any queue that has room.
    pub fn act(&mut self, stage: &mut Stage, rng: &mut fastrand::Rng) {
        let number = self.number;
        let in_capsule_bytes = controller::limits::in_capsule_bytes(self.transport) as usize;
        let mut links: Vec<_> = self.live().filter(|link| link.has_room(2)).collect();
        let Some(link) = rng.choice(0..links.len()).map(|index| links.swap_remove(index)) else {
            return;
        };
        if link.standing == Standing::Proven && rng.u32(..30) == 0 {
            return link.authenticate(stage, rng.u32(..3) > 0);
        }
        if link.hello.qid == 0 {
            return match rng.u32(..60) {
                0 => link.send(stage, configure(0), Data::None, Purpose::Other),
                1..5 => link.send(stage, log(2, 1, 0, 512), Data::In(512), Purpose::Other),
                _ => {}
            };
        }
        // Most commands crowd into a few blocks, so that they meet.
        let count = match rng.u32(..60) {
            0 => rng.u64(257..290),
            1..6 => rng.u64(9..40),
            _ => rng.u64(1..4),
        };
        let slba = rng.u64(..8);
        let (range, value, now) =
            (slba..slba + count, stage.model.tick() << 8 | u64::from(number), stage.model.tick());
        let (plain, durable, inside) =
            (|opcode| blocks(opcode, 1, slba, count as u32), rng.u32(..5) == 0, rng.bool());
        let maybe_fua = |command| if durable { fua(command) } else { command };
        let filled = |value| encode(range.clone().map(|_| value));
        let send = |link: &mut Link, stage: &Stage, command, bytes: &[u8], purpose| {
            link.send(
                stage,
                command,
                if inside && bytes.len() <= in_capsule_bytes {
                    Data::InCapsule(bytes)
                } else {
                    Data::Out(bytes)
                },
                purpose,
            );
        };
        match rng.u32(..104) {
            0..30 => link.send(
                stage,
                plain(READ),
                Data::In(count as usize * BLOCK),
                Purpose::Read(slba, now),
            ),
            30..68 => {
                let write = stage.model.issue(range.clone(), Some(value));
                send(
                    link,
                    stage,
                    maybe_fua(plain(WRITE)),
                    &filled(value),
                    Purpose::Write(write, durable),
                );
            }
            68..78 => link.send(stage, command(FLUSH, 1, &[]), Data::None, Purpose::Flush(now)),
            78..81 => {
                let write = stage.model.issue(range, Some(0));
                link.send(
                    stage,
                    maybe_fua(plain(WRITE_ZEROES)),
                    Data::None,
                    Purpose::Write(write, durable),
                );
            }
            81..83 => {
                let (write, (command, list)) = (
                    stage.model.issue(range, Some(0)),
                    deallocate(1, &[(slba, 1), (slba + 1, count as u32 - 1)]),
                );
                send(link, stage, command, &list, Purpose::Write(write, false));
            }
            83..85 if count < 100 => {
                let (write, (command, list)) = (
                    stage.model.issue(100 + slba..100 + slba + count, None),
                    copy(1, 100 + slba, &[(slba, count as u32)]),
                );
                send(link, stage, maybe_fua(command), &list, Purpose::Write(write, durable));
            }
            83..89 => {
                let present = stage.system.world.borrow().disk.value(slba);
                send(
                    link,
                    stage,
                    plain(COMPARE),
                    &filled(present),
                    Purpose::Compare(range.clone(), present, now),
                );
            }
            89..96 => {
                let old = stage.system.world.borrow().disk.value(COUNTER);
                let new = encode([((old >> 8) + 1) << 8 | u64::from(number)].into_iter());
                send(
                    link,
                    stage,
                    fused(blocks(COMPARE, 1, COUNTER, 1), Fuse::FIRST),
                    &encode([old].into_iter()),
                    Purpose::Other,
                );
                let data = if rng.bool() { Data::InCapsule(&new) } else { Data::Out(&new) };
                link.send(
                    stage,
                    fused(blocks(WRITE, 1, COUNTER, 1), Fuse::SECOND),
                    data,
                    Purpose::FusedWrite,
                );
            }
            _ if !std::mem::replace(&mut stage.reserving, true) => {
                let (key, holder) = (number.into(), stage.system.world.borrow().disk.exclusive);
                let ((command, keys), holds) = match (rng.u32(..5), stage.holder) {
                    (0 | 1, _) => (reservation(REGISTER, rng.u32(2..4) << 30, &[0, key]), false),
                    (_, None) => (reservation(ACQUIRE, WRITE_EXCLUSIVE, &[key, 0]), true),
                    (2, Some(own)) if own == number => {
                        stage.holder = None;
                        (reservation(RELEASE, WRITE_EXCLUSIVE, &[key]), false)
                    }
                    (_, Some(own)) if own == number => {
                        (reservation(ACQUIRE, WRITE_EXCLUSIVE, &[key, 0]), true)
                    }
                    // Preempting a host that only seemed to hold it takes nothing over.
                    (action, Some(other)) => (
                        reservation(
                            ACQUIRE,
                            WRITE_EXCLUSIVE | (2 - action % 2),
                            &[key, other.into()],
                        ),
                        holder == Some(other) || stage.doubtful,
                    ),
                };
                // A registration cannot end a reservation; after the others it is in doubt.
                if command.opcode != REGISTER {
                    stage.system.world.borrow_mut().disk.exclusive = None;
                }
                send(link, stage, command, &keys, Purpose::Reserve(holds, holder));
            }
            _ => {}
        }
    }
}
