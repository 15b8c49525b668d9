//! Everything around the target: its devices, and the far ends of its connections.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use controller::QueueId;
use engine::{Done, Memory, Op, Span, WorkCompletion};

use crate::disk::Disk;
use crate::nic::{Pair, Receive};
use crate::ring::{Loan, Socket};

pub type Shared = Rc<RefCell<World>>;

pub struct World {
    pub rng: fastrand::Rng,
    pub now_ns: u64,
    /// Whether devices misbehave.
    pub faults: bool,
    /// Sockets give nothing back for now, as when hosts are slow to acknowledge.
    pub keeps_loans: bool,
    pub nodes: Vec<Node>,
    pub pairs: BTreeMap<QueueId, Pair>,
    pub sockets: BTreeMap<QueueId, Socket>,
    pub disk: Disk,
    /// Commands that a drive's reset has handed back.
    pub resets: u64,
    /// Connections that the target has been seen to give up.
    pub known_dead: Vec<QueueId>,
}

/// The devices of one reactor.
pub struct Node {
    pub memory: Memory,
    pub cq: VecDeque<WorkCompletion>,
    pub srq: VecDeque<Receive>,
    pub at_disk: Vec<DiskOp>,
    /// At the stores that never answer.
    pub stuck: Vec<DiskOp>,
    /// The parts of the pool that the NIC can reach.
    pub registered: Vec<Span>,
    pub done: VecDeque<Done>,
    pub loans: Vec<Loan>,
    holds: Vec<Hold>,
}

pub struct DiskOp {
    pub request: u32,
    pub op: Op,
    /// For a sync, the newest write that it covers.
    pub covers: u64,
}

/// A part of the pool that a device has.
struct Hold {
    span: Span,
    fills: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (nodes, pairs, sockets, known_dead, faults, keeps_loans) = Default::default();
        let (rng, now_ns, disk) = (fastrand::Rng::with_seed(seed), 1 << 30, Disk::new());
        Self {
            rng,
            now_ns,
            faults,
            keeps_loans,
            nodes,
            pairs,
            sockets,
            disk,
            resets: 0,
            known_dead,
        }
    }

    /// True one time in `n`, while there are faults.
    pub fn fault(&mut self, n: u32) -> bool {
        self.faults && self.rng.u32(..n) == 0
    }
}

impl Node {
    pub fn new(memory: Memory) -> Self {
        let (cq, srq, done, at_disk, stuck, loans, holds) = Default::default();
        let registered = vec![Span { offset: 0, length: memory.bytes() as u32 }];
        Self { memory, cq, srq, at_disk, stuck, registered, done, loans, holds }
    }

    /// A device gets a span, to fill or to read. Only the shared zeroes may be lent twice, and
    /// those are checked when they are read.
    pub fn hold(&mut self, span: Span, fills: bool) {
        let meets = |other: Span| {
            span.offset < other.offset + other.length && other.offset < span.offset + span.length
        };
        let clash = self.holds.iter().any(|hold| meets(hold.span) && (fills || hold.fills));
        assert!(!clash, "a buffer was reused while a device held it");
        self.holds.push(Hold { span, fills });
    }

    pub fn release(&mut self, span: Span) {
        let index = self.holds.iter().position(|hold| hold.span == span).expect("it is held");
        self.holds.swap_remove(index);
    }

    pub fn bytes(&self, span: Span) -> Vec<u8> {
        let mut bytes = vec![0; span.length as usize];
        self.memory.read(span.offset, &mut bytes);
        bytes
    }
}
