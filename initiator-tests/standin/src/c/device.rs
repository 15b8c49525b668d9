//! The device, its contexts, and their asynchronous events.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::LazyLock;

use rdma_sys::*;

use super::handle::{Backed, Handle, named};
use super::{c_struct, domains, set_errno, traffic};
use crate::nic::ledger::Life;
use crate::nic::pair::LastWqeEvents;
use crate::plan::PROFILE;
use crate::profile::{Fabric, Invalidation};

/// No real device has it, so a target reads nothing about one in sysfs.
pub const DEVICE_NAME: &str = "standin0";

impl Backed for ibv_context {
    type Model = LastWqeEvents;
}

/// A `verbs_context` ends with its `ibv_context`, which here starts a handle.
#[repr(C)]
struct Extended {
    operations: UnsafeCell<[u8; offset_of!(verbs_context, context)]>,
    handle: Handle<ibv_context>,
}

const _: () = assert!(offset_of!(Extended, handle) == offset_of!(verbs_context, context));

pub fn device() -> *mut ibv_device {
    static NAME: LazyLock<usize> = LazyLock::new(|| {
        let (node_type, transport_type) = match PROFILE.fabric {
            Fabric::Iwarp => {
                (ibv_node_type::IBV_NODE_RNIC, ibv_transport_type::IBV_TRANSPORT_IWARP)
            }
            _ => (ibv_node_type::IBV_NODE_CA, ibv_transport_type::IBV_TRANSPORT_IB),
        };
        let device = c_struct!(ibv_device { node_type, transport_type, name: text(DEVICE_NAME) });
        Box::into_raw(Box::new(device)).expose_provenance()
    });
    named(*NAME)
}

fn text<const BYTES: usize>(text: &str) -> [c_char; BYTES] {
    std::array::from_fn(|index| text.as_bytes().get(index).map_or(0, |&byte| byte as c_char))
}

/// A list that ends with null, as both libraries give them.
///
/// # Safety
/// `count` must be null or writable.
pub unsafe fn list_of<T>(only: *mut T, count: *mut c_int) -> *mut *mut T {
    // SAFETY: the caller's promise.
    if let Some(count) = unsafe { count.as_mut() } {
        *count = 1;
    }
    Box::into_raw(Box::new([only, null_mut()])).cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
    // SAFETY: the caller's pointer.
    unsafe { list_of(device(), count) }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(_: *mut *mut ibv_device) {}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
    device.wrapping_byte_add(offset_of!(ibv_device, name)).cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    let events = LastWqeEvents::new();
    let context = c_struct!(ibv_context {
        device,
        ops: traffic::operations(),
        cmd_fd: -1,
        async_fd: events.descriptor(),
        num_comp_vectors: 8,
        // Marks it as extended.
        abi_compat: std::ptr::without_provenance_mut(usize::MAX),
    });
    let handle = Handle::new(context, Life::lasting("device context", &[]), events);
    let extended = Box::into_raw(Box::new(Extended {
        operations: [0; offset_of!(verbs_context, context)].into(),
        handle,
    }));
    let verbs = extended.cast::<verbs_context>();
    // SAFETY: `Extended` starts with a whole `verbs_context`, for which zeroes are valid.
    unsafe {
        (*verbs).sz = size_of::<verbs_context>();
        (*verbs).query_port = Some(query_port);
        (*verbs).alloc_td = Some(domains::alloc_td);
        (*verbs).dealloc_td = Some(domains::dealloc_td);
        (*verbs).alloc_parent_domain = Some(domains::alloc_parent_domain);
        &raw mut (*verbs).context
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    // SAFETY: the caller's pointer.
    unsafe { Handle::destroy(context) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    to: *mut ibv_device_attr,
) -> c_int {
    let (profile, many) = (*PROFILE, 1 << 16);
    let (shares, sges) =
        (profile.shared_receives > 0, profile.send_sges.min(profile.receive_sges) as c_int);
    let extensions = ibv_device_cap_flags::IBV_DEVICE_MEM_MGT_EXTENSIONS.0;
    let attributes = c_struct!(ibv_device_attr {
        fw_ver: text("stand-in"),
        vendor_id: profile.vendor,
        vendor_part_id: profile.part,
        device_cap_flags: if profile.invalidation == Invalidation::Unadvertised {
            0
        } else {
            extensions
        },
        max_mr_size: u32::MAX.into(),
        page_size_cap: !0xfff,
        max_qp: many,
        max_cq: many,
        max_mr: many,
        max_pd: many,
        max_qp_wr: profile.work_requests as c_int,
        max_cqe: profile.completions as c_int,
        max_sge: sges,
        max_sge_rd: if profile.is_iwarp() { 1 } else { sges },
        max_qp_rd_atom: profile.answered_reads.into(),
        max_qp_init_rd_atom: profile.reads.into(),
        max_srq: if shares { many } else { 0 },
        max_srq_wr: profile.shared_receives as c_int,
        max_srq_sge: if shares && !profile.hides_shared_sges { sges } else { 0 },
        phys_port_cnt: 1,
    });
    // SAFETY: the caller's pointers.
    unsafe {
        Handle::of(context);
        to.write(attributes);
    }
    0
}

unsafe extern "C" fn query_port(
    _: *mut ibv_context,
    _: u8,
    to: *mut ibv_port_attr,
    bytes: usize,
) -> c_int {
    let attributes = c_struct!(ibv_port_attr {
        state: ibv_port_state::IBV_PORT_ACTIVE,
        max_mtu: ibv_mtu::IBV_MTU_4096,
        active_mtu: ibv_mtu::IBV_MTU_4096,
        link_layer: if PROFILE.fabric == Fabric::InfiniBand { 1 } else { 2 },
    });
    let bytes = bytes.min(size_of_val(&attributes));
    // SAFETY: the caller has room for that many bytes.
    unsafe { to.cast::<u8>().copy_from_nonoverlapping((&raw const attributes).cast(), bytes) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_async_event(
    context: *mut ibv_context,
    to: *mut ibv_async_event,
) -> c_int {
    // SAFETY: the caller's pointer.
    let Some(name) = unsafe { Handle::of(context) }.model.take() else {
        return set_errno(libc::EAGAIN);
    };
    let element = ibv_async_event_element_t { qp: named(name) };
    let event_type = ibv_event_type::IBV_EVENT_QP_LAST_WQE_REACHED;
    // SAFETY: the caller's pointer.
    unsafe { to.write(ibv_async_event { element, event_type }) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(_: *mut ibv_async_event) {}
