//! The RDMA transport: capsules come in as receives, and data and answers go out as work.

mod capsule;
mod census;
mod device;
mod endings;
mod pair;
mod polls;
mod receives;
mod sends;
mod window;

use controller::QueueId;
use memory::{Class, EXTENT_BUFFERS, Pool, Span};

use self::device::{Common, Device};
use self::endings::Ending;
use self::receives::Receives;
use super::links::Links;
use crate::fabric::Fabric;
use crate::message::{DeviceId, Failing, RdmaQueue, Report};
use crate::path::index::QueueIndex;
use crate::path::stages::Path;
use crate::platform::Platform;
use crate::ring::Ring;

pub struct Rdma<P: Platform> {
    /// By their numbers. None is used again, so a late notification cannot reach a successor.
    devices: Vec<Option<Device<P>>>,
    common: Common<P>,
    /// The small buffers that the pool had at first.
    own_small: u32,
}

impl<P: Platform> Rdma<P> {
    pub fn new(pool: &Pool) -> Self {
        let receives = Receives::new(pool.small_buffers());
        let common = Common { pairs: Links::default(), receives };
        Self { devices: Vec::new(), common, own_small: pool.small_buffers() }
    }

    /// Takes completions, for `process`. Returns whether there is anything to do.
    #[inline]
    pub fn poll(&mut self) -> bool {
        self.devices.iter_mut().flatten().fold(false, |any, device| device.poll() | any)
    }

    /// Returns whether every device was armed already, and so was polled since.
    pub fn arm(&mut self) -> bool {
        self.devices.iter_mut().flatten().fold(true, |all, device| device.arm() & all)
    }

    pub fn notified(&mut self, number: u32) {
        self.devices[number as usize].iter_mut().for_each(Device::notified);
    }

    #[inline(never)]
    pub fn process(&mut self, path: &mut Path<P>) {
        let mut lack = 0;
        for device in self.devices.iter_mut().flatten() {
            device.process(path, &mut self.common);
            lack |= device.lack();
        }
        if lack != 0 {
            self.add_receives(path);
        }
    }

    /// An extent's worth in each turn. Receives take up to half of the pool's small buffers, and
    /// beyond that the pool grows.
    #[cold]
    fn add_receives(&mut self, path: &mut Path<P>) {
        let lacking = |own: &Option<Device<P>>| own.as_ref().map_or(0, Device::lack);
        let Some(place) = self.devices.iter().position(|own| lacking(own) > 0) else { return };
        let mut count = lacking(&self.devices[place]).min(EXTENT_BUFFERS);
        let posted: u32 = self.devices.iter().flatten().map(Device::shared_receives).sum();
        let small = path.admission.buffers().total(Class::Small);
        if posted + count > small - self.own_small / 2 {
            match path.admission.add_small(|extent| self.register(extent)) {
                Some(extent) => self.common.receives.cover(extent),
                None => count = 0,
            }
        }
        self.devices[place].iter_mut().for_each(|device| device.add_receives(count));
    }

    #[inline(never)]
    pub fn transmit(&mut self, path: &mut Path<P>, queue: QueueIndex) {
        if let Some(pair) = self.common.pairs.get(queue)
            && let Some(device) = &mut self.devices[pair.device() as usize]
        {
            device.transmit(path, pair);
        }
    }

    pub fn receives_posted(&self) -> u64 {
        self.common.receives.posted().count() as u64
    }

    pub fn add_device(&mut self, path: &mut Path<P>, id: DeviceId, fabric: P::Fabric) {
        let number = self.devices.len() as u32;
        path.ring.watch(number, fabric.descriptor());
        let mut device = Device::new(id, number, fabric);
        if !path.admission.relief().extents().iter().all(|&extent| device.register(extent)) {
            path.admission.stop_relief();
            if path.admission.buffers().total(Class::Small) > self.own_small {
                device.cripple();
            }
        }
        self.devices.push(Some(device));
    }

    /// Returns whether every device can now reach it.
    pub fn register(&mut self, extent: Span) -> bool {
        self.devices.iter_mut().flatten().all(|device| device.register(extent))
    }

    pub fn remove_device(&mut self, path: &mut Path<P>, id: DeviceId) {
        for (number, place) in (0..).zip(&mut self.devices) {
            if let Some(device) = place.take_if(|device| device.id() == id) {
                path.ring.unwatch(number);
                let fabric = device.remove(path, &mut self.common);
                path.outbox.report(Report::DeviceRemoved(fabric));
            }
        }
    }

    pub fn open(&mut self, path: &mut Path<P>, id: QueueId, terms: RdmaQueue<P>, failing: Failing) {
        let device = self.devices.iter_mut().flatten().find(|device| device.id() == terms.device);
        let device = device.expect("a device is added before its queues");
        device.open(path, &mut self.common, id, terms, failing);
    }

    pub fn pair_failed(&mut self, path: &Path<P>, id: QueueId, qp: <P::Fabric as Fabric>::Qp) {
        let pair = path.queues.find(id).and_then(|queue| self.common.pairs.get(queue));
        pair.expect("a queue outlives its pair").take_back(qp);
    }

    pub fn drain(&mut self, path: &mut Path<P>, id: QueueId) {
        match path.queues.find(id) {
            Some(queue) => self.end(queue, Ending::Drained),
            None => path.outbox.report(Report::Drained(id, None)),
        }
    }

    pub fn release(&mut self, path: &mut Path<P>, id: QueueId) {
        path.queues.find(id).inspect(|&queue| self.end(queue, Ending::Destroyed));
    }

    fn end(&mut self, queue: QueueIndex, ending: Ending) {
        if let Some(pair) = self.common.pairs.get(queue) {
            self.devices[pair.device() as usize].iter_mut().for_each(|own| own.end(queue, ending));
        }
    }
}
