//! The RDMA connection manager: its events go to the listeners, devices and connections.

mod connections;
mod devices;
mod queue_pair;

use std::cell::OnceCell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use controller::{HOST_CLOSED, Origin, Transport};
use nvme::rdma::Reject;
use slog::Logger;
use verbs::{Channel, CmEvent, CmEventKind, Id, Peer};
use zerocopy::IntoBytes;

use super::journal::Journal;
use super::listeners::{Bound, Listener, Listeners};
use super::reactors::Reactors;
use super::settings::Settings;
use crate::tasks::Running;
use connections::Connections;
use devices::Devices;
use queue_pair::{Asked, Rejection};

pub struct Rdma {
    listeners: Rc<Listeners>,
    reactors: Rc<Reactors>,
    journal: Rc<Journal>,
    /// Made for the first RDMA listener, since a machine may have no connection manager.
    channel: OnceCell<(Rc<Channel>, Running)>,
    devices: Rc<Devices>,
    connections: Connections,
}

impl Rdma {
    pub fn new(
        settings: &Rc<Settings>,
        listeners: &Rc<Listeners>,
        reactors: &Rc<Reactors>,
        journal: &Rc<Journal>,
        log: &Logger,
    ) -> Self {
        let devices = Rc::new(Devices::new(settings, reactors, log));
        let connections = Connections::new(reactors);
        Self {
            listeners: listeners.clone(),
            reactors: reactors.clone(),
            journal: journal.clone(),
            channel: OnceCell::new(),
            devices,
            connections,
        }
    }

    pub fn connections(&self) -> &Connections {
        &self.connections
    }

    pub fn listen(self: &Rc<Self>, address: SocketAddr, backlog: i32) -> io::Result<Id> {
        let channel = self.channel()?;
        let id = channel.create_id()?;
        id.listen(address, backlog)?;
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
                let Some(listener) = listener else { return };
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
        }
    }

    fn request(&self, listener: Listener, id: Id, peer: &Peer, channel: &Rc<Channel>) {
        let Some((local, from)) = id.addresses() else { return };
        let port = listener.port;
        let origin = Origin { port, transport: Transport::Rdma, local, peer: from, agreed: None };
        let admitted = Asked::new(origin, listener.tos, peer).and_then(|asked| {
            let name = id.device_name().unwrap_or_default();
            let device = self.devices.get_or_open(&name, channel, local)?;
            queue_pair::open(&self.reactors, &device, &id, asked)
        });
        match admitted {
            Ok((queue, offer)) => self.connections.add(queue, id, offer),
            Err(Rejection { status, reason }) => {
                let _ = id.reject(Reject::from(status).as_bytes());
                self.journal.refused(from, reason);
            }
        }
    }
}
