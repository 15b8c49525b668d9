//! A receive queue, shared or a pair's own.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use nvme::Command;
use rdma_sys::ibv_sge;
use zerocopy::IntoBytes;

use super::domain::{Domain, LOCAL_WRITE};
use super::lock;

const NO_SGE: ibv_sge = ibv_sge { addr: 0, length: 0, lkey: 0 };

/// A command and its data need no more than two SGEs, so no more are modelled.
#[derive(Clone, Copy)]
pub struct Receive {
    pub id: u64,
    sges: [ibv_sge; 2],
}

impl Receive {
    /// Stores a command, and checks that there is room for data that is not moved.
    #[inline]
    pub fn fill(&self, domain: &Domain, command: &Command, data_bytes: u32) {
        let [first, second] = &self.sges;
        let (needed, room) =
            (size_of::<Command>() as u32 + data_bytes, first.length + second.length);
        require!(needed <= room, "a capsule of {needed} bytes met a receive of {room}");
        domain.reach(first, LOCAL_WRITE).write(0, command.as_bytes());
        if needed > first.length {
            domain.reach(second, LOCAL_WRITE);
        }
    }

    pub fn scatter(&self, domain: &Domain, capsule: &[u8]) {
        let mut rest = capsule;
        for sge in self.sges.iter().filter(|sge| sge.length > 0) {
            let (part, later) = rest.split_at(rest.len().min(sge.length as usize));
            domain.reach(sge, LOCAL_WRITE).write(0, part);
            rest = later;
        }
        let (needed, room) = (capsule.len(), capsule.len() - rest.len());
        require!(rest.is_empty(), "a capsule of {needed} bytes met a receive of {room}");
    }
}

pub struct Receives {
    pub posted: VecDeque<Receive>,
    pub domain: Domain,
    entries: usize,
    sges: usize,
}

impl Receives {
    pub fn new(domain: Domain, entries: u32, sges: u32) -> Self {
        Self { posted: VecDeque::new(), domain, entries: entries as usize, sges: sges as usize }
    }

    #[inline]
    pub fn post(&mut self, id: u64, sges: &[ibv_sge]) {
        require!(self.posted.len() < self.entries, "a receive queue overflowed");
        require!(sges.len() <= self.sges, "a receive has more SGEs than its queue allows");
        let sges = match *sges {
            [first, second] => [first, second],
            [only] => [only, NO_SGE],
            _ => fail!("only receives of one or two SGEs are modelled"),
        };
        self.posted.push_back(Receive { id, sges });
    }
}

pub type SharedReceives = Mutex<Receives>;

/// Keeps the last shared queue locked, so that a batch of commands takes its lock once.
#[derive(Default)]
pub struct Held(Option<(&'static SharedReceives, MutexGuard<'static, Receives>)>);

impl Held {
    #[inline]
    pub fn get(&mut self, queue: &'static SharedReceives) -> &mut Receives {
        if !self.0.as_ref().is_some_and(|held| std::ptr::eq(held.0, queue)) {
            self.0 = None;
        }
        &mut self.0.get_or_insert_with(|| (queue, lock(queue))).1
    }
}
