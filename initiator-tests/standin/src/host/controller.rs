//! A host's queues to one controller, set up in the order that Linux has.

use std::time::{Duration, Instant};

use nvme::fabrics::ConnectData;
use nvme::{Command, Nqn, identify};
use wire::commands::{self, Hello};
use zerocopy::FromBytes;

use super::queue::{PATIENCE, Queue};
use crate::nic::manager::Listener;
use crate::plan::PLAN;

pub const ADMIN_ENTRIES: u16 = 32;
const IO_ENTRIES: u16 = 128;
/// CC: enabled, for the NVM command set, with the usual entry sizes.
const ENABLE: u32 = 0x0046_0001;
const CSTS: u32 = 0x1c;
const NUMBER_OF_QUEUES: u32 = 7;

pub struct Controller {
    pub admin: Queue,
    pub io: Vec<Queue>,
    pub in_capsule_bytes: usize,
    pub max_transfer_bytes: usize,
}

impl Controller {
    pub fn connect(listener: Listener, host: u32) -> Self {
        require!(PLAN.depth < IO_ENTRIES, "a queue holds at most {} commands", IO_ENTRIES - 1);
        let admin = Queue::open(listener, host, 0, ADMIN_ENTRIES, 0);
        let (command, data) = connect(host, 0, ADMIN_ENTRIES, ConnectData::DYNAMIC);
        let cntlid = admin.run(command, data, false).0 as u16;
        enable(&admin);

        let (command, room) = identify_controller();
        let (_, data) = admin.run(command, room, false);
        let identity = identify::Controller::ref_from_bytes(&data).expect("it has the size");
        let in_capsule_bytes = identity.ioccsz.get() as usize * 16 - size_of::<Command>();
        let max_transfer_bytes =
            if identity.mdts == 0 { usize::MAX } else { 4096 << identity.mdts };

        let wanted_0based = u32::from(PLAN.queues - 1);
        let ask = commands::set_feature(NUMBER_OF_QUEUES, 0, wanted_0based << 16 | wanted_0based);
        let granted = u32::from(admin.run(ask, Vec::new(), false).0 as u16) + 1;
        require!(granted > wanted_0based, "{admin}: the target grants only {granted} queues");

        let open = |qid| Queue::open(listener, host, qid, IO_ENTRIES, cntlid);
        let io: Vec<_> = (1..=PLAN.queues).map(open).collect();
        for (qid, queue) in (1..).zip(&io) {
            let (command, data) = connect(host, qid, IO_ENTRIES, cntlid);
            let fits = data.len() <= in_capsule_bytes;
            queue.run(command, data, fits);
        }
        Self { admin, io, in_capsule_bytes, max_transfer_bytes }
    }

    pub fn disconnect(self) {
        self.io.iter().chain([&self.admin]).for_each(Queue::disconnect);
    }
}

pub fn identify_controller() -> (Command, Vec<u8>) {
    (commands::identify(1, 0), vec![0; size_of::<identify::Controller>()])
}

fn enable(admin: &Queue) {
    admin.run(commands::configure(ENABLE), Vec::new(), false);
    let start = Instant::now();
    while admin.run(commands::get_property(CSTS, false), Vec::new(), false).0 & 1 == 0 {
        require!(start.elapsed() < PATIENCE, "{admin}: the controller does not become ready");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn connect(host: u32, qid: u16, entries: u16, cntlid: u16) -> (Command, Vec<u8>) {
    let hello =
        Hello { subsystem: PLAN.subsystem.clone(), qid, cntlid, entries, ..Hello::admin(1) };
    let (command, mut bytes) = hello.connect();
    // There are more hosts than `Hello` can tell apart.
    let data = ConnectData::mut_from_bytes(&mut bytes).expect("it has the size");
    let nqn: Nqn = format!("nqn.2026-12.org.example:host{host}").parse().expect("it is valid");
    data.hostnqn = nqn.to_field();
    data.hostid[..4].copy_from_slice(&host.to_le_bytes());
    (command, bytes)
}
