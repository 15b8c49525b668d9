//! An RDMA device that works at its own pace, and checks the rules that a real one has.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use controller::QueueId;
use engine::{COMMAND_RECEIVE, Fabric, FabricTraits, Remote, Span, WorkCompletion};
use nvme::{Command, Completion};
use zerocopy::transmute;

use crate::world::{Node, Shared, World};

const LENGTH_ERROR: u32 = 1;
const ACCESS_ERROR: u32 = 10;
const RETRIES_EXCEEDED: u32 = 12;

pub type Receive = (u64, [Span; 2]);

pub struct Work {
    id: u64,
    kind: Kind,
    signalled: bool,
}

enum Kind {
    Write(Span, Remote),
    Read(Span, Remote),
    /// The same two, in the pair's window.
    WriteThrough(Span, Remote),
    ReadThrough(Span, Remote),
    Send([u8; 16], Option<u32>),
}

#[derive(Default)]
pub struct Pair {
    pub node: usize,
    pub shared_receives: bool,
    pub loses_receives: bool,
    pub send_entries: usize,
    pub max_reads: usize,
    /// Only a crew may fail it.
    pub delegated: bool,
    pub accepted: bool,
    pub host_gone: bool,
    pub failed: bool,
    /// It has failed, and the event that says so has yet to be delivered.
    pub owes_last_wqe: bool,
    pub capsules: VecDeque<Vec<u8>>,
    pub responses: VecDeque<Completion>,
    /// The host's buffers, by key.
    pub buffers: BTreeMap<u32, Vec<u8>>,
    /// If it posts receives of its own that hold only a command: what has come in them.
    pub commands: Option<VecDeque<[u8; 64]>>,
    pub posted_commands: u32,
    taken_commands: u32,
    /// If it is not empty, the pair reaches nothing else.
    pub window: Vec<u8>,
    own: VecDeque<Receive>,
    /// The receive that a capsule has begun to fill.
    filling: Option<Receive>,
    work: VecDeque<Work>,
    /// Work that has run but keeps its slot, since no completion has followed it.
    unsignalled: usize,
}

fn release(node: &mut Node, work: &Work) {
    if let Kind::Write(span, _) | Kind::Read(span, _) = work.kind {
        node.release(span);
    }
}

fn part(bytes: &mut [u8], offset: impl Into<u64>, length: u32) -> Option<&mut [u8]> {
    bytes.get_mut(offset.into() as usize..)?.get_mut(..length as usize)
}

impl Pair {
    fn receive_command(&mut self, node: &mut Node, number: u32) -> bool {
        let Some(left) = self.posted_commands.checked_sub(1) else { return false };
        self.posted_commands = left;
        let (capsule, mut command) = (self.capsules.pop_front().unwrap(), [0; 64]);
        let fits = part(&mut command, 0u32, capsule.len() as u32)
            .map(|own| own.copy_from_slice(&capsule))
            .is_some();
        let status = if fits { 0 } else { LENGTH_ERROR };
        node.cq.push_back(WorkCompletion::new(
            COMMAND_RECEIVE,
            status,
            number,
            capsule.len() as u32,
        ));
        match fits {
            true => self.commands.as_mut().unwrap().push_back(command),
            false => self.fail(node, number),
        }
        true
    }

    /// The two ends of a transfer through the window, if the host's buffer holds it.
    fn ends(&mut self, own: Span, remote: Remote) -> Option<(&mut [u8], &mut [u8])> {
        let window = part(&mut self.window, own.offset, own.length).expect("it is in the window");
        Some((window, part(self.buffers.get_mut(&remote.key)?, remote.address, own.length)?))
    }

    fn fail(&mut self, node: &mut Node, number: u32) {
        if std::mem::replace(&mut self.failed, true) {
            return;
        }
        let lost = self.filling.take_if(|_| self.shared_receives && self.loses_receives);
        lost.into_iter().flat_map(|(_, spans)| spans).for_each(|span| node.release(span));
        for (id, spans) in self.filling.take().into_iter().chain(self.own.drain(..)) {
            spans.into_iter().for_each(|span| node.release(span));
            node.cq.push_back(WorkCompletion::new(id, WorkCompletion::FLUSHED, number, 0xdead));
        }
        self.owes_last_wqe = true;
    }
}

impl World {
    /// Moves a capsule towards the target. Returns whether anything happened.
    pub fn deliver(&mut self, queue: QueueId) -> bool {
        let Some(pair) = self
            .pairs
            .get_mut(&queue)
            .filter(|p| p.accepted && !p.failed && !p.capsules.is_empty())
        else {
            return false;
        };
        let node = &mut self.nodes[pair.node];
        if pair.commands.is_some() {
            return pair.receive_command(node, queue.0 as u32);
        }
        let Some((id, spans)) = pair.filling.take() else {
            pair.filling =
                if pair.shared_receives { node.srq.pop_front() } else { pair.own.pop_front() };
            return pair.filling.is_some();
        };
        let capsule = pair.capsules.pop_front().unwrap();
        let (command, data) = capsule.split_at(capsule.len().min(64));
        let fits = data.len() <= spans[1].length as usize;
        spans.into_iter().for_each(|span| node.release(span));
        node.cq.push_back(WorkCompletion::new(
            id,
            if fits { 0 } else { LENGTH_ERROR },
            queue.0 as u32,
            capsule.len() as u32,
        ));
        if fits {
            node.memory.write(spans[0].offset, command);
            node.memory.write(spans[1].offset, data);
        } else {
            pair.fail(node, queue.0 as u32);
        }
        true
    }

    /// Runs the oldest work of a pair, or as siw may, what follows its READs. Returns whether there was any.
    pub fn work(&mut self, queue: QueueId) -> bool {
        let (broken, overtakes) = (self.fault(1500), self.fault(3));
        let Some(pair) = self.pairs.get_mut(&queue) else { return false };
        let waits = |work: &Work| overtakes && matches!(work.kind, Kind::ReadThrough(..));
        let next = pair.work.iter().position(|work| !waits(work)).unwrap_or(0);
        let (node, Some(work)) = (&mut self.nodes[pair.node], pair.work.remove(next)) else {
            return false;
        };
        release(node, &work);
        let mut buffer = |remote: Remote, span: Span| {
            pair.buffers.remove(&remote.key).filter(|own| own.len() == span.length as usize)
        };
        let status = match work.kind {
            _ if pair.failed => WorkCompletion::FLUSHED,
            _ if pair.host_gone || broken => RETRIES_EXCEEDED,
            Kind::Write(span, to) => buffer(to, span).map_or(ACCESS_ERROR, |_| {
                pair.buffers.insert(to.key, node.bytes(span));
                0
            }),
            Kind::Read(span, from) => buffer(from, span).map_or(ACCESS_ERROR, |bytes| {
                node.memory.write(span.offset, &bytes);
                0
            }),
            Kind::WriteThrough(span, to) => {
                pair.ends(span, to).map_or(ACCESS_ERROR, |(own, host)| {
                    host.copy_from_slice(own);
                    0
                })
            }
            Kind::ReadThrough(span, from) => {
                pair.ends(span, from).map_or(ACCESS_ERROR, |(own, host)| {
                    own.copy_from_slice(host);
                    0
                })
            }
            Kind::Send(message, invalidate) => {
                let response: Completion = transmute!(message);
                // Hosts key a buffer by its command's ID, and ask for invalidation with odd ones.
                let own = u32::from(response.cid.get());
                assert!(
                    invalidate.is_none_or(|key| key == own && key % 2 == 1) || !self.faults,
                    "the wrong key was invalidated"
                );
                pair.responses.push_back(response);
                0
            }
        };
        pair.unsignalled += 1;
        if work.signalled || status != 0 {
            pair.unsignalled = 0;
            node.cq.push_back(WorkCompletion::new(work.id, status, queue.0 as u32, 0));
        }
        if status != 0 {
            pair.fail(node, queue.0 as u32);
        }
        true
    }
}

/// The target's end of a [`Pair`]. Dropping it destroys the pair.
pub struct Qp(pub Shared, pub QueueId);

impl Qp {
    pub fn fail(&self) {
        let world = &mut *self.0.borrow_mut();
        let pair = world.pairs.get_mut(&self.1).unwrap();
        pair.fail(&mut world.nodes[pair.node], self.1.0 as u32);
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        let Ok(mut world) = self.0.try_borrow_mut() else { return };
        let Some(pair) = world.pairs.remove(&self.1) else { return };
        let node = &mut world.nodes[pair.node];
        pair.work.iter().for_each(|work| release(node, work));
        // As mlx5 does, it takes the pair's completions out of the queue.
        node.cq.retain(|completion| completion.qp_number() != self.1.0 as u32);
    }
}

pub struct Nic {
    pub world: Shared,
    pub node: usize,
    pub traits: FabricTraits,
    pub most_receives: u32,
    pub chain: Vec<Work>,
}

impl Nic {
    fn check_free(&self, qp: &Qp, span: Span) {
        for work in self.world.borrow().pairs[&qp.1].work.iter().chain(&self.chain) {
            if let Kind::WriteThrough(other, _) | Kind::ReadThrough(other, _) = work.kind {
                let apart = span.offset >= other.offset + other.length
                    || other.offset >= span.offset + span.length;
                assert!(apart, "a window was reused while the device had it");
            }
        }
    }

    fn gather(&mut self, id: u64, kind: Kind) {
        self.chain.push(Work { id, kind, signalled: false });
    }
}

impl Fabric for Nic {
    type Qp = Qp;

    fn traits(&self) -> FabricTraits {
        self.traits
    }

    fn qp_number(qp: &Qp) -> u32 {
        qp.1.0 as u32
    }

    fn poll(&mut self, into: &mut Vec<WorkCompletion>) {
        let cq = &mut self.world.borrow_mut().nodes[self.node].cq;
        assert!(cq.len() <= self.traits.cq_entries as usize, "the completion queue overflowed");
        into.clear();
        into.extend(cq.drain(..cq.len().min(into.capacity())));
    }

    fn post_receives(
        &mut self,
        qp: Option<&Qp>,
        receives: impl Iterator<Item = Receive>,
    ) -> io::Result<()> {
        let world = &mut *self.world.borrow_mut();
        let node = &mut world.nodes[self.node];
        for (id, spans) in receives {
            match qp.map(|qp| (world.pairs.get_mut(&qp.1).unwrap(), qp.1.0 as u32)) {
                Some((pair, number)) if pair.failed => {
                    node.cq.push_back(WorkCompletion::new(id, WorkCompletion::FLUSHED, number, 0));
                    continue;
                }
                Some((pair, _)) => pair.own.push_back((id, spans)),
                None => node.srq.push_back((id, spans)),
            }
            spans.into_iter().for_each(|span| node.hold(span, true));
        }
        assert!(
            node.srq.len() <= self.max_shared_receives() as usize,
            "the receive queue overflowed"
        );
        Ok(())
    }

    fn write(&mut self, id: u64, from: Span, to: Remote) {
        self.gather(id, Kind::Write(from, to));
    }

    fn read(&mut self, id: u64, to: Span, from: Remote) {
        self.gather(id, Kind::Read(to, from));
    }

    fn send(&mut self, id: u64, message: [u8; 16], invalidate: Option<u32>) {
        self.gather(id, Kind::Send(message, invalidate));
    }

    fn signal(&mut self) {
        self.chain.last_mut().unwrap().signalled = true;
    }

    fn post(&mut self, qp: &mut Qp) -> io::Result<()> {
        let world = &mut *self.world.borrow_mut();
        let pair = world.pairs.get_mut(&qp.1).unwrap();
        pair.posted_commands += std::mem::take(&mut pair.taken_commands);
        for work in self.chain.drain(..) {
            if let Kind::Write(span, _) | Kind::Read(span, _) = work.kind {
                assert!(pair.window.is_empty(), "a pair with a window used the pool");
                let covers = |own: &Span| {
                    own.offset <= span.offset
                        && span.offset + span.length <= own.offset + own.length
                };
                let reaches = world.nodes[self.node].registered.iter().any(covers);
                assert!(reaches, "work used memory that is not registered");
                world.nodes[self.node].hold(span, matches!(work.kind, Kind::Read(..)));
            }
            pair.work.push_back(work);
        }
        assert!(
            pair.work.len() + pair.unsignalled <= pair.send_entries,
            "the send queue overflowed"
        );
        let is_full = pair.work.len() + pair.unsignalled + 2 > pair.send_entries;
        let will_empty = pair.work.iter().any(|work| work.signalled);
        assert!(!is_full || will_empty, "the send queue filled with unsignalled work");
        let is_read = |work: &&Work| matches!(work.kind, Kind::Read(..) | Kind::ReadThrough(..));
        let reads = pair.work.iter().filter(is_read).count();
        assert!(reads <= pair.max_reads, "more RDMA READs are outstanding than the host allows");
        Ok(())
    }

    fn register(&mut self, extent: Span) -> bool {
        let world = &mut *self.world.borrow_mut();
        let accepted = !world.fault(4);
        world.nodes[self.node].registered.extend(accepted.then_some(extent));
        accepted
    }

    fn max_shared_receives(&self) -> u32 {
        self.most_receives.max(self.traits.shared_receives)
    }

    fn take_command(&mut self, qp: &mut Qp, _: u64) -> Command {
        let world = &mut *self.world.borrow_mut();
        let pair = world.pairs.get_mut(&qp.1).unwrap();
        pair.taken_commands += 1;
        transmute!(pair.commands.as_mut().unwrap().pop_front().unwrap())
    }

    fn window_bytes(qp: &Qp) -> u32 {
        qp.0.borrow().pairs[&qp.1].window.len() as u32
    }

    fn write_through(&mut self, id: u64, qp: &mut Qp, (offset, data): (u32, &[u8]), to: Remote) {
        let span = Span { offset, length: data.len() as u32 };
        self.check_free(qp, span);
        let mut world = qp.0.borrow_mut();
        let window = &mut world.pairs.get_mut(&qp.1).unwrap().window;
        part(window, offset, span.length).unwrap().copy_from_slice(data);
        self.gather(id, Kind::WriteThrough(span, to));
    }

    fn read_through(&mut self, id: u64, qp: &Qp, to: Span, from: Remote) {
        self.check_free(qp, to);
        self.gather(id, Kind::ReadThrough(to, from));
    }

    fn copy_from_window(qp: &Qp, offset: u32, to: &mut [u8]) {
        let mut world = qp.0.borrow_mut();
        let window = &mut world.pairs.get_mut(&qp.1).unwrap().window;
        let from = part(window, offset, to.len() as u32).unwrap();
        to.copy_from_slice(from);
        // Its host may write there at any time.
        from.fill(0xbd);
    }

    fn fail(&mut self, qp: &Qp) {
        let delegated = self.world.borrow().pairs[&qp.1].delegated;
        assert!(!delegated, "a reactor waited for firmware");
        qp.fail();
    }

    fn arm(&mut self) {}

    fn acknowledge(&mut self) {}

    fn descriptor(&self) -> i32 {
        -1
    }
}
