//! The calls of the I/O path, which a target makes through its context.

use std::ffi::c_int;

use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::*;

use super::c_struct;
use super::handle::Handle;
use crate::nic::lock;
use crate::nic::work::{Message, Operation, Remote, Work};

pub fn operations() -> ibv_context_ops {
    c_struct!(ibv_context_ops {
        poll_cq: Some(poll_cq),
        req_notify_cq: Some(req_notify_cq),
        post_send: Some(post_send),
        post_recv: Some(post_recv),
        post_srq_recv: Some(post_srq_recv),
    })
}

unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, most: c_int, to: *mut ibv_wc) -> c_int {
    // SAFETY: the caller's pointer.
    let mut queue = lock(&unsafe { Handle::of(cq) }.model);
    queue.poll(most.max(0) as usize, |index, completion| {
        let entry = c_struct!(ibv_wc {
            wr_id: completion.id,
            status: completion.status.into(),
            opcode: completion.opcode.into(),
            byte_len: completion.bytes,
            qp_num: completion.pair_number,
        });
        // SAFETY: the caller has room for `most`.
        unsafe { to.add(index).write(entry) };
    }) as c_int
}

unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, _solicited_only: c_int) -> c_int {
    // SAFETY: the caller's pointer.
    lock(&unsafe { Handle::of(cq) }.model).wire.arm();
    0
}

/// # Safety
/// `first` must lead to `count` SGEs, which outlive the result.
#[inline]
unsafe fn sges<'a>(first: *const ibv_sge, count: c_int) -> &'a [ibv_sge] {
    require!(count > 0, "work has no SGE");
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(first, count as usize) }
}

/// # Safety
/// `request` must be valid, with its SGEs and any inline data.
#[inline(always)]
unsafe fn work(request: &ibv_send_wr) -> Work<&[ibv_sge]> {
    let has = |flag: ibv_send_flags| request.send_flags & flag.0 != 0;
    // SAFETY: the caller's promise, and the opcode says which member of a union is set.
    unsafe {
        let remote = || Remote { address: request.wr.rdma.remote_addr, key: request.wr.rdma.rkey };
        let operation = match request.opcode {
            IBV_WR_RDMA_WRITE => Operation::Write(remote()),
            IBV_WR_RDMA_READ => Operation::Read(remote()),
            IBV_WR_SEND => Operation::Send { invalidate: None },
            IBV_WR_SEND_WITH_INV => Operation::Send {
                invalidate: Some(request.imm_data_invalidated_rkey_union.invalidated_rkey),
            },
            other => fail!("work of opcode {other} is not modelled"),
        };
        let sges = sges(request.sg_list, request.num_sge);
        let inline = has(ibv_send_flags::IBV_SEND_INLINE).then(|| match (operation, sges) {
            (Operation::Send { .. }, [sge]) if sge.length as usize == size_of::<Message>() => {
                std::ptr::with_exposed_provenance::<Message>(sge.addr as usize).read()
            }
            _ => fail!("inline work is not one response capsule"),
        });
        let signalled = has(ibv_send_flags::IBV_SEND_SIGNALED);
        Work { id: request.wr_id, operation, signalled, inline, sges }
    }
}

unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    _: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller's pointers, which lead to a chain of valid requests.
    unsafe {
        let (key, _) = &Handle::of(qp).model;
        let chain = std::iter::successors(first.as_ref(), |request| request.next.as_ref());
        lock(key.queue).post(key.index, chain.map(|request| work(request)));
    }
    0
}

/// # Safety
/// `first` must start a chain of valid requests, which outlive the result.
#[inline]
unsafe fn receives<'a>(first: *mut ibv_recv_wr) -> impl Iterator<Item = (u64, &'a [ibv_sge])> {
    // SAFETY: the caller's promise.
    unsafe {
        std::iter::successors(first.as_ref(), |request| request.next.as_ref())
            .map(|request| (request.wr_id, sges(request.sg_list, request.num_sge)))
    }
}

unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller's pointers.
    let ((key, _), chain) = unsafe { (&Handle::of(qp).model, receives(first)) };
    key.with(|pair, wire| chain.for_each(|(id, sges)| pair.post_receive(id, sges, wire)));
    0
}

unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller's pointers.
    let (mut queue, chain) = unsafe { (lock(&Handle::of(srq).model), receives(first)) };
    chain.for_each(|(id, sges)| queue.post(id, sges));
    0
}
