//! librdmacm, as far as a listener needs it.

use std::ffi::{c_int, c_void};
use std::sync::{LazyLock, Once};

use rdma_sys::ibv_qp_state::*;
use rdma_sys::*;
use zerocopy::IntoBytes;

use super::handle::{Backed, Handle, named};
use super::{c_struct, device, queues, set_errno};
use crate::host;
use crate::nic::ledger::{self, Life};
use crate::nic::manager::{Channel, Connection, Listener};
use crate::nic::pairs::PairKey;
use crate::plan::PROFILE;

/// InfiniBand pads a request's private data to this.
const PRIVATE_BYTES: usize = 56;

impl Backed for rdma_event_channel {
    type Model = Channel;
}

impl Backed for rdma_cm_id {
    /// `None` for an ID that the target made itself.
    type Model = Option<&'static Connection>;
}

#[repr(C)]
struct Event {
    event: rdma_cm_event,
    private_data: [u8; PRIVATE_BYTES],
}

/// The library's own context, which all its IDs share.
fn context() -> *mut ibv_context {
    static NAME: LazyLock<usize> =
        LazyLock::new(|| device::ibv_open_device(device::device()).expose_provenance());
    named(*NAME)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_devices(count: *mut c_int) -> *mut *mut ibv_context {
    // SAFETY: the caller's pointer.
    unsafe { device::list_of(context(), count) }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_free_devices(_: *mut *mut ibv_context) {}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    let events = Channel::new();
    let channel = rdma_event_channel { fd: events.descriptor() };
    Handle::give(channel, Life::lasting("event channel", &[]), events)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_destroy_event_channel(channel: *mut rdma_event_channel) {
    // SAFETY: the caller's pointer.
    unsafe { Handle::destroy(channel) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_id(
    channel: *mut rdma_event_channel,
    to: *mut *mut rdma_cm_id,
    context: *mut c_void,
    ps: rdma_port_space::Type,
) -> c_int {
    let id = c_struct!(rdma_cm_id { channel, context, ps, qp_type: ibv_qp_type::IBV_QPT_RC });
    // SAFETY: the caller's pointers.
    unsafe {
        *to = Handle::give(id, Life::passing("connection ID", &[&Handle::of(channel).life]), None)
    };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int {
    // SAFETY: the caller's pointer.
    if let Some(connection) = unsafe { Handle::destroy(id) } {
        connection.destroy();
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_set_option(
    id: *mut rdma_cm_id,
    _: c_int,
    _: c_int,
    _: *mut c_void,
    _: usize,
) -> c_int {
    // SAFETY: the caller's pointer.
    unsafe { Handle::of(id) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_bind_addr(id: *mut rdma_cm_id, address: *mut libc::sockaddr) -> c_int {
    // SAFETY: the caller's pointers, and the family says how long the address is.
    unsafe {
        Handle::of(id);
        if c_int::from((*address).sa_family) != libc::AF_INET {
            return set_errno(libc::EAFNOSUPPORT);
        }
        let address = address.cast::<libc::sockaddr_in>().read_unaligned();
        (*id).route.addr.src_addr_union.src_sin = address;
        if address.sin_addr.s_addr != libc::INADDR_ANY {
            ((*id).verbs, (*id).port_num) = (context(), 1);
        }
    }
    0
}

/// The hosts connect to the first listener.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_listen(id: *mut rdma_cm_id, _backlog: c_int) -> c_int {
    static HOSTS: Once = Once::new();
    // SAFETY: the caller's pointer.
    let channel = unsafe {
        Handle::of(id);
        &Handle::of((*id).channel).model
    };
    HOSTS.call_once(|| host::start(Listener { channel, name: id.expose_provenance() }));
    0
}

/// Makes the target's ID for a request, after its listener's.
fn id_for(connection: &'static Connection) -> usize {
    ledger::start_serving();
    let listener = named::<rdma_cm_id>(connection.listener.name);
    // SAFETY: a listener's name is its address, and it was bound to an IPv4 address.
    let (channel, mut id, local) = unsafe {
        (
            Handle::of((*listener).channel),
            listener.read(),
            (*listener).route.addr.src_addr_union.src_sin,
        )
    };
    let sin_addr = libc::in_addr { s_addr: connection.from.to_bits().to_be() };
    let sin_port = (40_000 + connection.request.qid.get()).to_be();
    id.route.addr.dst_addr_union.dst_sin = libc::sockaddr_in { sin_addr, sin_port, ..local };
    (id.verbs, id.port_num) = (context(), 1);
    Handle::give(id, Life::passing("connection ID", &[&channel.life]), Some(connection))
        .expose_provenance()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_cm_event(
    channel: *mut rdma_event_channel,
    to: *mut *mut rdma_cm_event,
) -> c_int {
    // SAFETY: the caller's pointer.
    let Some((connection, kind)) = unsafe { Handle::of(channel) }.model.take() else {
        return set_errno(libc::EAGAIN);
    };
    let id = named(*connection.name.get_or_init(|| id_for(connection)));
    let (event, mut private_data) =
        (c_struct!(rdma_cm_event { id, event: kind }), [0; PRIVATE_BYTES]);
    private_data[..size_of_val(&connection.request)].copy_from_slice(connection.request.as_bytes());
    let whole = Box::into_raw(Box::new(Event { event, private_data }));
    // SAFETY: the caller's pointer, and an event that was just made.
    unsafe {
        if kind == rdma_cm_event_type::RDMA_CM_EVENT_CONNECT_REQUEST {
            (*whole).event.listen_id = named(connection.listener.name);
            let parameters = &mut (*whole).event.param.conn;
            parameters.private_data = (&raw const (*whole).private_data).cast();
            parameters.private_data_len = PRIVATE_BYTES as u8;
            parameters.initiator_depth = PROFILE.answered_reads;
        }
        *to = whole.cast();
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    // SAFETY: `rdma_get_cm_event` made it, and it is acknowledged once.
    drop(unsafe { Box::from_raw(event.cast::<Event>()) });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_init_qp_attr(
    id: *mut rdma_cm_id,
    attr: *mut ibv_qp_attr,
    mask: *mut c_int,
) -> c_int {
    use ibv_qp_attr_mask as Mask;
    // SAFETY: the caller's pointers.
    let (_, attr, mask) = unsafe { (Handle::of(id), &mut *attr, &mut *mask) };
    (attr.port_num, attr.max_rd_atomic) = (1, PROFILE.answered_reads);
    let fields = match (attr.qp_state, PROFILE.is_iwarp()) {
        (IBV_QPS_RTS, true) => Mask::IBV_QP_PORT,
        (IBV_QPS_RTS, false) => Mask::IBV_QP_STATE | Mask::IBV_QP_MAX_QP_RD_ATOMIC,
        _ => Mask::IBV_QP_STATE | Mask::IBV_QP_ACCESS_FLAGS | Mask::IBV_QP_PORT,
    };
    *mask = fields.0 as c_int;
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_qp(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: the caller's pointers.
    unsafe {
        Handle::of(id);
        (*id).qp = queues::ibv_create_qp(pd, init);
        let Some(pair) = Handle::of_optional((*id).qp) else { return -1 };
        pair.model.0.modify(Some(IBV_QPS_INIT), None);
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_destroy_qp(id: *mut rdma_cm_id) {
    // SAFETY: the caller's pointer.
    unsafe { queues::ibv_destroy_qp(std::mem::take(&mut (*id).qp)) };
}

/// With the pair that `rdma_create_qp` made for it, if any.
///
/// # Safety
/// This library must have given `id` out.
unsafe fn connection(id: *mut rdma_cm_id) -> (&'static Connection, Option<PairKey>) {
    // SAFETY: the caller's promise.
    let (connection, pair) = unsafe { (Handle::of(id).model, Handle::of_optional((*id).qp)) };
    (
        connection.unwrap_or_else(|| fail!("the ID is not a connection's")),
        pair.map(|own| own.model.0),
    )
}

/// # Safety
/// `data` must be null, or lead to that many bytes.
unsafe fn private_data<'a>(data: *const c_void, bytes: u8) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(data.cast(), bytes.into()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_accept(id: *mut rdma_cm_id, parameters: *mut rdma_conn_param) -> c_int {
    // SAFETY: the caller's pointers.
    let ((connection, own), parameters) = unsafe { (connection(id), &*parameters) };
    if let Some(key) = own.filter(|_| !PROFILE.is_iwarp()) {
        key.modify(Some(IBV_QPS_RTR), None);
        key.modify(Some(IBV_QPS_RTS), Some(parameters.initiator_depth));
    }
    let key = own.or_else(|| PairKey::find(parameters.qp_num));
    let key = key.unwrap_or_else(|| fail!("an accept names no queue pair"));
    // SAFETY: as above.
    let data = unsafe { private_data(parameters.private_data, parameters.private_data_len) };
    connection.accept(key, parameters.initiator_depth, data);
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject(id: *mut rdma_cm_id, data: *const c_void, bytes: u8) -> c_int {
    // SAFETY: the caller's pointers.
    unsafe { connection(id).0.reject(private_data(data, bytes)) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int {
    // SAFETY: the caller's pointer.
    let (connection, own) = unsafe { connection(id) };
    connection.disconnect();
    if let Some(key) = own {
        key.modify(Some(IBV_QPS_ERR), None);
    }
    0
}
