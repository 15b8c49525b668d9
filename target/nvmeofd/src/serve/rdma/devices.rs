//! The open RDMA devices. Every reactor has each of them, until it fails or is removed.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use controller::{QueueId, Transport};
use engine::{DeviceId, Verbs, VerbsPort, monotonic};
use slog::{Logger, info, warn};
use verbs::{Channel, DeviceEvent, DeviceLimits, Id, IdKey, Trait, Traits};

use crate::doctor::Machine;
use crate::serve::reactors::Reactors;
use crate::serve::settings::Settings;
use crate::tasks::Running;

pub const REMOVED: &str = "the RDMA device was removed";

pub struct Device {
    id: DeviceId,
    limits: DeviceLimits,
    traits: Traits,
    /// By reactor.
    ports: Vec<VerbsPort>,
    numa_node: Option<u32>,
}

impl Device {
    pub fn id(&self) -> DeviceId {
        self.id
    }

    pub fn limits(&self) -> &DeviceLimits {
        &self.limits
    }

    pub fn port(&self, reactor: usize) -> &VerbsPort {
        &self.ports[reactor]
    }

    pub fn numa_node(&self) -> Option<u32> {
        self.numa_node
    }

    pub fn has(&self, which: Trait) -> bool {
        self.traits.has(which)
    }
}

struct Watched {
    device: Rc<Device>,
    /// Bound to the device, to hear of its removal even with no listener or connection on it.
    anchor: Id,
    _events: Running,
}

pub struct Devices {
    settings: Rc<Settings>,
    reactors: Rc<Reactors>,
    log: Logger,
    by_name: RefCell<HashMap<String, Watched>>,
    last_id: Cell<u64>,
}

impl Devices {
    pub fn new(settings: &Rc<Settings>, reactors: &Rc<Reactors>, log: &Logger) -> Self {
        Self {
            settings: settings.clone(),
            reactors: reactors.clone(),
            log: log.clone(),
            by_name: RefCell::default(),
            last_id: Cell::new(0),
        }
    }

    /// `address` is one that the device has.
    pub fn get_or_open(
        self: &Rc<Self>,
        name: &str,
        channel: &Rc<Channel>,
        mut address: SocketAddr,
    ) -> io::Result<Rc<Device>> {
        if let Some(watched) = self.by_name.borrow().get(name) {
            return Ok(watched.device.clone());
        }
        let anchor = channel.create_id()?;
        address.set_port(0);
        anchor.bind(address)?;
        let opened = self.settings.nics().open(name)?;
        let (limits, traits) = (opened.limits(), *opened.traits());
        let made = self.reactors.pools().iter().enumerate().map(|(reactor, pool)| {
            let (receives, most) = (self.shared_receives(reactor), self.most_receives(reactor));
            Verbs::growing(&opened, &pool.memory, receives, most, reactor as u32)
        });
        let (fabrics, ports): (Vec<_>, Vec<_>) = made.collect::<io::Result<_>>()?;
        let events = self.watch(name, opened)?;
        self.last_id.set(self.last_id.get() + 1);
        let (id, numa_node) = (DeviceId(self.last_id.get()), Machine::this().device_node(name));
        for (reactor, fabric) in fabrics.into_iter().enumerate() {
            self.reactors.ask(|control| control.add_device(reactor, id, fabric));
        }
        let device = Rc::new(Device { id, limits, traits, ports, numa_node });
        info!(self.log, "using RDMA device"; "device" => name, "provider" => traits.provider(),
            "shared_receive_queues" => traits.has(Trait::SharedReceiveQueues));
        let watched = Watched { device: device.clone(), anchor, _events: events };
        self.by_name.borrow_mut().insert(name.into(), watched);
        Ok(device)
    }

    /// Closes the device that this is the anchor of, if it is one.
    pub fn removed(&self, key: IdKey) {
        let name = (self.by_name.borrow().iter())
            .find_map(|(name, watched)| (watched.anchor.key() == key).then(|| name.clone()));
        if let Some(anchor) = name.and_then(|name| self.close(&name, REMOVED)) {
            let _ = anchor.let_go_of_device();
        }
    }

    /// A new device's part of a reactor's small buffers. Even one that was not expected gets some.
    fn shared_receives(&self, reactor: usize) -> u32 {
        let config = self.settings.config();
        let listeners = config.listeners.iter().filter(|own| own.transport == Transport::Rdma);
        let reached: usize = listeners
            .map(|own| if own.address.ip().is_unspecified() { u16::MAX.into() } else { 1 })
            .sum();
        let present = std::fs::read_dir("/sys/class/infiniband").map_or(1, Iterator::count);
        let expected = reached.min(present).max(1) as u32;
        let (small, open) = (self.reactors.pools()[reactor].small_buffers, self.by_name.borrow());
        let taken: u32 = open.values().map(|own| own.device.port(reactor).shared_receives()).sum();
        (small * 3 / 4 / expected).min((small * 7 / 8).saturating_sub(taken) * 7 / 8).max(1)
    }

    /// What they may grow to under load. Memory that the file bounds gives them a fixed part.
    fn most_receives(&self, reactor: usize) -> u32 {
        match (reactor, self.settings.config().engine.memory) {
            (0, _) | (_, Some(_)) => 0,
            _ => u32::MAX,
        }
    }

    fn watch(self: &Rc<Self>, name: &str, device: Arc<verbs::Device>) -> io::Result<Running> {
        let (devices, name) = (self.clone(), name.to_owned());
        Running::watch(device.clone(), move || {
            while let Some(event) = device.next_event() {
                devices.take(&name, event);
            }
        })
    }

    fn take(&self, name: &str, event: DeviceEvent) {
        match event {
            DeviceEvent::LastWqeReached(queue) => {
                self.reactors.ask(|control| control.last_wqe_reached(QueueId(queue)));
            }
            DeviceEvent::QueuePairFailed(queue) => {
                self.reactors.queue_closed(QueueId(queue), "the queue pair failed");
            }
            DeviceEvent::Fatal => drop(self.close(name, "the RDMA device failed")),
            DeviceEvent::PortUp => info!(self.log, "RDMA port is up"; "device" => name),
            DeviceEvent::PortDown => warn!(self.log, "RDMA port is down"; "device" => name),
            DeviceEvent::Other => {}
        }
    }

    /// Returns the device's anchor.
    fn close(&self, name: &str, reason: &str) -> Option<Id> {
        let watched = self.by_name.borrow_mut().remove(name)?;
        warn!(self.log, "lost RDMA device"; "device" => name, "reason" => reason);
        self.reactors.ask(|control| control.remove_device(watched.device.id, reason, monotonic()));
        Some(watched.anchor)
    }
}
