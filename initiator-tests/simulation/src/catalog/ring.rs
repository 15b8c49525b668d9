//! The reactors' way to the computer's stores. Sockets are those of the engine's own simulation.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use backend::{Op, Store};
use controller::{QueueId, StoreId};
use engine::{Done, Place, Platform, Ring, Source};
use memory::Memory;

use super::computer::Computer;
use super::disks::Block;
use crate::disk::{BLOCK, decode, encode};
use crate::nic::Nic;
use crate::ring::SimRing;

pub struct OnStores;

impl Platform for OnStores {
    type Fabric = Nic;
    type Ring = StoreRing;
}

pub struct StoreRing {
    pub sockets: SimRing,
    pub stores: BTreeMap<u32, StoreId>,
    pub submitted: Rc<RefCell<Vec<Operation>>>,
}

/// Of one block.
pub struct Operation {
    pub reactor: usize,
    pub store: StoreId,
    request: u32,
    op: Op,
}

impl Operation {
    pub fn carry_out(&self, computer: &mut Computer, pool: &Memory) -> Done {
        let handle = computer.disks.handles.get(&self.store);
        let handle = handle.expect("a store is not closed while a reactor uses it");
        let (inode, dead) = (handle.inode, handle.dead);
        let blocks = &mut computer.disks.files[inode].blocks;
        let result = match self.op {
            _ if dead => -libc::ENODEV,
            Op::Read { to, offset } => blocks.get(offset as usize / BLOCK).map_or(0, |block| {
                pool.write(to.offset, &encode([block.cached].into_iter()));
                BLOCK as i32
            }),
            Op::Write { from, offset, durable } => {
                let (mut bytes, index) = ([0; BLOCK], offset as usize / BLOCK);
                pool.read(from.offset, &mut bytes);
                blocks.resize(blocks.len().max(index + 1), Block::default());
                (blocks[index].cached, blocks[index].dirty) = (decode(&bytes).sum(), true);
                if !durable || computer.sync(self.store, self.reactor) {
                    BLOCK as i32
                } else {
                    computer.count("a FUA write's own sync fails");
                    computer
                        .disks
                        .handles
                        .entry(self.store)
                        .and_modify(|handle| handle.has_failed_a_fua_sync = true);
                    -libc::EIO
                }
            }
            Op::Sync if computer.sync(self.store, self.reactor) => 0,
            Op::Sync => -libc::EIO,
            _ => unreachable!("hosts only read, write and flush"),
        };
        Done { source: Source::Disk(self.request), result, extra: 0 }
    }

    /// The engine asks for an inspection only of a store with a real file, so it is asked for here:
    /// before a host hears of a failure, or of durability in a store that is not in place.
    pub fn needs_inspection(&self, computer: &Computer, done: &Done) -> bool {
        let damaged = computer.disks.damage(&computer.disks.handles[&self.store]).is_some();
        match self.op {
            Op::Sync | Op::Write { durable: true, .. } => done.result >= 0 && damaged,
            _ => done.result <= 0,
        }
    }
}

impl Ring for StoreRing {
    type Socket = QueueId;

    fn now_ns(&mut self) -> u64 {
        self.sockets.now_ns()
    }

    fn attach(&mut self, index: u32, store: &Store) {
        self.stores.insert(index, store.id);
    }

    fn detach(&mut self, index: u32) {
        self.stores.remove(&index);
    }

    fn push(&mut self, request: u32, index: u32, op: Op) {
        let (reactor, store) = (self.sockets.node, self.stores[&index]);
        self.submitted.borrow_mut().push(Operation { reactor, store, request, op });
    }

    fn watch(&mut self, _: u32, _: i32) {}

    fn unwatch(&mut self, _: u32) {}

    fn open_socket(&mut self, queue: u32, socket: QueueId, staging: &Memory) {
        self.sockets.open_socket(queue, socket, staging);
    }

    fn receive(&mut self, queue: u32, to: Place, whole: bool) {
        self.sockets.receive(queue, to, whole);
    }

    fn send(&mut self, queue: u32, parts: &[Place]) {
        self.sockets.send(queue, parts);
    }

    fn shut_down(&mut self, queue: u32, farewell: &[u8]) {
        self.sockets.shut_down(queue, farewell);
    }

    fn close_socket(&mut self, queue: u32) {
        self.sockets.close_socket(queue);
    }

    fn enter(&mut self, _: Option<u64>) {}

    fn reap(&mut self, into: &mut Vec<Done>) {
        self.sockets.reap(into);
    }
}
