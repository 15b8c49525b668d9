//! A target that does as little as it can, through the libraries' own calls. It checks nothing, so
//! that a test can have it break any rule.
#![allow(unsafe_code)]

use std::mem::zeroed;
use std::ptr::null_mut;

use rdma_sys::ibv_qp_state::*;
use rdma_sys::*;

pub const LOCAL: u32 = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0;
pub const REMOTE_WRITE: u32 = LOCAL | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0;
pub const REMOTE_READ: u32 = LOCAL | ibv_access_flags::IBV_ACCESS_REMOTE_READ.0;
pub const INLINE: u32 = ibv_send_flags::IBV_SEND_INLINE.0;
pub const SIGNALLED: u32 = ibv_send_flags::IBV_SEND_SIGNALED.0;
pub const SENDS: u32 = 8;
pub const COMPLETIONS: u32 = 6;
pub const READS: u8 = 2;

/// It has accepted an admin queue and received its Connect.
pub struct Careless {
    pub domain: *mut ibv_pd,
    /// 1,024 bytes, with local access.
    pub buffer: ibv_sge,
    pub connect: nvme::Command,
    context: *mut ibv_context,
    queue: *mut ibv_cq,
    pair: *mut ibv_qp,
}

pub fn memory(bytes: usize) -> &'static mut [u8] {
    let whole = vec![0; bytes + 4096].leak();
    let start = whole.as_ptr().align_offset(4096);
    &mut whole[start..][..bytes]
}

impl Careless {
    pub fn accept() -> Self {
        // SAFETY: each structure may be zero, and each pointer is one that the stand-in gave out.
        unsafe {
            let (channel, mut listener, mut event) =
                (rdma_create_event_channel(), null_mut(), null_mut());
            rdma_create_id(channel, &mut listener, null_mut(), rdma_port_space::RDMA_PS_TCP);
            let mut address = libc::sockaddr_in { sin_family: libc::AF_INET as u16, ..zeroed() };
            rdma_bind_addr(listener, (&raw mut address).cast());
            rdma_listen(listener, 1);
            while rdma_get_cm_event(channel, &mut event) != 0 {
                std::thread::yield_now();
            }
            let (id, context) = ((*event).id, (*(*event).id).verbs);
            let queue = ibv_create_cq(context, COMPLETIONS as i32, null_mut(), null_mut(), 0);
            let mut target = Self { context, queue, ..zeroed() };
            target.domain = target.new_domain();
            target.buffer = target.register(target.domain, memory(1024), LOCAL).1;
            target.pair = target.new_pair(1);
            target.modify(IBV_QPS_INIT);
            target.modify(IBV_QPS_RTR);
            if (*(*context).device).transport_type == ibv_transport_type::IBV_TRANSPORT_IB {
                target.modify(IBV_QPS_RTS);
            }
            target.receive(target.buffer);
            let data = [0u16, 32].map(u16::to_le).into_iter().chain([0; 14]).collect::<Vec<_>>();
            let mut parameters = rdma_conn_param {
                private_data: data.as_ptr().cast(),
                private_data_len: 32,
                initiator_depth: READS,
                qp_num: (*target.pair).qp_num,
                ..zeroed()
            };
            rdma_accept(id, &mut parameters);
            while target.poll().is_empty() {
                std::thread::yield_now();
            }
            target.connect = (target.buffer.addr as *const nvme::Command).read();
            target
        }
    }

    pub fn new_domain(&self) -> *mut ibv_pd {
        // SAFETY: the context is open.
        unsafe { ibv_alloc_pd(self.context) }
    }

    /// Null if it is refused.
    pub fn new_pair(&self, max_recv_sge: u32) -> *mut ibv_qp {
        let cap = ibv_qp_cap {
            max_send_wr: SENDS,
            max_recv_wr: 4,
            max_send_sge: 1,
            max_recv_sge,
            max_inline_data: 16,
        };
        let (send_cq, recv_cq, qp_type) = (self.queue, self.queue, ibv_qp_type::IBV_QPT_RC);
        // SAFETY: the rest may be zero.
        unsafe {
            ibv_create_qp(
                self.domain,
                &mut ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type, ..zeroed() },
            )
        }
    }

    pub fn can_share_receives(&self) -> bool {
        let attr = ibv_srq_attr { max_wr: 16, max_sge: 2, srq_limit: 0 };
        // SAFETY: the domain is the stand-in's.
        !unsafe {
            ibv_create_srq(self.domain, &mut ibv_srq_init_attr { srq_context: null_mut(), attr })
        }
        .is_null()
    }

    pub fn register(
        &self,
        domain: *mut ibv_pd,
        memory: *mut [u8],
        access: u32,
    ) -> (*mut ibv_mr, ibv_sge) {
        // SAFETY: the memory is never freed.
        unsafe {
            let region = ibv_reg_mr(domain, memory.cast(), memory.len(), access as i32);
            (
                region,
                ibv_sge {
                    addr: memory.addr() as u64,
                    length: memory.len() as u32,
                    lkey: (*region).lkey,
                },
            )
        }
    }

    pub fn deregister(&self, region: *mut ibv_mr) {
        // SAFETY: the stand-in frees nothing.
        unsafe { ibv_dereg_mr(region) };
    }

    pub fn modify(&self, qp_state: u32) {
        let mask = ibv_qp_attr_mask::IBV_QP_STATE | ibv_qp_attr_mask::IBV_QP_MAX_QP_RD_ATOMIC;
        // SAFETY: the rest may be zero.
        unsafe {
            ibv_modify_qp(
                self.pair,
                &mut ibv_qp_attr { qp_state, max_rd_atomic: READS, ..zeroed() },
                mask.0 as i32,
            )
        };
    }

    pub fn destroy_pair(&self) {
        // SAFETY: the stand-in frees nothing.
        unsafe { ibv_destroy_qp(self.pair) };
    }

    pub fn destroy_queue(&self) {
        // SAFETY: the stand-in frees nothing.
        unsafe { ibv_destroy_cq(self.queue) };
    }

    pub fn receive(&self, mut sge: ibv_sge) {
        let mut request = ibv_recv_wr { wr_id: 0, next: null_mut(), sg_list: &mut sge, num_sge: 1 };
        // SAFETY: the request is whole.
        unsafe { ibv_post_recv(self.pair, &mut request, &mut null_mut()) };
    }

    /// Any key or address that it needs is Connect's.
    pub fn post(&self, opcode: u32, send_flags: u32, mut sge: ibv_sge) {
        let (remote_addr, rkey) = (self.connect.sgl.address.get(), self.connect.sgl.key());
        // SAFETY: the rest may be zero.
        unsafe {
            let mut request =
                ibv_send_wr { opcode, send_flags, sg_list: &mut sge, num_sge: 1, ..zeroed() };
            request.wr.rdma = rdma_t { remote_addr, rkey };
            request.imm_data_invalidated_rkey_union.invalidated_rkey = rkey;
            ibv_post_send(self.pair, &mut request, &mut null_mut());
        }
    }

    /// The status of each completion.
    pub fn poll(&self) -> Vec<u32> {
        // SAFETY: a completion may be zero, and there is room for as many as are asked for.
        unsafe {
            let mut completions: [ibv_wc; 16] = zeroed();
            let count = ibv_poll_cq(self.queue, 16, completions.as_mut_ptr());
            completions[..count as usize].iter().map(|own| own.status).collect()
        }
    }
}
