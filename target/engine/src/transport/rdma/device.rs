//! One reactor's share of a device: its completions and its receives.

use controller::QueueId;
use memory::Span;
use nvme::Command;
use verbs::WorkCompletion;

use super::capsule;
use super::pair::{Pair, sender};
use super::receives::{Posted, Receives};
use crate::fabric::{Fabric, FabricTraits};
use crate::limits::{BATCH, MIN_OWN_RECEIVES};
use crate::message::{DeviceId, RdmaQueue, Report};
use crate::path::index::QueueIndex;
use crate::path::lookup::Lookup;
use crate::path::stages::Path;
use crate::platform::Platform;
use crate::transport::links::Links;

const COMMAND_BYTES: u32 = size_of::<Command>() as u32;

/// What all of a reactor's devices share.
pub struct Common<P: Platform> {
    pub pairs: Links<Pair<P>>,
    pub receives: Receives,
}

/// A step of a queue's end that must wait until the completions now queued have been seen.
#[derive(Clone, Copy)]
pub enum Ending {
    /// No more receives will complete, so its pair can be destroyed.
    Drained,
    Destroyed,
}

pub struct Device<P: Platform> {
    id: DeviceId,
    /// As the ring knows it.
    number: u32,
    fabric: P::Fabric,
    traits: FabricTraits,
    completions: Vec<WorkCompletion>,
    /// By the numbers of their pairs.
    queues: Lookup<QueueIndex, 1024>,
    reposts: Vec<u32>,
    /// Shared receives that the pool could not spare yet.
    missing: u32,
    last_stamp: u64,
    highest_completed: u64,
    armed: bool,
    /// Each with the completions that may yet be ahead of it.
    endings: Vec<(QueueIndex, Ending, usize)>,
}

impl<P: Platform> Device<P> {
    pub fn new(id: DeviceId, number: u32, fabric: P::Fabric) -> Self {
        let traits = fabric.traits();
        Self {
            id,
            number,
            fabric,
            traits,
            completions: Vec::with_capacity(BATCH),
            queues: Lookup::default(),
            reposts: Vec::with_capacity(BATCH + traits.shared_receives as usize),
            missing: traits.shared_receives,
            last_stamp: 0,
            highest_completed: 0,
            armed: false,
            endings: Vec::new(),
        }
    }

    pub fn id(&self) -> DeviceId {
        self.id
    }

    /// Returns whether there is anything to [`process`](Self::process).
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        self.fabric.poll(&mut self.completions);
        let count = self.completions.len();
        for (.., unseen) in &mut self.endings {
            *unseen = if count < BATCH { 0 } else { unseen.saturating_sub(count) };
        }
        count > 0 || !self.endings.is_empty()
    }

    /// Returns whether it was armed already, and so was polled since.
    pub fn arm(&mut self) -> bool {
        if !self.armed {
            self.fabric.arm();
        }
        std::mem::replace(&mut self.armed, true)
    }

    pub fn notified(&mut self) {
        self.fabric.acknowledge();
        self.armed = false;
    }

    #[inline(always)]
    pub fn process(&mut self, path: &mut Path<P>, common: &mut Common<P>) {
        let mut completions = std::mem::take(&mut self.completions);
        for completion in &completions {
            match sender(completion).map(|queue| (queue, common.pairs.get(queue))) {
                None => self.received(path, common, completion),
                Some((_, None)) => {}
                Some((_, Some(pair))) if completion.status() == 0 => {
                    pair.completed(path, completion)
                }
                // Its buffers return when the pair is destroyed.
                Some((queue, _)) => path.queues.lose(queue, failure("a transfer", completion)),
            }
        }
        completions.clear();
        self.completions = completions;
        if !self.endings.is_empty() || self.missing > 0 {
            self.settle(path, common);
        }
        if !self.reposts.is_empty() {
            self.repost_shared(path, &mut common.receives);
        }
    }

    #[inline(always)]
    fn received(
        &mut self,
        path: &mut Path<P>,
        common: &mut Common<P>,
        completion: &WorkCompletion,
    ) {
        let mut buffer = completion.id() as u32;
        let posted = common.receives.complete(buffer);
        self.highest_completed = self.highest_completed.max(posted.stamp);
        if let Some(queue) = self.queues.find(completion.qp_number()) {
            if self.traits.loses_receives
                && let Some(pair) = common.pairs.get(queue)
            {
                pair.stamp_floor = posted.stamp;
            }
            match (completion.status(), completion.length().checked_sub(COMMAND_BYTES)) {
                (0, Some(in_capsule)) => capsule::submit(path, queue, &mut buffer, in_capsule),
                (0, None) => {
                    path.queues.lose(queue, "the host sent a capsule shorter than a command")
                }
                _ => path.queues.lose(queue, failure("a receive", completion)),
            }
        }
        match posted.queue {
            None => self.reposts.push(buffer),
            Some(queue) => self.repost_own(path, common, queue, buffer),
        }
    }

    #[inline(always)]
    fn repost_shared(&mut self, path: &Path<P>, receives: &mut Receives) {
        let capsules = self.reposts.drain(..).map(|buffer| {
            self.last_stamp += 1;
            receives
                .post(buffer, Posted { stamp: self.last_stamp, device: self.number, queue: None });
            (buffer.into(), path.admission.buffers().capsule(buffer))
        });
        // It fails only on a device that has gone, whose buffers return when it is removed.
        let _ = self.fabric.post_receives(None, capsules);
    }

    /// Posts a buffer to a queue's own pair, or frees it if that pair is closing.
    #[inline(never)]
    fn repost_own(
        &mut self,
        path: &mut Path<P>,
        all: &mut Common<P>,
        queue: QueueIndex,
        buffer: u32,
    ) {
        let qp = all.pairs.get(queue).and_then(|pair| pair.qp());
        let Some(qp) = qp.filter(|_| path.queues[queue].is_open()) else {
            return path.admission.give_receive(buffer);
        };
        all.receives.post(buffer, Posted { stamp: 1, device: self.number, queue: Some(queue) });
        let capsule = (buffer.into(), path.admission.buffers().capsule(buffer));
        if let Err(error) = self.fabric.post_receives(Some(qp), std::iter::once(capsule)) {
            path.queues.lose(queue, format!("cannot post a receive: {error}"));
        }
    }

    #[inline(always)]
    pub fn transmit(&mut self, path: &mut Path<P>, pair: &mut Pair<P>) {
        pair.transmit(path, &mut self.fabric, self.traits.send_with_invalidate);
    }

    pub fn open(
        &mut self,
        path: &mut Path<P>,
        common: &mut Common<P>,
        id: QueueId,
        terms: RdmaQueue<P>,
    ) {
        let transport = controller::Transport::Rdma;
        let queue = match path.open_queue(id, transport, terms.entries, terms.send_entries) {
            Ok(queue) => queue,
            Err(error) => {
                let reason = format!("no memory for the queue: {error}");
                path.outbox.report(Report::Lost(id, reason.into()));
                return path.outbox.report(Report::Drained(id, Some(terms.qp)));
            }
        };
        let wanted = if self.traits.shared_receives == 0 { terms.receives } else { 0 };
        self.queues.insert(P::Fabric::qp_number(&terms.qp), queue);
        common.pairs.insert(queue, Pair::new(queue, self.number, terms, self.highest_completed));
        // Half of what is spare, so that later queues get some too.
        let count = wanted.min(path.admission.spare_receives() / 2);
        if count < MIN_OWN_RECEIVES.min(wanted) {
            return path
                .queues
                .lose(queue, "the pool has no receives to spare; raise engine.memory");
        }
        for _ in 0..count {
            let buffer = path.admission.take_receive().expect("they were counted");
            self.repost_own(path, common, queue, buffer);
        }
        path.outbox.report(Report::Opened(id));
    }

    pub fn register(&mut self, extent: Span) -> bool {
        self.fabric.register(extent)
    }

    pub fn end(&mut self, queue: QueueIndex, ending: Ending) {
        self.endings.push((queue, ending, self.traits.cq_entries as usize));
    }

    #[cold]
    fn settle(&mut self, path: &mut Path<P>, common: &mut Common<P>) {
        while let Some(due) = self.endings.iter().position(|&(.., unseen)| unseen == 0) {
            match self.endings.swap_remove(due) {
                (queue, Ending::Drained, _) => {
                    let qp = common.pairs.get(queue).and_then(Pair::drain);
                    qp.iter().for_each(|qp| self.queues.remove(P::Fabric::qp_number(qp)));
                    path.outbox.report(Report::Drained(path.queues[queue].id(), qp));
                }
                (queue, Ending::Destroyed, _) => {
                    release(path, common, queue);
                    self.recover_receives(path, common);
                }
            }
        }
        while self.missing > 0 && path.admission.spare_receives() > 0 {
            self.reposts.extend(path.admission.take_receive());
            self.missing -= 1;
        }
    }

    /// Receives are taken in order, and a pair fills one at a time. So one that has been
    /// overtaken, and is older than the last of every remaining pair, went with a dead pair.
    fn recover_receives(&mut self, path: &mut Path<P>, common: &mut Common<P>) {
        if !self.traits.loses_receives {
            return;
        }
        let (number, highest) = (self.number, self.highest_completed);
        let shared = |posted: &Posted| posted.device == number && posted.queue.is_none();
        let pairs = || common.pairs.iter().filter(|(_, pair)| pair.device() == number);
        let floor = pairs().map(|(_, pair)| pair.stamp_floor).min().unwrap_or(highest);
        let stamps = || common.receives.posted().filter(|own| shared(own)).map(|own| own.stamp);
        let doubtful = || stamps().filter(|stamp| (floor..highest).contains(stamp));
        if doubtful().count() as u32 > self.traits.shared_receives / 2 {
            // Only a pair that has been idle since then keeps them in doubt. Its host reconnects.
            let oldest = doubtful().min().unwrap_or(0);
            for (queue, _) in pairs().filter(|(_, pair)| pair.stamp_floor < oldest) {
                path.queues.lose(queue, "closed to recover receives that Soft-RoCE lost");
            }
        }
        let lost = |posted: &Posted| shared(posted) && posted.stamp < floor;
        self.missing += common.receives.reclaim(&mut path.admission, lost);
    }

    /// Its queue pairs must all have been destroyed, so that nothing can land in its receives.
    pub fn remove(self, path: &mut Path<P>, common: &mut Common<P>) -> P::Fabric {
        let own = common.pairs.iter().filter(|(_, pair)| pair.device() == self.number);
        let left: Vec<_> = own.map(|(queue, _)| queue).collect();
        left.into_iter().for_each(|queue| release(path, common, queue));
        common.receives.reclaim(&mut path.admission, |posted| posted.device == self.number);
        self.fabric
    }
}

/// Every buffer that a destroyed pair had returns to the pool.
fn release<P: Platform>(path: &mut Path<P>, common: &mut Common<P>, queue: QueueIndex) {
    let Some(pair) = common.pairs.remove(queue) else { return };
    pair.give_back(path);
    common.receives.reclaim(&mut path.admission, |posted| posted.queue == Some(queue));
    path.release_queue(queue);
}

#[cold]
fn failure(what: &str, completion: &WorkCompletion) -> String {
    format!("{what} failed: {}", completion.status_text())
}
