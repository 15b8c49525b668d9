//! The firmware's part: making, changing, finding and destroying queue pairs.

use std::sync::Mutex;
use std::time::Duration;

use rdma_sys::ibv_qp_cap;
use rdma_sys::ibv_qp_state::{self, *};
use slab::Slab;

use super::completion_queue::CompletionQueue;
use super::pair::{Pair, Terms};
use super::wire::Wire;
use super::{isolation, lock};
use crate::plan::{PLAN, PROFILE};
use crate::profile::Inline;
use crate::report::SEEN;

/// Lower numbers belong to the fabric's management.
const FIRST_NUMBER: u32 = 16;

/// A number is given again as soon as it is free.
static BY_NUMBER: Mutex<Slab<PairKey>> = Mutex::new(Slab::new());

fn wait_for_firmware() {
    std::thread::sleep(Duration::from_micros(PLAN.firmware_us));
}

/// What a pair gets, and the inline bytes that it says it has. `None` if the device refuses.
pub fn grant(asked: ibv_qp_cap, shares_receives: bool) -> Option<(ibv_qp_cap, u32)> {
    let (max_inline_data, claimed) = match PROFILE.inline {
        Inline::UpTo(most) if asked.max_inline_data > most => return None,
        Inline::UpTo(_) => (asked.max_inline_data, asked.max_inline_data),
        Inline::Zero => (0, 0),
        Inline::Ignored => (0, asked.max_inline_data),
    };
    let sends =
        asked.max_send_wr <= PROFILE.work_requests && asked.max_send_sge <= PROFILE.send_sges;
    let receives =
        asked.max_recv_wr <= PROFILE.work_requests && asked.max_recv_sge <= PROFILE.receive_sges;
    (sends && (receives || shares_receives))
        .then_some((ibv_qp_cap { max_inline_data, ..asked }, claimed))
}

/// Where a pair is. A host may hold this for longer than the pair lives.
#[derive(Clone, Copy)]
pub struct PairKey {
    pub queue: &'static Mutex<CompletionQueue>,
    pub index: u32,
    pub number: u32,
    name: usize,
}

impl PairKey {
    pub fn create(queue: &'static Mutex<CompletionQueue>, terms: Terms) -> Self {
        wait_for_firmware();
        if terms.domain.is_iwarp() {
            isolation::add_pair(terms.domain.number);
        }
        let (mut by_number, mut locked) = (lock(&BY_NUMBER), lock(queue));
        let (number, index) = (by_number.vacant_key() as u32, locked.pairs.vacant_key() as u32);
        let key = Self { queue, index, number: FIRST_NUMBER + number, name: terms.name };
        locked.pairs.insert(Pair::new(terms, key.number, index));
        by_number.insert(key);
        SEEN.pairs.add(true);
        SEEN.pairs_in_thread_domains.add(terms.domain.thread.is_some());
        SEEN.pairs_sharing_receives.add(terms.shared.is_some());
        SEEN.most_pairs.raise_to(by_number.len() as u64);
        key
    }

    pub fn find(number: u32) -> Option<Self> {
        lock(&BY_NUMBER).get(number.checked_sub(FIRST_NUMBER)? as usize).copied()
    }

    /// `None` once it is destroyed.
    pub fn with<R>(&self, act: impl FnOnce(&mut Pair, &mut Wire) -> R) -> Option<R> {
        let CompletionQueue { pairs, wire, .. } = &mut *lock(self.queue);
        let pair = pairs.get_mut(self.index as usize).filter(|own| own.terms.name == self.name)?;
        Some(act(pair, wire))
    }

    pub fn modify(&self, state: Option<ibv_qp_state::Type>, reads: Option<u8>) {
        wait_for_firmware();
        self.with(|pair, wire| {
            if let Some(reads) = reads {
                require!(
                    reads <= PROFILE.reads,
                    "a pair asks for more RDMA READs than the device has"
                );
                pair.reads_allowed = reads;
            }
            match (pair.state, state) {
                (_, None) => {}
                (_, Some(IBV_QPS_ERR)) => pair.fail(wire),
                (_, Some(IBV_QPS_RTS)) if PROFILE.is_iwarp() => {
                    fail!("on iWARP only the connection manager makes a pair ready to send")
                }
                (IBV_QPS_RESET, Some(to @ IBV_QPS_INIT))
                | (IBV_QPS_INIT, Some(to @ (IBV_QPS_INIT | IBV_QPS_RTR)))
                | (IBV_QPS_RTR | IBV_QPS_RTS, Some(to @ IBV_QPS_RTS)) => pair.state = to,
                (from, Some(to)) => fail!("a pair cannot go from state {from} to {to}"),
            }
        });
    }

    pub fn destroy(&self) {
        wait_for_firmware();
        let mut pair = lock(self.queue).remove(self.index);
        pair.exchange.lose("its pair was destroyed");
        pair.terms.events.withdraw(|&name| name == self.name);
        if pair.terms.domain.is_iwarp() {
            isolation::remove_pair(pair.terms.domain.number);
        }
        lock(&BY_NUMBER).remove((self.number - FIRST_NUMBER) as usize);
    }
}
