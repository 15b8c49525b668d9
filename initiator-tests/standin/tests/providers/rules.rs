//! The stand-in ends a target that breaks a rule. Without this, it might pass anything.

use std::process::ExitCode;

use libtest_mimic::Trial;
use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_RTS};
use rdma_sys::ibv_sge;
use rdma_sys::ibv_wc_status::{IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR};
use rdma_sys::ibv_wr_opcode::*;
use serde_json::json;

use crate::careless::*;
use crate::run::preloaded;
use crate::trial;

/// Its name, its profile, what the stand-in must say if anything, and what the target does.
type Case = (&'static str, &'static str, &'static str, fn(&Careless));

fn fetch(target: &Careless, to: ibv_sge) {
    target.post(IBV_WR_RDMA_READ, SIGNALLED, to);
}

fn answer(target: &Careless, opcode: u32, flags: u32) {
    target.post(opcode, flags, ibv_sge { length: 16, ..target.buffer });
}

fn exposed(target: &Careless) -> ibv_sge {
    target.register(target.domain, memory(1024), REMOTE_WRITE).1
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("a_proper_fetch_passes", "mlx5-roce", "", |t| {
        fetch(t, t.buffer);
        assert_eq!(t.poll(), [IBV_WC_SUCCESS]);
    }),
    ("a_proper_iwarp_fetch_passes", "siw", "", |t| {
        fetch(t, exposed(t));
        assert_eq!(t.poll(), [IBV_WC_SUCCESS]);
    }),
    ("a_receive_of_two_sges_is_refused", "erdma-roce", "", |t| assert!(t.new_pair(2).is_null())),
    ("shared_receives_are_refused", "irdma-roce", "", |t| assert!(!t.can_share_receives())),
    ("hidden_shared_sges_are_granted", "qedr-roce", "", |t| assert!(t.can_share_receives())),
    ("inline_without_room", "hfi1", "no room", |t| answer(t, IBV_WR_SEND, INLINE)),
    ("inline_with_claimed_room", "mana", "no room", |t| answer(t, IBV_WR_SEND, INLINE)),
    ("broken_invalidation", "bnxt_re", "invalid opcode", |t| answer(t, IBV_WR_SEND_WITH_INV, 0)),
    ("dropped_key", "pvrdma", "drops the key", |t| answer(t, IBV_WR_SEND_WITH_INV, 0)),
    ("unadvertised_invalidation", "mana", "not advertise", |t| answer(t, IBV_WR_SEND_WITH_INV, 0)),
    ("too_many_reads", "rxe", "READs are outstanding", |t| (0..=READS).for_each(|_| fetch(t, t.buffer))),
    ("full_send_queue", "rxe", "send queue overflowed", |t| (0..=SENDS).for_each(|_| answer(t, IBV_WR_SEND, 0))),
    ("full_receive_queue", "rxe", "receive queue overflowed", |t| (0..5).for_each(|_| t.receive(t.buffer))),
    ("full_completion_queue", "rxe", "completion queue overflowed", |t| {
        (0..=COMPLETIONS).for_each(|_| answer(t, IBV_WR_SEND, 0));
        t.modify(IBV_QPS_ERR);
    }),
    ("failure_flushes_all_work", "rxe", "error state", |t| {
        t.receive(t.buffer);
        answer(t, IBV_WR_SEND, 0);
        t.modify(IBV_QPS_ERR);
        assert_eq!(t.poll(), [IBV_WC_WR_FLUSH_ERR; 2]);
        std::thread::park();
    }),
    ("beyond_a_region", "rxe", "beyond its region", |t| fetch(t, ibv_sge { addr: t.buffer.addr + 1, ..t.buffer })),
    ("read_only_region", "rxe", "lacks the access", |t| fetch(t, t.register(t.domain, memory(1024), 0).1)),
    ("foreign_region", "rxe", "another protection domain", |t| fetch(t, t.register(t.new_domain(), memory(1024), LOCAL).1)),
    ("deregistered_under_work", "rxe", "names no region", |t| {
        let (region, sge) = t.register(t.domain, memory(1024), LOCAL);
        fetch(t, sge);
        t.deregister(region);
    }),
    ("write_to_a_key_for_reading", "rxe", "opens none", |t| t.post(IBV_WR_RDMA_WRITE, 0, t.buffer)),
    ("use_after_destroy", "rxe", "after it was destroyed", |t| {
        let (region, _) = t.register(t.domain, memory(1024), LOCAL);
        (0..2).for_each(|_| t.deregister(region));
    }),
    ("destroyed_pair", "rxe", "its pair was destroyed", |t| {
        t.destroy_pair();
        std::thread::park();
    }),
    ("destroy_in_use", "rxe", "destroyed while in use", Careless::destroy_queue),
    ("remote_write_off_iwarp", "mlx5-roce", "only iWARP", |t| _ = exposed(t)),
    ("remote_read", "siw", "lets hosts read", |t| _ = t.register(t.domain, memory(1024), REMOTE_READ)),
    ("iwarp_rts", "siw", "only the connection manager", |t| t.modify(IBV_QPS_RTS)),
    ("iwarp_fetch_to_local_memory", "siw", "lacks the access", |t| fetch(t, t.buffer)),
    ("iwarp_answer_before_receives", "siw", "receives are posted", |t| answer(t, IBV_WR_SEND, INLINE)),
    ("lent_write", "siw", "is unsignalled", |t| t.post(IBV_WR_RDMA_WRITE, 0, t.buffer)),
    ("iwarp_shared_domain", "siw", "several connections", |t| {
        exposed(t);
        t.new_pair(1);
    }),
    ("iwarp_memory_open_to_two", "siw", "two protection domains", |t| {
        let memory = memory(2048);
        t.register(t.domain, memory, REMOTE_WRITE);
        t.register(t.new_domain(), &mut memory[1024..], REMOTE_WRITE);
    }),
    ("iwarp_work_in_open_memory", "siw", "another connection's host", |t| {
        let memory = memory(1024);
        t.register(t.new_domain(), memory, REMOTE_WRITE);
        t.post(IBV_WR_RDMA_WRITE, SIGNALLED, t.register(t.domain, memory, LOCAL).1);
    }),
    ("iwarp_foreign_data_in_open_memory", "siw", "another connection's data", |t| {
        let memory = memory(1024);
        let (region, _) = t.register(t.domain, memory, REMOTE_WRITE);
        memory[512..][..12].copy_from_slice(b"stand-inelse");
        t.deregister(region);
    }),
];

pub fn trials() -> impl Iterator<Item = Trial> {
    CASES.iter().map(|&(name, profile, verdict, _)| {
        trial(format!("rules::{name}"), move || {
            let mut target =
                preloaded("careless", profile, json!({"hosts": 1, "round_trip_ns": 0}));
            let output = target.arg(name).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert_eq!(
                output.status.code(),
                Some(if verdict.is_empty() { 0 } else { 3 }),
                "{said}"
            );
            assert!(said.contains(verdict), "{said}");
        })
    })
}

pub fn act(name: &str) -> ExitCode {
    let (.., mistake) = CASES.iter().find(|case| case.0 == name).unwrap();
    let target = Careless::accept();
    mistake(&target);
    target.poll();
    ExitCode::SUCCESS
}
