//! Making, changing and destroying completion queues, shared receive queues and queue pairs.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Mutex;

use rdma_sys::*;

use super::handle::{Backed, Handle, named};
use super::{c_struct, refuse, set_errno};
use crate::nic::completion_queue::CompletionQueue;
use crate::nic::interrupts::Interrupts;
use crate::nic::ledger::Life;
use crate::nic::lock;
use crate::nic::pair::Terms;
use crate::nic::pairs::{self, PairKey};
use crate::nic::receives::{Receives, SharedReceives};
use crate::nic::wire::Wire;
use crate::plan::PROFILE;
use crate::report::SEEN;

impl Backed for ibv_comp_channel {
    type Model = Interrupts;
}

impl Backed for ibv_cq {
    type Model = Mutex<CompletionQueue>;
}

impl Backed for ibv_srq {
    type Model = SharedReceives;
}

impl Backed for ibv_qp {
    /// With the capacity that it claims.
    type Model = (PairKey, ibv_qp_cap);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    // SAFETY: the caller's pointer.
    let life = Life::lasting("completion channel", &[&unsafe { Handle::of(context) }.life]);
    let interrupts = Interrupts::new();
    let channel = ibv_comp_channel { context, fd: interrupts.descriptor(), refcnt: 0 };
    Handle::give(channel, life, interrupts)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    // SAFETY: the caller's pointer.
    unsafe { Handle::destroy(channel) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    // SAFETY: the caller's pointers, and a queue's name is its address.
    unsafe {
        let Some(name) = Handle::of(channel).model.take() else { return set_errno(libc::EAGAIN) };
        *cq = named(name);
        *cq_context = (**cq).cq_context;
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(_: *mut ibv_cq, _: c_uint) {}

fn fits_completions(entries: c_int) -> bool {
    (1..=PROFILE.completions as c_int).contains(&entries)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    // SAFETY: the caller's pointers.
    let (device, vectors, interrupts) =
        unsafe { (Handle::of(context), (*context).num_comp_vectors, Handle::of_optional(channel)) };
    if !fits_completions(cqe) || !(0..vectors).contains(&vector) {
        return refuse(libc::EINVAL);
    }
    let life =
        Life::lasting("completion queue", &[interrupts.map_or(&device.life, |own| &own.life)]);
    Handle::give_named(life, |name| {
        let wire = Wire::new(cqe as usize, interrupts.map(|own| (&own.model, name)));
        (c_struct!(ibv_cq { context, channel, cq_context, cqe }), CompletionQueue::new(wire).into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_resize_cq(cq: *mut ibv_cq, entries: c_int) -> c_int {
    // SAFETY: the caller's pointer.
    let wire = &mut lock(&unsafe { Handle::of(cq) }.model).wire;
    if !fits_completions(entries) || (entries as usize) < wire.completions.len() {
        return libc::EINVAL;
    }
    wire.entries = entries as usize;
    // SAFETY: as above.
    unsafe { (*cq).cqe = entries };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
    // SAFETY: the caller's pointer.
    lock(unsafe { Handle::destroy(cq) }).wire.withdraw_interrupts();
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_srq(pd: *mut ibv_pd, init: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    // SAFETY: the caller's pointers.
    let (domain, context, init) = unsafe { (Handle::of(pd), (*pd).context, &*init) };
    let ibv_srq_attr { max_wr, max_sge, .. } = init.attr;
    if PROFILE.shared_receives == 0 {
        return refuse(libc::EOPNOTSUPP);
    }
    if !(1..=PROFILE.shared_receives).contains(&max_wr) || max_sge > PROFILE.receive_sges {
        return refuse(libc::EINVAL);
    }
    SEEN.shared_receive_queues.add(true);
    let life = Life::lasting("shared receive queue", &[&domain.life]);
    let srq = c_struct!(ibv_srq { context, pd, srq_context: init.srq_context });
    Handle::give(srq, life, Receives::new(domain.model, max_wr, max_sge).into())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    // SAFETY: the caller's pointer.
    unsafe { Handle::destroy(srq) };
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_qp(
    pd: *mut ibv_pd,
    init: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: the caller's pointers.
    let (domain, context, init) = unsafe { (Handle::of(pd), (*pd).context, &mut *init) };
    let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, qp_type, .. } = *init;
    // SAFETY: as above.
    let (device, queue, shared) =
        unsafe { (Handle::of(context), Handle::of(send_cq), Handle::of_optional(srq)) };
    require!(
        qp_type == ibv_qp_type::IBV_QPT_RC && send_cq == recv_cq,
        "only reliable connected pairs with one completion queue are modelled"
    );
    let Some((capacity, claimed_inline)) = pairs::grant(init.cap, shared.is_some()) else {
        return refuse(libc::EINVAL);
    };
    init.cap.max_inline_data = claimed_inline;
    let needs: Vec<_> =
        shared.map(|own| &own.life).into_iter().chain([&domain.life, &queue.life]).collect();
    Handle::give_named(Life::passing("queue pair", &needs), |name| {
        let (domain, shared, events) = (domain.model, shared.map(|own| &own.model), &device.model);
        let terms =
            Terms { domain, shared, capacity, signals_all: init.sq_sig_all != 0, events, name };
        let key = PairKey::create(&queue.model, terms);
        let qp = c_struct!(ibv_qp {
            context,
            qp_context,
            pd,
            send_cq,
            recv_cq,
            srq,
            qp_type,
            qp_num: key.number
        });
        (qp, (key, init.cap))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
    // SAFETY: the caller's pointers.
    let ((key, _), attr) = unsafe { (Handle::of(qp).model, &*attr) };
    let has = |field: ibv_qp_attr_mask| mask as u32 & field.0 != 0;
    key.modify(
        has(ibv_qp_attr_mask::IBV_QP_STATE).then_some(attr.qp_state),
        has(ibv_qp_attr_mask::IBV_QP_MAX_QP_RD_ATOMIC).then_some(attr.max_rd_atomic),
    );
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    _mask: c_int,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: the caller's pointer.
    let ((key, cap), ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. }) =
        unsafe { (Handle::of(qp).model, qp.read()) };
    let (qp_state, max_rd_atomic) =
        key.with(|pair, _| (pair.state, pair.reads_allowed)).expect("it lives");
    let now = c_struct!(ibv_qp_attr { qp_state, cur_qp_state: qp_state, max_rd_atomic, cap });
    let made = c_struct!(ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, qp_type, cap });
    // SAFETY: the caller's pointers.
    unsafe {
        attr.write(now);
        init.write(made);
    }
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: the caller's pointer.
    let pair = unsafe { Handle::of(qp) };
    pair.model.0.destroy();
    pair.life.end();
    0
}
