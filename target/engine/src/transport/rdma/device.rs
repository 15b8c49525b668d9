//! One reactor's share of a device: its completions and its receives.

use std::collections::BTreeSet;

use controller::{HOST_CLOSED, QueueId};
use memory::Span;
use nvme::Command;
use verbs::WorkCompletion;

use super::capsule;
use super::census::Census;
use super::endings::{Ending, Endings};
use super::pair::Pair;
use super::polls::Polls;
use super::receives::{Posted, Receives};
use super::sends::sender;
use crate::fabric::{COMMAND_RECEIVE, Fabric, FabricTraits};
use crate::limits::{LONG_POLL, MIN_OWN_RECEIVES};
use crate::message::{DeviceId, Failing, RdmaQueue, Report};
use crate::path::index::{Position, QueueIndex};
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

pub struct Device<P: Platform> {
    id: DeviceId,
    /// As the ring knows it.
    number: u32,
    fabric: P::Fabric,
    traits: FabricTraits,
    polls: Polls,
    /// By the numbers of their pairs.
    queues: Lookup<QueueIndex, 1024>,
    reposts: Vec<u32>,
    /// Shared receives that the pool could not spare yet.
    missing: u32,
    last_stamp: u64,
    highest_completed: u64,
    armed: bool,
    endings: Endings,
    census: Census,
    /// It cannot reach all of the pool, so it serves nothing.
    crippled: bool,
    /// Each pair's `filed_floor`, with the number of its queue, if receives can be lost.
    floors: BTreeSet<(u64, u32)>,
}

impl<P: Platform> Device<P> {
    pub fn new(id: DeviceId, number: u32, fabric: P::Fabric) -> Self {
        let (traits, census) = (fabric.traits(), Census::new(&fabric));
        let reposts = Vec::with_capacity(LONG_POLL + fabric.max_shared_receives() as usize);
        Self {
            id,
            number,
            fabric,
            traits,
            polls: Polls::default(),
            queues: Lookup::default(),
            reposts,
            missing: traits.shared_receives,
            last_stamp: 0,
            highest_completed: 0,
            armed: false,
            endings: Endings::default(),
            census,
            crippled: false,
            floors: BTreeSet::new(),
        }
    }

    pub fn id(&self) -> DeviceId {
        self.id
    }

    /// Returns whether there is anything to [`process`](Self::process).
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        if self.census.is_ahead() {
            self.census.next_batch(&mut self.polls.taken);
            return true;
        }
        let full = self.polls.take(|into| self.fabric.poll(into));
        let count = self.polls.taken.len();
        if self.endings.is_empty() {
            if count == LONG_POLL {
                self.census.polled_full(&mut self.fabric, &mut self.polls.taken);
            }
            return count > 0;
        }
        self.endings.polled(count, full);
        true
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
        let mut completions = std::mem::take(&mut self.polls.taken);
        for completion in &completions {
            match sender(completion).map(|queue| (queue, common.pairs.get(queue))) {
                None if completion.id() & COMMAND_RECEIVE != 0 => {
                    self.received_command(path, common, completion)
                }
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
        self.polls.taken = completions;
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
                (0, Some(in_capsule)) => {
                    let command = path.admission.buffers().command(buffer);
                    capsule::submit(path, queue, command, &mut buffer, in_capsule)
                }
                _ => path.queues.lose(queue, bad_receive(completion)),
            }
        }
        match posted.queue {
            None => self.reposts.push(buffer),
            Some(queue) => self.repost_own(path, common, queue, buffer),
        }
    }

    #[inline(never)]
    fn received_command(
        &mut self,
        path: &mut Path<P>,
        common: &mut Common<P>,
        completion: &WorkCompletion,
    ) {
        let Some(queue) = self.queues.find(completion.qp_number()) else { return };
        if completion.status() != 0 || completion.length() < COMMAND_BYTES {
            return path.queues.lose(queue, bad_receive(completion));
        }
        if let Some(qp) = common.pairs.get(queue).and_then(Pair::qp) {
            let command = self.fabric.take_command(qp, completion.id());
            capsule::submit(path, queue, command, &mut 0, 0);
        }
    }

    #[inline(always)]
    fn repost_shared(&mut self, path: &Path<P>, receives: &mut Receives) {
        receives.post_shared(&self.reposts, self.number, self.last_stamp);
        self.last_stamp += self.reposts.len() as u64;
        let buffers = path.admission.buffers();
        let capsules = self.reposts.iter().map(|&buffer| (buffer.into(), buffers.capsule(buffer)));
        // It fails only on a device that has gone, whose buffers return when it is removed.
        let _ = self.fabric.post_receives(None, capsules);
        self.reposts.clear();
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
            all.pairs.get(queue).into_iter().for_each(|pair| pair.own_receives -= 1);
            return path.admission.give_receive(buffer);
        };
        all.receives.post(buffer, Posted { stamp: 1, device: self.number, queue: Some(queue) });
        let capsule = (buffer.into(), path.admission.buffers().capsule(buffer));
        if let Err(error) = self.fabric.post_receives(Some(&*qp), std::iter::once(capsule)) {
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
        failing: Failing,
    ) {
        let transport = controller::Transport::Rdma;
        let opened = match self.crippled {
            true => Err("the device cannot register all buffers; raise LimitMEMLOCK".into()),
            false => (path.open_queue(id, transport, terms.entries, terms.send_entries))
                .map_err(|error| format!("no memory for the queue: {error}")),
        };
        let queue = match opened {
            Ok(queue) => queue,
            Err(reason) => {
                path.outbox.report(Report::Lost(id, reason.into()));
                return path.outbox.report(Report::Drained(id, Some(terms.qp)));
            }
        };
        let wanted = if self.traits.shared_receives == 0 { terms.receives } else { 0 };
        self.queues.insert(P::Fabric::qp_number(&terms.qp), queue);
        self.fabric.adopt(&terms.qp);
        let pair = Pair::new(queue, self.number, terms, failing, self.highest_completed);
        self.floors.extend(self.traits.loses_receives.then(|| (pair.filed_floor, queue.number())));
        common.pairs.insert(queue, pair);
        // Half of what is spare, so that later queues get some too.
        let count = wanted.min(path.admission.spare_receives() / 2);
        if count < MIN_OWN_RECEIVES.min(wanted) {
            return path.queues.lose(
                queue,
                "the pool has no receives to spare; leave in_capsule_data off for this device",
            );
        }
        common.pairs.get(queue).into_iter().for_each(|pair| pair.own_receives = count);
        for _ in 0..count {
            let buffer = path.admission.take_receive().expect("they were counted");
            self.repost_own(path, common, queue, buffer);
        }
        path.outbox.report(Report::Opened(id));
    }

    pub fn register(&mut self, extent: Span) -> bool {
        self.fabric.register(extent)
    }

    pub fn cripple(&mut self) {
        (self.crippled, self.missing) = (true, 0);
    }

    pub fn shared_receives(&self) -> u32 {
        self.traits.shared_receives
    }

    /// How many more shared receives its hosts need.
    #[inline(always)]
    pub fn lack(&self) -> u32 {
        self.census.wanted - self.traits.shared_receives
    }

    /// With none, it makes do until its next census.
    pub fn add_receives(&mut self, count: u32) {
        self.traits.shared_receives += count;
        self.missing += count;
        if count == 0 {
            self.census.wanted = self.traits.shared_receives;
        }
    }

    pub fn end(&mut self, queue: QueueIndex, ending: Ending) {
        self.endings.add(queue, ending, self.fabric.depth());
    }

    #[cold]
    fn settle(&mut self, path: &mut Path<P>, common: &mut Common<P>) {
        while let Some((queue, ending)) = self.endings.next_due() {
            match ending {
                Ending::Drained => {
                    let qp = common.pairs.get(queue).and_then(Pair::drain);
                    qp.iter().for_each(|qp| self.queues.remove(P::Fabric::qp_number(qp)));
                    path.outbox.report(Report::Drained(path.queues[queue].id(), qp));
                }
                Ending::Destroyed => {
                    self.release(path, common, queue);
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
        if !self.traits.loses_receives || self.overtaken() == 0 {
            return;
        }
        let (number, floor) = (self.number, self.lowest_floor(&mut common.pairs));
        let shared = |posted: &Posted| posted.device == number && posted.queue.is_none();
        let lost = |posted: &Posted| shared(posted) && posted.stamp < floor;
        self.missing += common.receives.reclaim(&mut path.admission, lost);
        if self.overtaken() > u64::from(self.traits.shared_receives / 2) {
            // Only a pair that has been idle since then keeps them in doubt. Its host reconnects.
            let stamps = common.receives.posted().filter(|own| shared(own)).map(|own| own.stamp);
            let oldest = stamps.min().unwrap_or(0);
            for queue in self.floors.range(..(oldest, 0)).map(|&(_, own)| QueueIndex::new(own)) {
                if common.pairs.get(queue).is_some_and(|pair| pair.stamp_floor < oldest) {
                    path.queues.lose(queue, "closed to recover receives that Soft-RoCE lost");
                }
            }
        }
    }

    /// Shared receives that are still posted, though a later one has completed.
    fn overtaken(&self) -> u64 {
        let posted = self.traits.shared_receives - self.missing - self.reposts.len() as u32;
        u64::from(posted).saturating_sub(self.last_stamp.saturating_sub(self.highest_completed))
    }

    /// Floors only rise, so it is enough to file the lowest again until it is up to date.
    fn lowest_floor(&mut self, pairs: &mut Links<Pair<P>>) -> u64 {
        while let Some(&(filed, number)) = self.floors.first() {
            let pair = pairs.get(QueueIndex::new(number)).expect("a floor goes with its pair");
            if pair.stamp_floor == filed {
                return filed;
            }
            pair.filed_floor = pair.stamp_floor;
            self.floors.pop_first();
            self.floors.insert((pair.filed_floor, number));
        }
        self.highest_completed
    }

    /// Every buffer that a destroyed pair had returns to the pool.
    fn release(&mut self, path: &mut Path<P>, common: &mut Common<P>, queue: QueueIndex) {
        let Some(pair) = common.pairs.remove(queue) else { return };
        self.floors.remove(&(pair.filed_floor, queue.number()));
        // As a rule the device has flushed them all, and the pool need not be searched.
        if pair.own_receives > 0 {
            common.receives.reclaim(&mut path.admission, |posted| posted.queue == Some(queue));
        }
        pair.give_back(path);
        path.release_queue(queue);
    }

    /// Its queue pairs must all have been destroyed, so that nothing can land in its receives.
    pub fn remove(mut self, path: &mut Path<P>, common: &mut Common<P>) -> P::Fabric {
        let own = common.pairs.iter().filter(|(_, pair)| pair.device() == self.number);
        let left: Vec<_> = own.map(|(queue, _)| queue).collect();
        left.into_iter().for_each(|queue| self.release(path, common, queue));
        common.receives.reclaim(&mut path.admission, |posted| posted.device == self.number);
        self.fabric
    }
}

#[cold]
fn failure(what: &str, completion: &WorkCompletion) -> String {
    format!("{what} failed: {}", completion.status_text())
}

#[cold]
fn bad_receive(completion: &WorkCompletion) -> String {
    match completion.status() {
        0 => "the host sent a capsule shorter than a command".into(),
        // With no error before it, that is a disconnection, which may be told later than this.
        WorkCompletion::FLUSHED => HOST_CLOSED.into(),
        _ => failure("a receive", completion),
    }
}
