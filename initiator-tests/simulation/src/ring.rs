//! A ring whose operations end in any order, short or failed, on a simulated disk and sockets.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use controller::QueueId;
use controller::io::Extent;
use engine::{Backing, Done, Memory, Op, Place, Ring, Source, Span};
use wire::tcp::Protocol;

use crate::disk::BLOCK;
use crate::drive;
use crate::world::{DiskOp, Node, Shared, World};

/// Stores from this ID on never answer.
pub const FIRST_STUCK_STORE: u64 = 1 << 40;

#[derive(Default)]
pub struct Socket {
    pub host: Protocol,
    pub host_gone: bool,
    pub shut: bool,
    /// The host reads nothing.
    pub deaf: bool,
    pub to_target: VecDeque<u8>,
    /// The reactor, its index for the queue, and its staging memory.
    open: Option<(usize, u32, Memory)>,
    receive: Option<Place>,
    send: Vec<Place>,
}

/// A piece of a payload that a socket has kept, and what it held then.
pub struct Loan {
    socket: QueueId,
    done: Done,
    span: Span,
    bytes: Vec<u8>,
}

pub struct SimRing {
    pub world: Shared,
    pub node: usize,
    pub sockets: BTreeMap<u32, QueueId>,
    /// The reactor's indexes of the stores that never answer.
    pub stuck: BTreeSet<u32>,
}

fn pooled(places: &[Place]) -> impl Iterator<Item = Span> {
    places.iter().filter_map(|place| match *place {
        Place::Pool(span) | Place::Lent(span, _) => Some(span),
        Place::Staging(_) => None,
    })
}

fn resolve<'a>(node: &'a Node, staging: &'a Memory, place: Place) -> (&'a Memory, Span) {
    match place {
        Place::Pool(span) | Place::Lent(span, _) => (&node.memory, span),
        Place::Staging(span) => (staging, span),
    }
}

impl World {
    /// Ends one of a reactor's disk operations, or the oldest. Returns whether there was any.
    pub fn serve_disk(&mut self, n: usize, in_order: bool) -> bool {
        if self.disk.stalled || self.nodes[n].at_disk.is_empty() {
            return false;
        }
        let index = if in_order { 0 } else { self.rng.usize(..self.nodes[n].at_disk.len()) };
        let DiskOp { request, op, covers } = self.nodes[n].at_disk.remove(index);
        let errnos = [libc::EIO, libc::ENOSPC, libc::EAGAIN, backend::NOT_BEGUN];
        let errno = self.fault(32).then(|| errnos[self.rng.usize(..errnos.len())]);
        let (short, unsupported, lose) = (self.fault(6), self.fault(3), self.fault(150));
        let mut part = |span: Span| {
            span.part(
                0,
                if short {
                    self.rng.u32(1..=span.length / BLOCK as u32) * BLOCK as u32
                } else {
                    span.length
                },
            )
        };
        let node = &mut self.nodes[n];
        let result = match op {
            Op::Read { to, offset } => {
                let done = part(to);
                node.release(to);
                if errno.is_none() {
                    node.memory.write(
                        to.offset,
                        &self.disk.read(Extent { offset, bytes: done.length.into() }),
                    );
                }
                errno.map_or(done.length as i32, |errno| -errno)
            }
            Op::Write { from, offset, durable } => {
                let done = part(from);
                node.release(from);
                if errno.is_none() {
                    // Copies write from scratch space, a page into their buffer.
                    self.disk.write(offset, &node.bytes(done), durable, from.offset % 8192 != 0);
                }
                errno.map_or(done.length as i32, |errno| -errno)
            }
            Op::Sync | Op::Clear(..) if errno == Some(backend::NOT_BEGUN) => -backend::NOT_BEGUN,
            Op::Sync if self.disk.sync(n, covers, lose) => 0,
            Op::Sync => -libc::EIO,
            Op::Clear(..) if unsupported => -libc::EOPNOTSUPP,
            Op::Clear(_, extent) => {
                self.disk.write(extent.offset, &vec![0; extent.bytes as usize], false, false);
                0
            }
            Op::Nvme(command, data) => {
                node.release(data);
                self.serve_drive(n, command, data, covers)
            }
        };
        self.nodes[n].done.push_back(Done { source: Source::Disk(request), result, extra: 0 });
        true
    }

    /// The stores that never answer fail all that they have.
    pub fn unstick(&mut self) {
        for node in &mut self.nodes {
            for DiskOp { request, op, .. } in std::mem::take(&mut node.stuck) {
                if let Op::Read { to: span, .. } | Op::Write { from: span, .. } = op {
                    node.release(span);
                }
                node.done.push_back(Done {
                    source: Source::Disk(request),
                    result: -libc::EIO,
                    extra: 0,
                });
            }
        }
    }

    /// Gives back one of a reactor's loans. Returns whether there was any that could be.
    pub fn return_loan(&mut self, n: usize) -> bool {
        let node = &mut self.nodes[n];
        // A host that has gone acknowledges nothing, so its socket must be closed first.
        let stuck = |loan: &Loan| {
            self.keeps_loans || self.sockets.get(&loan.socket).is_some_and(|s| s.host_gone)
        };
        let free: Vec<_> = (0..node.loans.len()).filter(|&at| !stuck(&node.loans[at])).collect();
        let Some(at) = self.rng.choice(free) else { return false };
        let Loan { done, span, bytes, .. } = node.loans.swap_remove(at);
        assert!(node.bytes(span) == bytes, "a buffer changed while a socket had it");
        node.release(span);
        node.done.push_back(done);
        true
    }

    /// Moves some bytes each way. Returns whether anything happened.
    pub fn serve_socket(&mut self, queue: QueueId) -> bool {
        let most = if self.fault(2) { 1 << self.rng.u32(..14) } else { u32::MAX };
        let copies = self.fault(4);
        let Some(socket) = self.sockets.get_mut(&queue) else { return false };
        let Some((n, q, staging)) = &socket.open else { return false };
        let (node, ended, mut any) = (&mut self.nodes[*n], socket.shut || socket.host_gone, false);
        socket.to_target.extend(socket.host.outgoing.drain(..));
        if let Some(place) = socket.receive.take_if(|_| ended || !socket.to_target.is_empty()) {
            let (memory, span) = resolve(node, staging, place);
            let count = span.length.min(most).min(socket.to_target.len() as u32);
            memory
                .write(span.offset, &socket.to_target.drain(..count as usize).collect::<Vec<_>>());
            pooled(&[place]).for_each(|span| node.release(span));
            node.done.push_back(Done {
                source: Source::Receive(*q),
                result: count as i32,
                extra: 0,
            });
            any = true;
        }
        if !socket.send.is_empty() && (ended || !socket.deaf) {
            let (incoming, mut count) = (&mut socket.host.incoming, 0);
            for &place in socket.send.iter().filter(|_| !ended) {
                let (memory, span) = resolve(node, staging, place);
                let (start, length) = (incoming.len(), span.length.min(most - count));
                incoming.resize(start + length as usize, 0);
                memory.read(span.offset, &mut incoming[start..]);
                count += length;
            }
            let parts = std::mem::take(&mut socket.send);
            pooled(&parts).for_each(|span| node.release(span));
            let mut kept = false;
            if let (Place::Lent(whole, number), false) = (parts[0], copies) {
                let span = whole.part(0, count);
                let done = Done { source: Source::Returned(*q), result: 0, extra: number.into() };
                node.hold(span, false);
                node.loans.push(Loan { socket: queue, done, span, bytes: node.bytes(span) });
                kept = true;
            }
            node.done.push_back(Done {
                source: Source::Send(*q),
                result: if ended { -libc::EPIPE } else { count as i32 },
                extra: kept.into(),
            });
            any = true;
        }
        any
    }
}

impl SimRing {
    fn with<T>(&self, q: u32, act: impl FnOnce(&mut Socket, &mut Node) -> T) -> T {
        let world = &mut *self.world.borrow_mut();
        act(world.sockets.get_mut(&self.sockets[&q]).unwrap(), &mut world.nodes[self.node])
    }
}

impl Ring for SimRing {
    type Socket = QueueId;

    fn now_ns(&mut self) -> u64 {
        self.world.borrow().now_ns
    }

    fn attach(&mut self, index: u32, store: &Backing) {
        self.stuck.extend((store.id.0 >= FIRST_STUCK_STORE).then_some(index));
    }

    fn detach(&mut self, index: u32) {
        self.stuck.remove(&index);
    }

    fn push(&mut self, request: u32, store: u32, op: Op) {
        let world = &mut *self.world.borrow_mut();
        let node = &mut world.nodes[self.node];
        if let Op::Read { to: span, .. } | Op::Write { from: span, .. } = op {
            node.hold(span, matches!(op, Op::Read { .. }));
        }
        if let Op::Nvme(command, data) = op {
            node.hold(data, drive::fills(&command));
        }
        let place = if self.stuck.contains(&store) { &mut node.stuck } else { &mut node.at_disk };
        place.push(DiskOp { request, op, covers: world.disk.version });
    }

    fn watch(&mut self, _: u32, _: i32) {}

    fn unwatch(&mut self, _: u32) {}

    fn open_socket(&mut self, q: u32, queue: QueueId, staging: &Memory) {
        self.sockets.insert(q, queue);
        self.with(q, |socket, _| socket.open = Some((self.node, q, staging.clone())));
    }

    fn receive(&mut self, q: u32, to: Place, _: bool) {
        self.with(q, |socket, node| {
            pooled(&[to]).for_each(|span| node.hold(span, true));
            assert!(socket.receive.replace(to).is_none());
        });
    }

    fn send(&mut self, q: u32, parts: &[Place]) {
        let before_loan = parts.iter().position(|part| matches!(part, Place::Lent(..)));
        let parts = &parts[..before_loan.unwrap_or(parts.len()).max(1)];
        self.with(q, |socket, node| {
            pooled(parts).for_each(|span| node.hold(span, false));
            assert!(std::mem::replace(&mut socket.send, parts.into()).is_empty());
        });
    }

    fn shut_down(&mut self, q: u32, _: &[u8]) {
        self.with(q, |socket, _| socket.shut = true);
        self.world.borrow_mut().known_dead.push(self.sockets[&q]);
    }

    fn close_socket(&mut self, q: u32) {
        self.with(q, |socket, _| {
            assert!(socket.receive.is_none() && socket.send.is_empty(), "a busy socket was closed")
        });
        self.world.borrow_mut().sockets.remove(&self.sockets.remove(&q).unwrap());
    }

    fn enter(&mut self, _: Option<u64>) {}

    fn reap(&mut self, into: &mut Vec<Done>) {
        let done = &mut self.world.borrow_mut().nodes[self.node].done;
        into.extend(done.drain(..done.len().min(into.capacity() - into.len())));
    }
}
