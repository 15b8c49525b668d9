//! Domains and memory regions.

use std::ffi::{c_int, c_uint, c_void};

use rdma_sys::*;
use rustix::mm::{Advice, madvise};

use super::handle::{Backed, Handle};
use super::{c_struct, memory, refuse};
use crate::nic::domain::{Domain, LOCAL_WRITE, Region, ThreadDomain};
use crate::nic::ledger::Life;
use crate::plan::PROFILE;
use crate::report::SEEN;

impl Backed for ibv_pd {
    type Model = Domain;
}

impl Backed for ibv_td {
    type Model = ThreadDomain;
}

impl Backed for ibv_mr {
    type Model = Region;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    // SAFETY: the caller's pointer.
    let life = Life::passing("protection domain", &[&unsafe { Handle::of(context) }.life]);
    Handle::give(ibv_pd { context, handle: 0 }, life, Domain::new())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: the caller's pointer.
    unsafe { Handle::destroy(pd) };
    0
}

pub unsafe extern "C" fn alloc_td(
    context: *mut ibv_context,
    _: *mut ibv_td_init_attr,
) -> *mut ibv_td {
    if !PROFILE.thread_domains {
        return refuse(libc::EOPNOTSUPP);
    }
    SEEN.thread_domains.add(true);
    // SAFETY: the caller's pointer.
    let life = Life::lasting("thread domain", &[&unsafe { Handle::of(context) }.life]);
    Handle::give(ibv_td { context }, life, ThreadDomain::default())
}

pub unsafe extern "C" fn dealloc_td(td: *mut ibv_td) -> c_int {
    // SAFETY: the caller's pointer.
    unsafe { Handle::destroy(td) };
    0
}

pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    init: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    if !PROFILE.thread_domains {
        return refuse(libc::EOPNOTSUPP);
    }
    // SAFETY: the caller's pointers.
    let (protection, thread) = unsafe { (Handle::of((*init).pd), Handle::of_optional((*init).td)) };
    let needs: Vec<_> = thread.map(|own| &own.life).into_iter().chain([&protection.life]).collect();
    let mut domain = protection.model;
    domain.thread = thread.map(|own| &own.model);
    Handle::give(ibv_pd { context, handle: 0 }, Life::lasting("parent domain", &needs), domain)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> *mut ibv_mr {
    // SAFETY: the caller's pointers.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, addr as u64, access as c_uint) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut ibv_mr {
    require!(
        iova == addr.expose_provenance() as u64,
        "a region at another address is not modelled"
    );
    // SAFETY: the caller's pointer.
    let (domain, context) = unsafe { (Handle::of(pd), (*pd).context) };
    let Ok(bytes @ 1..) = u32::try_from(length) else { return refuse(libc::EINVAL) };

    // A device pins the pages, so they must exist, and take memory from now on.
    let lead = addr.addr() % rustix::param::page_size();
    let advice = if access & LOCAL_WRITE == 0 {
        Advice::LinuxPopulateRead
    } else {
        Advice::LinuxPopulateWrite
    };
    // SAFETY: this advice changes no byte.
    if unsafe { madvise(addr.wrapping_byte_sub(lead), lead + length, advice) }.is_err() {
        return refuse(libc::EFAULT);
    }
    // SAFETY: a target keeps what it has registered mapped.
    let Some(key) = (unsafe { memory::register(iova, bytes, domain.model.number, access) }) else {
        return refuse(libc::ENOMEM);
    };
    let region =
        Region::new(&domain.model, ibv_sge { addr: iova, length: bytes, lkey: key }, access);
    let life = if region.may_outlast_hosts() { Life::lasting } else { Life::passing };
    let mr = c_struct!(ibv_mr { context, pd, addr, length, lkey: key, rkey: key });
    Handle::give(mr, life("memory region", &[&domain.life]), region)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    // SAFETY: the caller's pointer.
    unsafe { Handle::destroy(mr) }.deregister();
    0
}
