//! The RDMA connection manager.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;
use std::sync::Arc;

use rdma_sys::*;
use socket2::SockAddr;

use crate::device::name_of;
use crate::{QueuePair, check, made, set_nonblocking, zeroed};

const OPTION_LEVEL_ID: i32 = 0;

const OPTION_AFONLY: i32 = 2;
/// 0.12 ms before a sender tries an empty receive queue again. Code 0 would be 655 ms.
const MIN_RNR_TIMER: u8 = 7;
const RETRY_FOREVER: u8 = 7;
/// A peer that posts no receives must not hold our buffers for ever.
const OWN_RNR_RETRIES: u8 = 6;
const RESOLVE_TIMEOUT_MS: i32 = 5000;

/// Delivers the events of its [`Id`]s. Its descriptor is readable when one is waiting.
pub struct Channel(Arc<RawChannel>);

struct RawChannel(NonNull<rdma_event_channel>);

// SAFETY: it is only a descriptor, which librdmacm never changes.
unsafe impl Send for RawChannel {}
// SAFETY: as above.
unsafe impl Sync for RawChannel {}

/// A listener, or one end of a connection.
pub struct Id {
    id: NonNull<rdma_cm_id>,
    _channel: Arc<RawChannel>,
}

// SAFETY: librdmacm lets one thread use an ID while another takes its events, and its destruction
// waits until those are acknowledged.
unsafe impl Send for Id {}

/// Names an [`Id`] for as long as it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IdKey(usize);

/// What the other end sent with its request, accept or reject.
pub struct Peer {
    pub private_data: Vec<u8>,
    /// The RDMA READs that it lets us have outstanding.
    pub max_reads: u8,
}

pub struct CmEvent {
    /// For a connection request, the listener.
    pub id: IdKey,
    pub kind: CmEventKind,
}

pub enum CmEventKind {
    ConnectRequest(Id, Peer),
    Resolved,
    Accepted(Peer),
    Rejected(Peer),
    Established,
    Disconnected,
    Failed,
    DeviceRemoved,
    AddressChanged,
    Other,
}

impl Channel {
    pub fn new() -> io::Result<Rc<Self>> {
        // SAFETY: takes no arguments.
        let channel = Self(Arc::new(RawChannel(made(unsafe { rdma_create_event_channel() })?)));
        set_nonblocking(channel.as_raw_fd())?;
        Ok(Rc::new(channel))
    }

    fn raw(&self) -> *mut rdma_event_channel {
        self.0.0.as_ptr()
    }

    pub fn create_id(self: &Rc<Self>) -> io::Result<Id> {
        let (mut id, space) = (null_mut(), rdma_port_space::RDMA_PS_TCP);
        // SAFETY: the ID keeps the channel alive.
        check(unsafe { rdma_create_id(self.raw(), &mut id, null_mut(), space) })?;
        Ok(Id { id: made(id)?, _channel: self.0.clone() })
    }

    pub fn next_event(self: &Rc<Self>) -> Option<CmEvent> {
        use rdma_cm_event_type::*;
        let mut raw = null_mut();
        // SAFETY: the channel is valid.
        check(unsafe { rdma_get_cm_event(self.raw(), &mut raw) }).ok()?;
        // SAFETY: the event is valid until it is acknowledged below.
        let event = unsafe { &*raw };
        let mut id = IdKey(event.id as usize);
        let kind = match event.event {
            RDMA_CM_EVENT_CONNECT_REQUEST => {
                id = IdKey(event.listen_id as usize);
                let new = Id { id: NonNull::new(event.id)?, _channel: self.0.clone() };
                CmEventKind::ConnectRequest(new, peer(event))
            }
            RDMA_CM_EVENT_ADDR_RESOLVED | RDMA_CM_EVENT_ROUTE_RESOLVED => CmEventKind::Resolved,
            RDMA_CM_EVENT_CONNECT_RESPONSE => CmEventKind::Accepted(peer(event)),
            RDMA_CM_EVENT_REJECTED => CmEventKind::Rejected(peer(event)),
            RDMA_CM_EVENT_ESTABLISHED => CmEventKind::Established,
            RDMA_CM_EVENT_DISCONNECTED | RDMA_CM_EVENT_TIMEWAIT_EXIT => CmEventKind::Disconnected,
            RDMA_CM_EVENT_ADDR_ERROR
            | RDMA_CM_EVENT_ROUTE_ERROR
            | RDMA_CM_EVENT_CONNECT_ERROR
            | RDMA_CM_EVENT_UNREACHABLE => CmEventKind::Failed,
            RDMA_CM_EVENT_DEVICE_REMOVAL => CmEventKind::DeviceRemoved,
            RDMA_CM_EVENT_ADDR_CHANGE => CmEventKind::AddressChanged,
            _ => CmEventKind::Other,
        };
        // SAFETY: nothing borrows the event any more.
        unsafe { rdma_ack_cm_event(raw) };
        Some(CmEvent { id, kind })
    }
}

fn peer(event: &rdma_cm_event) -> Peer {
    // SAFETY: events of connected IDs carry `conn`, whose data is as long as it says.
    unsafe {
        let conn = &event.param.conn;
        let data = NonNull::new(conn.private_data.cast::<u8>().cast_mut());
        let data = data
            .map(|start| std::slice::from_raw_parts(start.as_ptr(), conn.private_data_len.into()));
        Peer { private_data: data.unwrap_or_default().into(), max_reads: conn.initiator_depth }
    }
}

impl AsRawFd for Channel {
    fn as_raw_fd(&self) -> RawFd {
        // SAFETY: the channel is valid.
        unsafe { (*self.raw()).fd }
    }
}

impl Drop for RawChannel {
    fn drop(&mut self) {
        // SAFETY: its IDs are gone.
        unsafe { rdma_destroy_event_channel(self.0.as_ptr()) }
    }
}

impl Id {
    pub fn key(&self) -> IdKey {
        IdKey(self.id.as_ptr() as usize)
    }

    /// An IPv6 listener takes only IPv6.
    pub fn listen(&self, address: SocketAddr, backlog: i32) -> io::Result<()> {
        self.set_option(OPTION_AFONLY, 1i32)?;

        self.bind(address)?;
        // SAFETY: the ID is valid.
        check(unsafe { rdma_listen(self.id.as_ptr(), backlog) })
    }

    pub fn bind(&self, address: SocketAddr) -> io::Result<()> {
        let address = SockAddr::from(address);
        // SAFETY: the ID is valid, and the address is only read.
        check(unsafe { rdma_bind_addr(self.id.as_ptr(), address.as_ptr().cast_mut().cast()) })
    }

    /// After `DeviceRemoved`: drops librdmacm's own hold on the device, which it would keep for as
    /// long as no other device exists. The removal of a Soft-RoCE device waits for that.
    pub fn let_go_of_device(self) -> io::Result<()> {
        let nothing = std::fs::File::open("/dev/null")?;
        // SAFETY: an ID keeps its device's context open.
        let Some(context) = (unsafe { self.id.as_ref().verbs.as_ref() }) else { return Ok(()) };
        for fd in [context.cmd_fd, context.async_fd] {
            // SAFETY: the descriptor stays open and librdmacm's; its calls on it fail from now on.
            check(unsafe { libc::dup3(nothing.as_raw_fd(), fd, libc::O_CLOEXEC) }.min(0))?;
        }
        Ok(())
    }

    fn set_option<T>(&self, name: i32, mut value: T) -> io::Result<()> {
        let value = (&raw mut value).cast();
        // SAFETY: the value is as long as stated.
        check(unsafe {
            rdma_set_option(self.id.as_ptr(), OPTION_LEVEL_ID, name, value, size_of::<T>())
        })
    }

    /// `None` for a wildcard listener.
    pub fn device_name(&self) -> Option<String> {
        // SAFETY: an ID keeps its device's context open.
        unsafe { self.id.as_ref().verbs.as_ref().map(|context| name_of(context.device)) }
    }

    /// Our address and the peer's. `None` for native InfiniBand addresses.
    pub fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        let convert = |storage: *const libc::sockaddr_storage| {
            // SAFETY: both sides are whole socket address structures.
            let copy = unsafe {
                SockAddr::try_init(|to, _| {
                    to.cast::<libc::sockaddr_storage>().write(*storage);
                    Ok(())
                })
            };
            copy.ok()?.1.as_socket()
        };
        // SAFETY: the ID is valid.
        let addr = unsafe { &self.id.as_ref().route.addr };
        convert((&raw const addr.src_addr_union).cast())
            .zip(convert((&raw const addr.dst_addr_union).cast()))
    }

    /// Makes a pair ready to receive and send on this connection. Without `remote_access` the
    /// peer can neither read nor write through it, but on iWARP, where the answer to a READ is a
    /// remote write. Without `tos`, packets take the peer's.
    pub fn prepare(
        &self,
        qp: &QueuePair,
        max_reads: u8,
        remote_access: bool,
        tos: Option<u8>,
    ) -> io::Result<()> {
        use ibv_qp_state::*;
        let iwarp = qp.completion_queue().device.limits().iwarp;
        // On iWARP the connection manager takes the last step, as it accepts or connects.
        for state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS].into_iter().take(3 - iwarp as usize) {
            // SAFETY: the structure holds only numbers.
            let (mut attr, mut mask): (ibv_qp_attr, i32) = (unsafe { zeroed() }, 0);
            attr.qp_state = state;
            // SAFETY: the ID is valid.
            check(unsafe { rdma_init_qp_attr(self.id.as_ptr(), &mut attr, &mut mask) })?;
            (attr.min_rnr_timer, attr.max_rd_atomic) = (MIN_RNR_TIMER, max_reads);
            attr.ah_attr.grh.traffic_class = tos.unwrap_or(attr.ah_attr.grh.traffic_class);
            if !remote_access && !iwarp {
                (attr.qp_access_flags, attr.max_dest_rd_atomic) = (0, 0);
                attr.rnr_retry = attr.rnr_retry.min(OWN_RNR_RETRIES);
            }
            qp.modify(&mut attr, mask)?;
        }
        Ok(())
    }

    /// Accepts a request with a pair that `prepare` has made ready.
    pub fn accept(
        &self,
        qp_number: u32,
        shared_receives: bool,
        max_reads: u8,
        data: &[u8],
    ) -> io::Result<()> {
        let mut parameters = parameters(qp_number, data);
        (parameters.initiator_depth, parameters.srq) = (max_reads, shared_receives.into());
        // SAFETY: the ID is valid, and `data` outlives the call.
        check(unsafe { rdma_accept(self.id.as_ptr(), &mut parameters) })
    }

    pub fn reject(&self, data: &[u8]) -> io::Result<()> {
        // SAFETY: the ID is valid, and no more than `data` is read.
        check(unsafe { rdma_reject(self.id.as_ptr(), data.as_ptr().cast(), data.len() as u8) })
    }

    pub fn disconnect(&self) -> io::Result<()> {
        // SAFETY: the ID is valid.
        check(unsafe { rdma_disconnect(self.id.as_ptr()) })
    }

    /// A host's first step. This and the next are each answered by `Resolved`.
    pub fn resolve_address(&self, target: SocketAddr) -> io::Result<()> {
        let target = SockAddr::from(target);
        let target = target.as_ptr().cast_mut().cast();
        // SAFETY: the ID is valid, and the address is only read.
        check(unsafe {
            rdma_resolve_addr(self.id.as_ptr(), null_mut(), target, RESOLVE_TIMEOUT_MS)
        })
    }

    pub fn resolve_route(&self) -> io::Result<()> {
        // SAFETY: the ID is valid.
        check(unsafe { rdma_resolve_route(self.id.as_ptr(), RESOLVE_TIMEOUT_MS) })
    }

    /// Answered by `Accepted`, after which come `prepare` and `establish`.
    pub fn connect(&self, qp_number: u32, peer_reads: u8, data: &[u8]) -> io::Result<()> {
        let mut parameters = parameters(qp_number, data);
        (parameters.responder_resources, parameters.retry_count) = (peer_reads, 7);
        // SAFETY: the ID is valid, and `data` outlives the call.
        check(unsafe { rdma_connect(self.id.as_ptr(), &mut parameters) })
    }

    pub fn establish(&self) -> io::Result<()> {
        // SAFETY: the ID is valid.
        check(unsafe { rdma_establish(self.id.as_ptr()) })
    }
}

fn parameters(qp_num: u32, data: &[u8]) -> rdma_conn_param {
    rdma_conn_param {
        private_data: data.as_ptr().cast(),
        private_data_len: data.len() as u8,
        responder_resources: 0,
        initiator_depth: 0,
        flow_control: 0,
        retry_count: 0,
        rnr_retry_count: RETRY_FOREVER,
        srq: 0,
        qp_num,
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: every event was acknowledged when it was taken.
        unsafe { rdma_destroy_id(self.id.as_ptr()) };
    }
}
