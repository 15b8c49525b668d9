//! The [`Fabric`] on libibverbs.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use controller::QueueId;
use memory::{EXTENT_BYTES, Memory, Span, Spares};
use nvme::{Command, Qid};
use verbs::{
    Chain, CompletionGroup, CompletionQueue, Device, Fittings, QueuePair, Receives, Region, Remote,
    SharedReceiveQueue, Trait, WorkCompletion,
};

use super::completions::Completions;
use crate::fabric::{COMMAND_RECEIVE, Fabric, FabricTraits};
use crate::limits::{
    ADMIN_WINDOW_BYTES, DEEP_SEND_ENTRIES, MAX_CQ_ENTRIES, MAX_CQ_GROWTH, MAX_GROWN_RECEIVES,
    MAX_SHARED_RECEIVES, WINDOW_BYTES,
};

/// The control plane's side of a [`Verbs`]: it makes the queue pairs.
#[derive(Clone)]
pub struct VerbsPort {
    shared_receives: u32,
    iwarp: bool,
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
        self.group.create_pair(send_entries, receives, queue.0, Fittings::default())
    }

    /// For a device without [`Trait::InCapsuleData`]: a pair that has a receive of its own for each
    /// of its `entries`, and takes none from the pool. Call [`QueuePair::replenish`] to post them.
    pub fn create_command_qp(
        &self,
        (queue, qid): (QueueId, Qid),
        send_entries: u32,
        entries: u32,
    ) -> io::Result<QueuePair> {
        let mut fittings = Fittings::default();
        fittings.commands_from = Some(COMMAND_RECEIVE);
        if self.iwarp {
            fittings.window_bytes =
                if qid == Qid::ADMIN { ADMIN_WINDOW_BYTES } else { WINDOW_BYTES };
        }
        self.group.create_pair(send_entries, Receives::Own(entries), queue.0, fittings)
    }
}

pub struct Verbs {
    port: VerbsPort,
    completions: Completions,
    regions: Regions,
    chain: Chain,
    traits: FabricTraits,
    max_shared_receives: u32,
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
        Self::growing(device, pool, receives, 0, vector)
    }

    /// As [`new`](Self::new), but its shared receives may grow to `most` under load.
    pub fn growing(
        device: &Arc<Device>,
        pool: &Memory,
        receives: u32,
        most: u32,
        vector: u32,
    ) -> io::Result<(Self, VerbsPort)> {
        let (limits, has) = (device.limits(), |which| device.traits().has(which));
        let cq_entries = limits.max_cqe.min(MAX_CQ_ENTRIES);
        let shares = receives > 0 && has(Trait::SharedReceiveQueues);
        let bound = if shares { limits.max_srq_wr.min(cq_entries / 4) } else { 0 };
        let shared_receives = receives.min(bound).min(MAX_SHARED_RECEIVES);
        let most = most.min(bound).min(MAX_GROWN_RECEIVES).max(shared_receives);
        let traits = FabricTraits {
            shared_receives,
            cq_entries: cq_entries * MAX_CQ_GROWTH,
            send_with_invalidate: has(Trait::SendWithInvalidate),
            loses_receives: has(Trait::LosesReceives),
        };
        let (spares, spares_start) = (Vec::new(), Spares::start(pool));
        let regions =
            Regions { device: device.clone(), pool: device.register(pool)?, spares, spares_start };
        let cq = CompletionQueue::new(device, cq_entries, vector)?;
        let srq = (shared_receives > 0).then(|| SharedReceiveQueue::new(device, most));
        let group = Arc::new(CompletionGroup::new(&cq, most));
        let port = VerbsPort { shared_receives, iwarp: limits.iwarp, group, srq: srq.transpose()? };
        let (completions, chain) = (Completions::new(cq), Chain::new(DEEP_SEND_ENTRIES as usize));
        let own = port.clone();
        Ok((
            Self { port: own, completions, regions, chain, traits, max_shared_receives: most },
            port,
        ))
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
        let receives = receives.map(|(id, spans)| (id, self.regions.of(spans[1]), spans));
        match (qp, &self.port.srq) {
            (Some(qp), _) => qp.post_receives_in(receives),
            (None, Some(srq)) => srq.post_in(receives),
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

    fn max_shared_receives(&self) -> u32 {
        self.max_shared_receives
    }

    #[inline]
    fn take_command(&mut self, qp: &mut QueuePair, id: u64) -> Command {
        zerocopy::transmute!(qp.take_command(id))
    }

    fn window_bytes(qp: &QueuePair) -> u32 {
        qp.window_bytes()
    }

    fn write_through(&mut self, id: u64, qp: &mut QueuePair, data: (u32, &[u8]), to: Remote) {
        self.chain.write_through(id, qp, data, to);
    }

    fn read_through(&mut self, id: u64, qp: &QueuePair, to: Span, from: Remote) {
        self.chain.read_through(id, qp, to, from);
    }

    fn copy_from_window(qp: &QueuePair, offset: u32, to: &mut [u8]) {
        qp.copy_from_window(offset, to);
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
