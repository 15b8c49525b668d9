//! The RDMA connection manager, and the devices that connections arrive on.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use controller::{HOST_CLOSED, Origin, PortId, QueueId, Refusal, Transport};
use engine::limits::{ADMIN_SEND_ENTRIES, IO_SEND_ENTRIES, MIN_OWN_RECEIVES};
use engine::{DeviceId, RdmaQueue, Verbs, VerbsPort};
use nvme::Qid;
use nvme::rdma::{Accept, Reject, RejectStatus};
use slog::{info, warn};
use verbs::{Channel, CmEvent, CmEventKind, DeviceEvent, Id, IdKey, Peer};
use zerocopy::IntoBytes;

use super::listeners::{BACKLOG, Bound};
use super::*;

#[derive(Default)]
pub struct Rdma {
    channel: Option<(Rc<Channel>, Running)>,
    devices: HashMap<String, Device>,
    connections: HashMap<QueueId, Connection>,
    queues: HashMap<IdKey, QueueId>,
    last_device: u64,
}

struct Device {
    id: DeviceId,
    device: Arc<verbs::Device>,
    /// By reactor.
    ports: Vec<VerbsPort>,
    numa_node: Option<u32>,
    /// Bound to the device, to hear of its removal even with no listener or connection on it.
    anchor: Id,
    _events: Running,
}

struct Connection {
    id: Id,
    shared_receives: bool,
    /// Until it is accepted.
    offer: Option<Offer>,
}

/// A pair's number, its reads and its entries.
type Offer = (u32, u8, u16);
type Rejection = (RejectStatus, String);

impl Daemon {
    pub fn listen_rdma(&mut self, handle: &Handle, address: SocketAddr) -> io::Result<Id> {
        let channel = match &self.rdma.channel {
            Some((channel, _)) => channel.clone(),
            None => {
                let channel = Channel::new()?;
                let (own, handle) = (channel.clone(), handle.clone());
                let events = Running::watch(channel.clone(), move || {
                    while let Some(event) = own.next_event() {
                        handle.with(|daemon| daemon.cm_event(&handle, event));
                    }
                })?;
                self.rdma.channel.insert((channel, events)).0.clone()
            }
        };
        let id = channel.create_id()?;
        id.listen(address, BACKLOG)?;
        id.device_name().map_or(Ok(()), |name| self.open_device(handle, &name, address))?;
        Ok(id)
    }

    fn open_device(
        &mut self,
        handle: &Handle,
        name: &str,
        mut address: SocketAddr,
    ) -> io::Result<()> {
        if self.rdma.devices.contains_key(name) {
            return Ok(());
        }
        let anchor =
            self.rdma.channel.as_ref().ok_or(io::ErrorKind::NotConnected)?.0.create_id()?;
        address.set_port(0);
        anchor.bind(address)?;
        let device = verbs::Device::open(name)?;
        let limits = device.limits();
        if limits.iwarp {
            return Err(io::Error::other(format!(
                "{name} is an iWARP device, which would need a key to our buffers; use `transport: tcp`"
            )));
        }
        if limits.max_sge < 2 || limits.max_qp_wr < ADMIN_SEND_ENTRIES {
            return Err(io::Error::other(format!(
                "{name} cannot scatter a receive, or has too few send slots"
            )));
        }
        let made = self.pools.iter().enumerate().map(|(reactor, pool)| {
            Verbs::new(&device, &pool.memory, self.shared_receives(reactor), reactor as u32)
        });
        let (fabrics, ports): (Vec<_>, Vec<_>) = made.collect::<io::Result<_>>()?;
        let (own, handle, own_name) = (device.clone(), handle.clone(), name.to_owned());
        let events = Running::watch(device.clone(), move || {
            while let Some(event) = own.next_event() {
                handle.with(|daemon| daemon.device_event(&own_name, event));
            }
        })?;
        self.rdma.last_device += 1;
        let (id, numa_node) =
            (DeviceId(self.rdma.last_device), crate::doctor::Machine::this().device_node(name));
        fabrics
            .into_iter()
            .enumerate()
            .for_each(|(reactor, fabric)| self.control.add_device(reactor, id, fabric));
        info!(self.log, "using RDMA device"; "device" => name, "shared_receive_queues" => ports[0].shared_receives() > 0);
        self.rdma
            .devices
            .insert(name.into(), Device { id, device, ports, numa_node, anchor, _events: events });
        Ok(())
    }

    /// A new device's part of a reactor's small buffers. Even one that was not expected gets some.
    fn shared_receives(&self, reactor: usize) -> u32 {
        if self.config.engine.no_shared_receives {
            return 0;
        }
        let listeners = self.config.listeners.iter().filter(|own| own.transport == Transport::Rdma);
        let expected: usize = listeners
            .map(|own| if own.address.ip().is_unspecified() { u16::MAX.into() } else { 1 })
            .sum();
        let expected = expected
            .min(std::fs::read_dir("/sys/class/infiniband").map_or(1, Iterator::count))
            .max(1) as u32;
        let small = self.pools[reactor].small_buffers;
        let taken: u32 =
            self.rdma.devices.values().map(|own| own.ports[reactor].shared_receives()).sum();
        (small * 3 / 4 / expected).min((small * 7 / 8).saturating_sub(taken) * 7 / 8).max(1)
    }

    fn close_device(&mut self, name: &str, reason: &str) -> Option<Id> {
        let device = self.rdma.devices.remove(name)?;
        warn!(self.log, "lost RDMA device"; "device" => name, "reason" => reason);
        self.control.remove_device(device.id, reason, monotonic());
        Some(device.anchor)
    }

    fn device_event(&mut self, name: &str, event: DeviceEvent) {
        match event {
            DeviceEvent::LastWqeReached(queue) => self.control.last_wqe_reached(QueueId(queue)),
            DeviceEvent::QueuePairFailed(queue) => {
                self.control.target.queue_closed(
                    QueueId(queue),
                    "the queue pair failed",
                    monotonic(),
                );
            }
            DeviceEvent::Fatal => drop(self.close_device(name, "the RDMA device failed")),
            DeviceEvent::PortUp => info!(self.log, "RDMA port is up"; "device" => name),
            DeviceEvent::PortDown => warn!(self.log, "RDMA port is down"; "device" => name),
            DeviceEvent::Other => {}
        }
    }

    fn cm_event(&mut self, handle: &Handle, CmEvent { id: key, kind }: CmEvent) {
        let is_own = |bound: &Bound| matches!(bound, Bound::Rdma(id) if id.key() == key);
        let listener = self
            .listeners
            .iter()
            .find(|(_, own)| is_own(&own.bound))
            .map(|(&key, own)| (key, own.port));
        let queue = self.rdma.queues.get(&key).copied();
        let reason = match kind {
            CmEventKind::ConnectRequest(id, peer) => {
                return self.request(handle, listener.map(|own| own.1), id, &peer);
            }
            CmEventKind::Disconnected => HOST_CLOSED,
            CmEventKind::Rejected(_) | CmEventKind::Failed => {
                "the RDMA connection could not be set up"
            }
            CmEventKind::AddressChanged => "the address moved to another device",
            CmEventKind::DeviceRemoved => {
                let anchored =
                    self.rdma.devices.iter().find(|(_, device)| device.anchor.key() == key);
                if let Some(name) = anchored.map(|(name, _)| name.clone()) {
                    let _ = self
                        .close_device(&name, "the RDMA device was removed")
                        .map(Id::let_go_of_device);
                }
                "the RDMA device was removed"
            }
            _ => return,
        };
        if let Some(queue) = queue {
            self.control.target.queue_closed(queue, reason, monotonic());
        } else if let Some((key, _)) = listener {
            self.log_listener(key, &Bound::Waiting(reason.into()));
            self.listeners
                .entry(key)
                .and_modify(|listener| listener.bound = Bound::Waiting(reason.into()));
            self.hide_waiting_listeners();
        }
    }

    fn request(&mut self, handle: &Handle, port: Option<PortId>, id: Id, peer: &Peer) {
        let Some((port, (local, from))) = port.zip(id.addresses()) else { return };
        let origin = Origin { port, transport: Transport::Rdma, local, peer: from, agreed: None };
        match self.admit(handle, origin, &id, peer) {
            Ok((queue, shared_receives, offer)) => {
                self.rdma.queues.insert(id.key(), queue);
                self.rdma
                    .connections
                    .insert(queue, Connection { id, shared_receives, offer: Some(offer) });
            }
            Err((status, reason)) => {
                let _ = id.reject(Reject::from(status).as_bytes());
                self.journal.refused(from, reason);
            }
        }
    }

    fn admit(
        &mut self,
        handle: &Handle,
        origin: Origin,
        id: &Id,
        peer: &Peer,
    ) -> std::result::Result<(QueueId, bool, Offer), Rejection> {
        let no_resources = |error: io::Error| {
            (RejectStatus::NO_RESOURCES, format!("cannot set up a queue pair: {error}"))
        };
        let (qid, entries) = controller::check_rdma_request(&peer.private_data, peer.max_reads)
            .map_err(|(status, reason)| (status, reason.into()))?;
        let name = id.device_name().unwrap_or_default();
        self.open_device(handle, &name, origin.local).map_err(no_resources)?;
        let device = &self.rdma.devices[&name];
        let limits = device.device.limits();
        let send_entries = if qid == Qid::ADMIN { ADMIN_SEND_ENTRIES } else { IO_SEND_ENTRIES }
            .min(limits.max_qp_wr);
        let receives = match (device.ports[0].shared_receives(), qid) {
            (1.., _) => 0,
            (0, Qid::ADMIN) => MIN_OWN_RECEIVES,
            (0, _) => limits.max_qp_wr.min(entries.into()),
        };
        let near = |reactor: usize| self.pools[reactor].numa_node == device.numa_node;
        let full = "the completion queues are full; add processors to engine.cpus";
        let reactor = self
            .control
            .place(device.id, qid, send_entries + receives, near)
            .ok_or((RejectStatus::NO_RESOURCES, full.into()))?;
        let queue = self
            .control
            .target
            .admit(Origin { agreed: Some((qid, entries)), ..origin }, monotonic())
            .map_err(|refusal| {
                let status = if refusal == Refusal::InvalidQid {
                    RejectStatus::INVALID_QID
                } else {
                    RejectStatus::NO_RESOURCES
                };
                (status, refusal.to_string())
            })?;
        let (port, max_reads) = (&device.ports[reactor], peer.max_reads.min(limits.max_reads));
        let tos =
            self.listeners.values().find(|own| own.port == origin.port).and_then(|own| own.tos);
        let qp = port
            .create_qp(queue, send_entries, receives)
            .and_then(|qp| id.prepare(&qp, max_reads, false, tos).map(|()| qp));
        // The refusal is logged with its real cause.
        let qp = qp
            .inspect_err(|_| self.control.target.queue_closed(queue, HOST_CLOSED, monotonic()))
            .map_err(no_resources)?;
        let offer = (qp.number(), max_reads, entries);
        self.control.open_rdma(
            queue,
            reactor,
            RdmaQueue { device: device.id, qp, entries, send_entries, receives, max_reads },
        );
        Ok((queue, receives == 0, offer))
    }

    pub fn accept(&mut self, handle: &Handle, queue: QueueId) {
        let Some(connection) = self.rdma.connections.get_mut(&queue) else { return };
        let Some((qp_number, max_reads, entries)) = connection.offer.take() else { return };
        let data = Accept { crqsize: entries.into(), ..Accept::default() };
        if let Err(error) =
            connection.id.accept(qp_number, connection.shared_receives, max_reads, data.as_bytes())
        {
            self.control.target.queue_closed(
                queue,
                &format!("cannot accept the connection: {error}"),
                monotonic(),
            );
            handle.0.poke.notify_one();
        }
    }

    pub fn hang_up(&mut self, queue: QueueId) {
        let Some(connection) = self.rdma.connections.get(&queue) else { return };
        // Either fails if the host has gone already.
        let _ = match connection.offer {
            Some(_) => connection.id.reject(Reject::from(RejectStatus::NO_RESOURCES).as_bytes()),
            None => connection.id.disconnect(),
        };
        if !connection.shared_receives {
            self.control.last_wqe_reached(queue);
        }
    }

    pub fn forget_connection(&mut self, queue: QueueId) {
        if let Some(connection) = self.rdma.connections.remove(&queue) {
            self.rdma.queues.remove(&connection.id.key());
        }
    }
}
