//! The [`Fabric`] on libibverbs.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use controller::QueueId;
use memory::{EXTENT_BYTES, Memory, Span, Spares};
use verbs::{
    Chain, CompletionGroup, CompletionQueue, Device, QueuePair, Receives, Region, Remote,
    SharedReceiveQueue, WorkCompletion,
};

use super::completions::Completions;
use crate::fabric::{Fabric, FabricTraits};
use crate::limits::{IO_SEND_ENTRIES, MAX_CQ_ENTRIES, MAX_CQ_GROWTH, MAX_SHARED_RECEIVES};

/// The control plane's side of a [`Verbs`]: it makes the queue pairs.
#[derive(Clone)]
pub struct VerbsPort {
    shared_receives: u32,
    group: Arc<CompletionGroup>,
    srq: Option<Arc<SharedReceiveQueue>>,
}

impl VerbsPort {
    pub fn shared_receives(&self) -> u32 {
        self.shared_receives
    }

    /// `receives` matters only without a shared receive queue. It waits for firmware, and may make
    /// a further completion queue.
    pub fn create_qp(
        &self,
        queue: QueueId,
        send_entries: u32,
        receives: u32,
    ) -> io::Result<QueuePair> {
        let receives = self.srq.clone().map_or(Receives::Own(receives), Receives::Shared);
        self.group.create_pair(send_entries, receives, queue.0)
    }
}

pub struct Verbs {
    port: VerbsPort,
    completions: Completions,
    regions: Regions,
    chain: Chain,
    traits: FabricTraits,
}

struct Regions {
    device: Arc<Device>,
    pool: Region,
    /// One for each extent, from this offset on.
    spares: Vec<Region>,
    spares_start: u32,
}

impl Regions {
    #[inline(always)]
    fn of(&self, span: Span) -> &Region {
        match span.offset.checked_sub(self.spares_start) {
            None => &self.pool,
            // Under the pool's key the work fails, and ends its queue.
            Some(beyond) => self.spares.get((beyond / EXTENT_BYTES) as usize).unwrap_or(&self.pool),
        }
    }
}

impl Verbs {
    /// `receives` is how many the pool can spare; with none, pairs have their own.
    pub fn new(
        device: &Arc<Device>,
        pool: &Memory,
        receives: u32,
        vector: u32,
    ) -> io::Result<(Self, VerbsPort)> {
        let limits = device.limits();
        let cq_entries = limits.max_cqe.min(MAX_CQ_ENTRIES);
        let most = if limits.max_srq_sge >= 2 { limits.max_srq_wr } else { 0 };
        let shared_receives = receives.min(most).min(MAX_SHARED_RECEIVES).min(cq_entries / 4);
        let traits = FabricTraits {
            shared_receives,
            cq_entries: cq_entries * MAX_CQ_GROWTH,
            send_with_invalidate: limits.send_with_invalidate,
            loses_receives: limits.soft_roce,
        };
        let (spares, spares_start) = (Vec::new(), Spares::start(pool));
        let regions =
            Regions { device: device.clone(), pool: device.register(pool)?, spares, spares_start };
        let cq = CompletionQueue::new(device, cq_entries, vector)?;
        let srq = (shared_receives > 0).then(|| SharedReceiveQueue::new(device, shared_receives));
        let group = Arc::new(CompletionGroup::new(&cq, shared_receives));
        let port = VerbsPort { shared_receives, group, srq: srq.transpose()? };
        let (completions, chain) = (Completions::new(cq), Chain::new(IO_SEND_ENTRIES as usize));
        Ok((Self { port: port.clone(), completions, regions, chain, traits }, port))
    }
}

impl Fabric for Verbs {
    type Qp = QueuePair;

    fn traits(&self) -> FabricTraits {
        self.traits
    }

    fn qp_number(qp: &QueuePair) -> u32 {
        qp.number()
    }

    fn adopt(&mut self, qp: &QueuePair) {
        self.completions.include(qp.completion_queue());
    }

    fn depth(&self) -> u64 {
        self.completions.depth()
    }

    #[inline]
    fn poll(&mut self, into: &mut Vec<WorkCompletion>) {
        self.completions.poll(into);
    }

    #[inline]
    fn post_receives(
        &mut self,
        qp: Option<&QueuePair>,
        receives: impl Iterator<Item = (u64, [Span; 2])>,
    ) -> io::Result<()> {
        match (qp, &self.port.srq) {
            (Some(qp), _) => qp.post_receives(&self.regions.pool, receives),
            (None, Some(srq)) => srq.post(&self.regions.pool, receives),
            (None, None) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    #[inline]
    fn write(&mut self, id: u64, from: Span, to: Remote) {
        self.chain.write(id, self.regions.of(from), from, to);
    }

    #[inline]
    fn read(&mut self, id: u64, to: Span, from: Remote) {
        self.chain.read(id, self.regions.of(to), to, from);
    }

    #[inline]
    fn send(&mut self, id: u64, message: [u8; 16], invalidate: Option<u32>) {
        self.chain.send_short(id, message, invalidate);
    }

    #[inline]
    fn signal(&mut self) {
        self.chain.signal();
    }

    #[inline]
    fn post(&mut self, qp: &mut QueuePair) -> io::Result<()> {
        self.chain.post(qp)
    }

    fn register(&mut self, extent: Span) -> bool {
        let Regions { device, pool, spares, spares_start } = &mut self.regions;
        let place = ((extent.offset - *spares_start) / EXTENT_BYTES) as usize;
        spares.truncate(place);
        let region = device.register_part(pool.memory(), extent);
        spares.len() == place && region.map(|region| spares.push(region)).is_ok()
    }

    // It fails only on a device that has gone, which the control plane learns by an event.
    fn fail(&mut self, qp: &QueuePair) {
        let _ = qp.fail();
    }

    fn arm(&mut self) {
        self.completions.arm();
    }

    fn acknowledge(&mut self) {
        self.completions.acknowledge();
    }

    fn descriptor(&self) -> RawFd {
        self.completions.descriptor()
    }
}
