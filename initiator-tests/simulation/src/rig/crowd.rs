//! Thousands of RDMA controllers on a rig's fabric, where a queue needs no descriptor.

use std::sync::Arc;

use controller::{HOST_CLOSED, Limits, QueueId, Transport, Volume, VolumeId};
use engine::limits::ADMIN_SEND_ENTRIES;
use engine::*;
use nvme::fabrics::ConnectData;
use nvme::{Command, Nqn, Qid, Sgl, SglKind};
use wire::commands::*;
use zerocopy::{FromBytes, IntoBytes};

use super::{Rig, Rigged, SEND_ENTRIES, geometry, keyed};
use crate::system::{Settings, origin, topology};

const DEVICE: DeviceId = DeviceId(1);

/// The shipped control plane and two reactors, on one thread. Their namespace allows one command a
/// second, so reads wait.
pub struct Crowd {
    control: Control<Rigged<Uring, true>>,
    rigs: [Rig<Uring, true>; 2],
    /// With the reactor of each.
    queues: Vec<(QueueId, usize)>,
    answers: usize,
}

impl Default for Crowd {
    fn default() -> Self {
        let (null, geometry) = (|id| Backing::new(VolumeId(id), Medium::Null), geometry(1 << 30));
        let ring = |pool: &Memory, index, handle: &_| Uring::new(pool, index, handle).unwrap();
        let (mut control, rigs) = Rig::unconnected(null(1), geometry, ring);
        control.delegate_chores();
        let (slow, rate) = (Arc::new(null(2)), Rate { iops: Some(1), bytes_per_second: None });
        control.set_store(&slow, geometry, rate);
        let mut topology = topology(&Settings::default(), Some(Volume { id: slow.id, geometry }));
        (topology.subsystems[0].hosts, topology.subsystems[0].cntlids) = (None, 1..=0xffef);
        topology.limits = Limits { max_controllers: 0xffef, ..topology.limits };
        control.apply(topology, [].into(), monotonic());
        let mut crowd = Self { control, rigs, queues: Vec::new(), answers: 0 };
        crowd.turn();
        crowd
    }
}

impl Crowd {
    /// Adds the controller that will have this ID. It opens all of its I/O queues before it sends
    /// Connect on any.
    pub fn connect(&mut self, cntlid: u16, io_queues: u16) {
        let admin = Hello::admin(1);
        let io = |qid| Hello { entries: 128, ..admin.io(cntlid, qid) };
        let queue = self.open(&admin);
        self.ask(queue, hello_from(cntlid / 2, &admin));
        self.ask(queue, (configure(ENABLE), Vec::new()));
        let opened: Vec<_> = (1..=io_queues).map(|qid| (qid, self.open(&io(qid)))).collect();
        for (qid, queue) in opened {
            self.ask(queue, hello_from(cntlid / 2, &io(qid)));
        }
    }

    /// Sends reads on every I/O queue, and awaits none.
    pub fn load(&mut self, depth: usize) {
        let [_, rig] = &mut self.rigs;
        for &(queue, _) in self.queues.iter().filter(|&&(_, reactor)| reactor == 1) {
            (0..depth).for_each(|_| _ = rig.send(queue.0 as u32, &keyed(READ, 0, 1), 0));
            while rig.device.borrow().has_work() {
                rig.reactor.turn();
            }
        }
    }

    /// Every host leaves at once. Returns when nothing of them is left.
    pub fn disconnect(&mut self) {
        for (queue, _) in std::mem::take(&mut self.queues) {
            self.control.target.queue_closed(queue, HOST_CLOSED, monotonic());
        }
        while self.control.queue_count() > 0 {
            self.turn();
        }
        (0..2).for_each(|_| self.turn());
    }

    fn open(&mut self, hello: &Hello) -> (QueueId, usize) {
        let (control, qid) = (&mut self.control, Qid(hello.qid));
        let send_entries = if qid == Qid::ADMIN { ADMIN_SEND_ENTRIES } else { SEND_ENTRIES };
        let reactor = control.place(DEVICE, qid, send_entries, |_| true).expect("there is room");
        let queue = control.target.admit(origin(Transport::Rdma, hello), monotonic()).unwrap();
        let (qp, entries) = (queue.0 as u32, hello.entries);
        let pair =
            RdmaQueue { device: DEVICE, qp, entries, send_entries, receives: 0, max_reads: 16 };
        control.open_rdma(queue, reactor, pair);
        self.queues.push((queue, reactor));
        self.turn();
        (queue, reactor)
    }

    fn ask(&mut self, (queue, reactor): (QueueId, usize), (mut command, data): (Command, Vec<u8>)) {
        command.sgl = Sgl::unkeyed(SglKind::IN_CAPSULE, 0, data.len() as u32);
        let (rig, before) = (&mut self.rigs[reactor], self.answers);
        let buffer = rig.send(queue.0 as u32, &command, data.len() as u32);
        rig.memory.write(buffer.offset, &data);
        while self.answers == before {
            self.turn();
        }
    }

    fn turn(&mut self) {
        self.control.turn(monotonic());
        while self.control.next_output().is_some() {}
        while let Some(chore) = self.control.next_chore() {
            match chore {
                Chore::Fail(queue, qp) => {
                    self.control.pair_failed(queue, qp, monotonic());
                    self.control.last_wqe_reached(queue);
                }
                Chore::Destroy(queue, _) => self.control.pair_destroyed(queue),
                _ => {}
            }
        }
        for rig in &mut self.rigs {
            rig.reactor.turn();
            self.answers += rig.answers(|_| {});
        }
    }
}

/// A `Hello` can name too few hosts.
fn hello_from(host: u16, hello: &Hello) -> (Command, Vec<u8>) {
    let (command, data) = hello.connect();
    let mut data = ConnectData::read_from_bytes(&data).unwrap();
    data.hostid[..2].copy_from_slice(&host.to_le_bytes());
    data.hostnqn = format!("{}-{host}", wire::host_nqn(1)).parse::<Nqn>().unwrap().to_field();
    (command, data.as_bytes().into())
}
