//! The RDMA connection manager: its events go to the listeners, devices and connections.

mod connections;
mod crew;
mod devices;
mod line;
mod link;
mod reception;
mod request;

use std::cell::OnceCell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use controller::{HOST_CLOSED, Origin, Transport};
use slog::Logger;
use verbs::{Channel, CmEvent, CmEventKind, Id, Peer};

use super::journal::Journal;
use super::listeners::{Bound, Listener, Listeners};
use super::reactors::Reactors;
use super::settings::Settings;
use crate::shortage::Shortages;
use crate::tasks::Running;
use connections::Connections;
use devices::Devices;
use reception::Reception;
use request::Asked;

/// The kernel cuts it to `net.rdma_ucm.max_backlog`, and rejects the requests beyond that.
const BACKLOG: i32 = i32::MAX;

pub struct Rdma {
    listeners: Rc<Listeners>,
    reactors: Rc<Reactors>,
    /// Made for the first RDMA listener, since a machine may have no connection manager.
    channel: OnceCell<(Rc<Channel>, Running)>,
    devices: Rc<Devices>,
    connections: Rc<Connections>,
    reception: Rc<Reception>,
}

impl Rdma {
    pub fn new(
        settings: &Rc<Settings>,
        listeners: &Rc<Listeners>,
        reactors: &Rc<Reactors>,
        journal: &Rc<Journal>,
        shortages: &Rc<Shortages>,
        log: &Logger,
    ) -> Self {
        let devices = Rc::new(Devices::new(settings, reactors, log));
        let connections = Rc::new(Connections::new(reactors));
        Self {
            listeners: listeners.clone(),
            reactors: reactors.clone(),
            channel: OnceCell::new(),
            devices,
            reception: Rc::new(Reception::new(reactors, &connections, journal, shortages)),
            connections,
        }
    }

    pub fn connections(&self) -> &Connections {
        &self.connections
    }

    pub fn listen(self: &Rc<Self>, address: SocketAddr) -> io::Result<Id> {
        let channel = self.channel()?;
        let id = channel.create_id()?;
        id.listen(address, BACKLOG)?;
        if let Some(name) = id.device_name() {
            self.devices.get_or_open(&name, channel, address)?;
        }
        Ok(id)
    }

    fn channel(self: &Rc<Self>) -> io::Result<&Rc<Channel>> {
        if let Some((channel, _)) = self.channel.get() {
            return Ok(channel);
        }
        let channel = Channel::new()?;
        self.connections.start_crews()?;
        let (rdma, source) = (self.clone(), channel.clone());
        let events = Running::watch(channel.clone(), move || {
            while let Some(event) = source.next_event() {
                rdma.take(event, &source);
            }
        })?;
        Ok(&self.channel.get_or_init(|| (channel, events)).0)
    }

    fn take(&self, CmEvent { id: key, kind }: CmEvent, channel: &Rc<Channel>) {
        let listener = self.listeners.by_rdma_id(key);
        let reason = match kind {
            CmEventKind::ConnectRequest(id, peer) => {
                let Some(listener) = listener else { return self.reception.discard(id) };
                return self.request(listener, id, &peer, channel);
            }
            CmEventKind::Disconnected => HOST_CLOSED,
            CmEventKind::Rejected(_) | CmEventKind::Failed => {
                "the RDMA connection could not be set up"
            }
            CmEventKind::AddressChanged => "the address moved to another device",
            CmEventKind::DeviceRemoved => {
                self.devices.removed(key);
                devices::REMOVED
            }
            _ => return,
        };
        if let Some(queue) = self.connections.queue(key) {
            self.reactors.queue_closed(queue, reason);
        } else if let Some(listener) = listener {
            self.listeners.set_bound(listener.key, Bound::Waiting(reason.into()));
        } else {
            self.reception.withdraw(key);
        }
    }

    fn request(&self, listener: Listener, id: Id, peer: &Peer, channel: &Rc<Channel>) {
        let Some((local, from)) = id.addresses() else { return self.reception.discard(id) };
        let port = listener.port;
        let origin = Origin { port, transport: Transport::Rdma, local, peer: from, agreed: None };
        let checked = Asked::new(origin, listener.tos, peer).and_then(|asked| {
            let name = id.device_name().unwrap_or_default();
            Ok((self.devices.get_or_open(&name, channel, local)?, asked))
        });
        match checked {
            Ok((device, asked)) => self.reception.receive(id, &device, asked),
            Err(rejection) => self.reception.refuse(id, from, rejection),
        }
    }
}
