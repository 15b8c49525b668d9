//! Devices and queue pairs come and go, and every buffer that they had returns to the pool.

use controller::QueueId;

use super::*;
use crate::limits::{BATCH, MIN_OWN_RECEIVES};
use crate::message::Report;
use crate::pool::Class;

/// A step of a queue's end that must wait until the completions now queued have been seen.
pub struct Settling {
    q: u32,
    destroyed: bool,
    unseen: usize,
}

impl Settling {
    #[inline]
    pub fn polled(&mut self, count: usize) {
        self.unseen = if count < BATCH { 0 } else { self.unseen.saturating_sub(count) };
    }
}

impl<P: Platform> Rdma<P> {
    pub fn add_device(&mut self, core: &mut Core<P>, id: DeviceId, fabric: P::Fabric) {
        // A new index each time, so that a late notification cannot reach a successor.
        core.ring.watch(self.devices.len() as u32, fabric.descriptor());
        let traits = fabric.traits();
        self.devices.push(Some(Device {
            id,
            fabric,
            traits,
            completions: Vec::with_capacity(BATCH),
            queues: FxHashMap::default(),
            reposts: Vec::with_capacity(BATCH + traits.shared_receives as usize),
            missing: traits.shared_receives,
            last_stamp: 0,
            highest_completed: 0,
            armed: false,
            settling: Vec::new(),
        }));
    }

    fn find_device(&self, id: DeviceId) -> Option<usize> {
        self.devices.iter().position(|device| device.as_ref().is_some_and(|d| d.id == id))
    }

    pub fn remove_device(&mut self, core: &mut Core<P>, id: DeviceId) {
        let Some(index) = self.find_device(id) else { return };
        let left: Vec<_> =
            self.links.iter().filter(|(_, l)| l.device == index as u32).map(|(q, _)| q).collect();
        left.into_iter().for_each(|q| self.free_link(core, q));
        core.ring.unwatch(index as u32);
        // With no queue pair left, nothing can land in its receives.
        self.reclaim(core, |posted| posted.device == index as u32);
        if let Some(device) = self.devices[index].take() {
            core.report(Report::DeviceRemoved(device.fabric));
        }
    }

    pub fn receives_posted(&self) -> u64 {
        self.posted.iter().filter(|posted| posted.stamp != 0).count() as u64
    }

    /// Gives the chosen receives back to the pool, and counts them.
    fn reclaim(&mut self, core: &mut Core<P>, chosen: impl Fn(&Posted) -> bool) -> u32 {
        let mut count = 0;
        for (index, posted) in
            (0..).zip(&mut self.posted).filter(|(_, p)| p.stamp != 0 && chosen(p))
        {
            *posted = Posted::default();
            core.pool.give(Class::Small, index * IN_CAPSULE_BYTES);
            (count, core.retry_at_ns) = (count + 1, 0);
        }
        count
    }

    pub fn open(&mut self, core: &mut Core<P>, id: QueueId, queue: RdmaQueue<P>) {
        let index = self.find_device(queue.device).expect("a device is added before its queues");
        let q = match core.open_queue(id, queue.entries, queue.send_entries) {
            Ok(q) => q,
            Err(error) => {
                core.report(Report::Lost(id, format!("no memory for the queue: {error}").into()));
                return core.report(Report::Drained(id, Some(queue.qp)));
            }
        };
        let Some(device) = &mut self.devices[index] else { return };
        device.queues.insert(P::Fabric::qp_number(&queue.qp), q);
        let link = Link {
            device: index as u32,
            qp: Some(queue.qp),
            failed: false,
            send_entries: queue.send_entries,
            posted: 0,
            signalled: 0,
            completed: 0,
            reads_allowed: queue.max_reads.into(),
            sent: VecDeque::with_capacity(queue.send_entries as usize),
            stamp_floor: device.highest_completed,
        };
        self.links.insert(q, link);
        if device.traits.shared_receives == 0 {
            // Half of what is spare, so that later queues get some too.
            let count = queue.receives.min(spare(&core.pool) / 2);
            if count < MIN_OWN_RECEIVES.min(queue.receives) {
                return core.lose(q, "the pool has no receives to spare; raise engine.memory");
            }
            for _ in 0..count {
                let buffer = core.pool.take(Class::Small).expect("counted above");
                repost_own(core, device, &mut self.links, &mut self.posted, q, buffer);
            }
        }
        core.report(Report::Opened(id));
    }

    pub fn drain(&mut self, core: &mut Core<P>, id: QueueId) {
        match core.find_queue(id) {
            Some(q) => self.await_completions(q, false),
            None => core.report(Report::Drained(id, None)),
        }
    }

    pub fn release(&mut self, core: &mut Core<P>, id: QueueId) {
        core.find_queue(id).into_iter().for_each(|q| self.await_completions(q, true));
    }

    fn await_completions(&mut self, q: u32, destroyed: bool) {
        if let Some(device) =
            self.links.get(q).and_then(|link| self.devices[link.device as usize].as_mut())
        {
            device.settling.push(Settling {
                q,
                destroyed,
                unseen: device.traits.cq_entries as usize,
            });
        }
    }

    #[cold]
    pub(super) fn settle(&mut self, core: &mut Core<P>, index: usize) {
        while let Some(device) = &mut self.devices[index]
            && let Some(due) = device.settling.iter().position(|settling| settling.unseen == 0)
        {
            let Settling { q, destroyed, .. } = device.settling.swap_remove(due);
            if destroyed {
                self.free_link(core, q);
                self.recover_receives(core, index);
            } else {
                device.queues.retain(|_, own| *own != q);
                let qp = self.links.get(q).and_then(|link| link.qp.take());
                core.report(Report::Drained(QueueId(core.queues[q].id), qp));
            }
        }
        let Some(device) = &mut self.devices[index] else { return };
        while device.missing > 0 && spare(&core.pool) > 0 {
            device.reposts.extend(core.pool.take(Class::Small));
            device.missing -= 1;
        }
    }

    fn free_link(&mut self, core: &mut Core<P>, q: u32) {
        let Some(link) = self.links.remove(q) else { return };
        link.sent.into_iter().for_each(|(r, _)| core.abandon(r));
        self.reclaim(core, |posted| posted.queue == q);
        core.release_queue(q);
    }

    /// Receives are taken in order, and a pair fills one at a time. So one that has been
    /// overtaken, and is older than the last of every remaining pair, went with a dead pair.
    fn recover_receives(&mut self, core: &mut Core<P>, index: usize) {
        let Some(device) = self.devices[index].as_ref().filter(|d| d.traits.loses_receives) else {
            return;
        };
        let (highest, depth) = (device.highest_completed, device.traits.shared_receives);
        let here = |posted: &Posted| posted.device == index as u32 && posted.queue == u32::MAX;
        let links = || self.links.iter().filter(|(_, link)| link.device == index as u32);
        let floor = links().map(|(_, link)| link.stamp_floor).min().unwrap_or(highest);
        let doubtful = || {
            self.posted
                .iter()
                .filter(|p| here(p) && p.stamp != 0 && (floor..highest).contains(&p.stamp))
        };
        if doubtful().count() as u32 > depth / 2 {
            // Only a pair that has been idle since then keeps them in doubt. Its host reconnects.
            let oldest = doubtful().map(|posted| posted.stamp).min().unwrap_or(0);
            for (q, _) in links().filter(|(_, link)| link.stamp_floor < oldest) {
                core.lose(q, "closed to recover receives that Soft-RoCE lost");
            }
        }
        let lost = self.reclaim(core, |posted| here(posted) && posted.stamp < floor);
        self.devices[index].iter_mut().for_each(|device| device.missing += lost);
    }
}

/// The small buffers that may become receives; commands need the rest.
fn spare(pool: &Pool) -> u32 {
    pool.free(Class::Small).saturating_sub(pool.small_buffers() / 8)
}

/// Posts a buffer to a queue's own pair, or frees it if that pair is closing.
pub fn repost_own<P: Platform>(
    core: &mut Core<P>,
    device: &mut Device<P::Fabric>,
    links: &mut Links<Link<P::Fabric>>,
    posted: &mut [Posted],
    q: u32,
    buffer: u32,
) {
    let open = links.get(q).and_then(|link| Some((link.device, link.qp.as_ref()?)));
    let Some((index, qp)) = open.filter(|_| !core.queues[q].closed) else {
        core.retry_at_ns = 0;
        return core.pool.give(Class::Small, buffer);
    };
    posted[slot(buffer)] = Posted { stamp: 1, device: index, queue: q };
    let receive = (buffer.into(), core.pool.capsule(buffer));
    if let Err(error) = device.fabric.post_receives(Some(qp), std::iter::once(receive)) {
        core.lose(q, format!("cannot post a receive: {error}"));
    }
}
