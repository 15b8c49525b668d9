//! All that a reactor knows, apart from its transports.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use controller::io::{Access, Extent, Kind};
use controller::{ControllerId, Geometry, QueueId, VolumeId};
use nvme::Status;
use rustc_hash::FxHashMap;
use verbs::Memory;

use super::request::{List, Requests};
use super::sampler::Sampler;
use super::table::Table;
use crate::limiter::Limiter;
use crate::message::Report;
use crate::pool::CLASSES;
use crate::*;

/// The index of the host and of the disk that commands for the control plane count against.
pub const NOBODY: u32 = 0;

/// Buffers held, of each class.
pub type Held = [u32; CLASSES];

pub struct Core<P: Platform> {
    pub index: usize,
    pub ring: P::Ring,
    pub pool: Pool,
    /// The time at the start of this turn.
    pub now_ns: u64,
    pub requests: Requests,
    pub queues: Table<Queue>,
    pub nexuses: Table<Nexus>,
    pub hosts: Table<Host>,
    pub disks: Table<Disk>,
    pub queue_ids: FxHashMap<QueueId, u32>,
    pub host_ids: FxHashMap<ControllerId, u32>,
    pub disk_ids: FxHashMap<VolumeId, u32>,
    /// Queues for which their transport has work.
    pub dirty: Vec<u32>,
    /// Nexuses with waiting requests, in the order of their turns.
    pub waiting: VecDeque<u32>,
    /// The classes that ran out. Newcomers then wait their turn too.
    pub starved: [bool; CLASSES],
    /// When a waiting request may next be able to start.
    pub retry_at_ns: u64,
    /// Requests that the control plane has. Those for events stay there for good.
    pub forwarded: usize,
    /// The data of requests in the role of reply.
    pub replies: FxHashMap<u32, Vec<u8>>,
    pub events: Arc<Mailbox<Event<P>>>,
    pub reported: bool,
}

#[derive(Default)]
pub struct Queue {
    pub id: u64,
    pub tcp: bool,
    pub qid: u16,
    pub entries: u16,
    pub head: u16,
    /// All ones if the host turned flow control off, since SQHD must then be.
    pub head_mask: u16,
    /// Commands not yet answered.
    pub outstanding: u16,
    /// Slots in use, which last until the answer is delivered.
    pub requests: u32,
    pub reserved: u32,
    /// `NOBODY` until its block commands may be served.
    pub host: u32,
    /// For its commands to the control plane.
    pub nexus: u32,
    /// A fused command that awaits its second half.
    pub first_half: Option<u32>,
    pub fetches: List,
    pub responses: List,
    pub dirty: bool,
    pub closed: bool,
    /// Its transport is done with it.
    pub released: bool,
    /// For in-capsule data that must wait, with its free places.
    pub spill: Option<Memory>,
    pub spill_free: Vec<u16>,
}

impl Queue {
    #[inline]
    pub fn has_room(&self) -> bool {
        !self.closed && self.outstanding < self.entries
    }

    #[inline]
    pub fn arrive(&mut self) {
        self.outstanding += 1;
        self.requests += 1;
        self.head = if self.head + 1 == self.entries { 0 } else { self.head + 1 };
    }
}

/// One controller's use of one namespace: the unit of rights, order, fairness and counting.
pub struct Nexus {
    pub access: Access,
    pub host: u32,
    pub disk: u32,
    pub requests: u32,
    pub held: Held,
    pub waiting: List,
    /// It is in `Core::waiting`.
    pub listed: bool,
    /// When the limiters let the first waiting request start.
    pub start_at_ns: Option<u64>,
    /// It goes with its last request.
    pub detached: bool,
    /// Commands and their bytes, by kind, which is quicker than sorting them into `counters`.
    pub successes: [u64; KINDS],
    pub bytes: [u64; KINDS],
    pub counters: Counters,
    pub sampler: Sampler,
}

const KINDS: usize = Kind::ZoneAppend as usize + 1;

impl Nexus {
    #[inline]
    pub fn succeeded(&mut self, kind: Kind, bytes: u32) {
        self.successes[kind as usize] += 1;
        self.bytes[kind as usize] += u64::from(bytes);
    }

    pub fn totals(&self) -> Counters {
        let [(reads, writes), (read_bytes, written_bytes)] =
            [self.successes, self.bytes].map(|of| {
                (of[Kind::Read as usize], of[Kind::Write as usize] + of[Kind::ZoneAppend as usize])
            });
        let others = self.successes.iter().sum::<u64>() - reads - writes;
        Counters { reads, read_bytes, writes, written_bytes, others, ..self.counters.clone() }
    }
}

impl Default for Nexus {
    fn default() -> Self {
        Self {
            access: Access::refused(Status::INVALID_NAMESPACE),
            host: NOBODY,
            disk: NOBODY,
            requests: 0,
            held: Held::default(),
            waiting: List::default(),
            listed: false,
            start_at_ns: None,
            detached: false,
            successes: Default::default(),
            bytes: Default::default(),
            counters: Counters::default(),
            sampler: Sampler::default(),
        }
    }
}

/// A controller.
#[derive(Default)]
pub struct Host {
    pub id: Option<ControllerId>,
    /// The nexus of each namespace ID.
    pub nexuses: Vec<u32>,
    pub deadline_ns: Arc<AtomicU64>,
    pub limiter: Option<Arc<Limiter>>,
    pub held: Held,
    /// Its nexuses, and one more until it is removed.
    pub references: u32,
}

/// A volume.
pub struct Disk {
    pub backing: Arc<Backing>,
    pub medium: Medium,
    pub geometry: Geometry,
    pub limiter: Option<Arc<Limiter>>,
    pub held: Held,
    /// Of those, the ones that are past the gate, and not with a host.
    pub inside: Held,
    pub barrier: Option<Barrier>,
    /// Requests that a barrier or a dead queue's writes hold back.
    pub gated: List,
    /// Those that the flush at the disk covers, and those that need the next.
    pub flushing: List,
    pub next_flush: List,
    /// The turn in which its store was last seen to be the one at its path.
    pub seen_in_place_ns: u64,
    /// As for a host.
    pub references: u32,
    /// The sum of its nexuses that have gone.
    pub past: Counters,
}

impl Default for Disk {
    fn default() -> Self {
        Self {
            backing: Arc::new(Backing::new(VolumeId(u64::MAX), Medium::Null)),
            medium: Medium::Null,
            geometry: Geometry::default(),
            limiter: None,
            held: Held::default(),
            inside: Held::default(),
            barrier: None,
            gated: List::default(),
            flushing: List::default(),
            next_flush: List::default(),
            seen_in_place_ns: u64::MAX,
            references: 0,
            past: Counters::default(),
        }
    }
}

pub struct Barrier {
    pub id: u64,
    pub extent: Extent,
    /// Requests still at the disk.
    pub awaited: u32,
}

impl<P: Platform> Core<P> {
    pub fn new(index: usize, ring: P::Ring, pool: Pool, events: Arc<Mailbox<Event<P>>>) -> Self {
        let (mut hosts, mut disks) = (Table::default(), Table::default());
        hosts.insert(Host { references: 1, ..Host::default() });
        disks.insert(Disk { references: 1, ..Disk::default() });
        Self {
            index,
            ring,
            pool,
            now_ns: 0,
            requests: Requests::default(),
            queues: Table::default(),
            nexuses: Table::default(),
            hosts,
            disks,
            queue_ids: FxHashMap::default(),
            host_ids: FxHashMap::default(),
            disk_ids: FxHashMap::default(),
            dirty: Vec::new(),
            waiting: VecDeque::new(),
            starved: [false; CLASSES],
            retry_at_ns: u64::MAX,
            forwarded: 0,
            replies: FxHashMap::default(),
            events,
            reported: false,
        }
    }

    pub fn report(&mut self, report: Report<P>) {
        self.events.push(Event(report));
        self.reported = true;
    }

    #[inline(always)]
    pub fn mark_dirty(&mut self, q: u32) {
        if !std::mem::replace(&mut self.queues[q].dirty, true) {
            self.dirty.push(q);
        }
    }

    #[inline]
    pub fn disk_of(&self, r: u32) -> u32 {
        self.nexuses[self.requests[r].nexus].disk
    }

    pub fn job_id(&self, request: u32) -> JobId {
        JobId { reactor: self.index, request }
    }
}
