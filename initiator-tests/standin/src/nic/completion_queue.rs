//! A completion queue with its pairs.

use rdma_sys::ibv_sge;
use slab::Slab;

use super::pair::Pair;
use super::receives::Held;
use super::wire::{Cargo, Completion, Wire};
use super::work::Work;
use crate::host::stream::Meter;

/// Aligned so that two reactors' queues share no cache line.
#[repr(align(128))]
pub struct CompletionQueue {
    pub pairs: Slab<Pair>,
    pub wire: Wire,
    pub meter: Meter,
}

impl CompletionQueue {
    pub fn new(wire: Wire) -> Self {
        Self { pairs: Slab::new(), wire, meter: Meter::new() }
    }

    #[inline]
    pub fn post<'a>(&mut self, pair: u32, chain: impl Iterator<Item = Work<&'a [ibv_sge]>>) {
        self.wire.tick();
        self.pairs[pair as usize].post(chain, &mut self.wire, &mut self.meter);
    }

    /// Returns how many it gave to `take`, each with its index.
    #[inline]
    pub fn poll(&mut self, most: usize, mut take: impl FnMut(usize, &Completion)) -> usize {
        if !self.wire.packets.is_empty() {
            self.advance();
        }
        let count = most.min(self.wire.completions.len());
        for index in 0..count {
            let Some(completion) = self.wire.completions.pop_front() else { break };
            if let Some(pair) = self.pairs.get_mut(completion.frees.0 as usize) {
                pair.free_sends(completion.frees.1);
            }
            take(index, &completion);
        }
        count
    }

    #[inline]
    fn advance(&mut self) {
        let Self { pairs, wire, meter } = self;
        let (now_ns, mut held) = (wire.tick(), Held::default());
        // What this sends waits for the next poll, even without a round trip.
        for _ in 0..wire.packets.len() {
            let Some(&packet) = wire.packets.front().filter(|own| own.due_ns <= now_ns) else {
                break;
            };
            wire.packets.pop_front();
            let pair = &mut pairs[packet.pair as usize];
            match packet.cargo {
                Cargo::Command { cid } => pair.receive(cid, &mut held, wire, meter),
                Cargo::Retry => pair.retry(&mut held, wire, meter),
                Cargo::Work => pair.carry_out_oldest(wire),
                Cargo::Acknowledgement { id, count, opcode } => {
                    pair.acknowledge(id, count, opcode, wire);
                }
            }
        }
    }

    /// Its completions stay, as they do on some devices, although its number may be given again.
    pub fn remove(&mut self, pair: u32) -> Pair {
        self.wire.packets.retain(|packet| packet.pair != pair);
        for completion in self.wire.completions.iter_mut().filter(|own| own.frees.0 == pair) {
            completion.frees = Completion::FREES_NOTHING;
        }
        self.pairs.remove(pair as usize)
    }
}
