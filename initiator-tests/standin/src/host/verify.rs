//! Hosts that write, read back and compare, and that leave in the middle of it.

use std::time::{Duration, Instant};

use wire::commands::{READ, WRITE, blocks};

use super::controller::{ADMIN_ENTRIES, Controller, identify_controller};
use super::exchange::{Presence, Request};
use super::in_parallel;
use super::payload::{self, BLOCK_BYTES};
use super::queue::{self, PATIENCE, Queue};
use crate::nic::ledger;
use crate::nic::manager::Listener;
use crate::plan::PLAN;
use crate::report::SEEN;

/// Bytes, and whether a write goes in the capsule if it fits. A queue takes as many of these as it
/// is deep, and then repeats the small ones.
const TRANSFERS: [(usize, bool); 14] = [
    (4096, true),
    (16 << 10, false),
    (512, true),
    (512, false),
    (4096, false),
    (8192, true),
    (8192 + 512, true),
    (16 << 10, true),
    (32 << 10, true),
    (64 << 10, false),
    (128 << 10, false),
    ((128 << 10) + 512, false),
    (256 << 10, false),
    (1 << 20, false),
];
const SMALL_TRANSFERS: usize = 7;

/// Blocks that one command at a time writes and reads.
struct Extent {
    first_block: u64,
    bytes: usize,
    in_capsule: bool,
    /// Of the last write that was sent.
    serial: u32,
    /// Whether that was answered, and has yet to be read back.
    written: bool,
}

/// One queue's part of the namespace. It outlasts the queue's connections.
struct Area {
    owner: u32,
    extents: Vec<Extent>,
    writes: u32,
    random: fastrand::Rng,
}

impl Area {
    fn new(host: u32, qid: u16) -> Self {
        let all = TRANSFERS.iter().chain(TRANSFERS[..SMALL_TRANSFERS].iter().cycle());
        let transfers = all.take(PLAN.depth.into());
        let area_bytes: usize = transfers.clone().map(|own| own.0).sum();
        let mut end =
            (host as usize * usize::from(PLAN.queues) + usize::from(qid - 1)) * area_bytes;
        let extents = transfers.map(|&(bytes, in_capsule)| {
            let first_block = (end / BLOCK_BYTES) as u64;
            end += bytes;
            Extent { first_block, bytes, in_capsule, serial: 0, written: false }
        });
        let owner = queue::owner(host, qid);
        let random = fastrand::Rng::with_seed(owner.into());
        Self { owner, extents: extents.collect(), writes: 0, random }
    }

    /// Keeps the queue full until each extent has been read back. If it `leaves`, it goes on until
    /// its connection is gone.
    fn work(&mut self, queue: &Queue, in_capsule_bytes: usize, leaves: bool) {
        let mut unread: std::collections::HashSet<usize> = (0..self.extents.len()).collect();
        (0..self.extents.len()).for_each(|tag| queue.submit(self.next(tag, in_capsule_bytes)));
        while let Some((request, _)) = queue.answer() {
            let read = self.take(queue, &request);
            if read && unread.remove(&request.tag) && unread.is_empty() {
                if !leaves {
                    return;
                }
                let how = [Presence::Silent, Presence::Unreachable][self.random.usize(..2)];
                queue.leave_after(self.random.u32(..2 * u32::from(PLAN.depth)), how);
            }
            if leaves || !read {
                queue.submit(self.next(request.tag, in_capsule_bytes));
            }
        }
    }

    fn next(&mut self, tag: usize, in_capsule_bytes: usize) -> Request {
        let extent = &mut self.extents[tag];
        let command =
            |opcode| blocks(opcode, 1, extent.first_block, (extent.bytes / BLOCK_BYTES) as u32);
        if extent.written {
            return Request {
                command: command(READ),
                data: vec![0; extent.bytes],
                in_capsule: false,
                tag,
            };
        }
        let (command, in_capsule) =
            (command(WRITE), extent.in_capsule && extent.bytes <= in_capsule_bytes);
        self.writes += 1;
        extent.serial = self.writes;
        Request {
            command,
            data: payload::make(self.owner, extent.serial, extent.bytes),
            in_capsule,
            tag,
        }
    }

    /// Returns whether it was a read.
    fn take(&mut self, queue: &Queue, request: &Request) -> bool {
        let extent = &mut self.extents[request.tag];
        extent.written = request.command.opcode == WRITE;
        if extent.written {
            (if request.in_capsule { &SEEN.in_capsule_writes } else { &SEEN.keyed_writes })
                .add(true);
            return false;
        }
        let Extent { bytes, first_block, serial, .. } = *extent;
        require!(
            request.data == payload::make(self.owner, serial, bytes),
            "{queue}: {bytes} bytes at block {first_block} are not what was written"
        );
        SEEN.verified_reads.add(true);
        SEEN.largest_verified_bytes.raise_to(bytes as u64);
        true
    }
}

pub fn run(listener: Listener, teardowns: u32) {
    let connect = |host| (host, Controller::connect(listener, host));
    let connected = in_parallel((0..PLAN.hosts).collect(), connect);
    let done = in_parallel(connected, |(host, mut controller)| {
        let mut areas: Vec<_> = (1..=PLAN.queues).map(|qid| Area::new(host, qid)).collect();
        for _ in 0..teardowns {
            work(&mut controller, &mut areas, true);
            controller.disconnect();
            controller = Controller::connect(listener, host);
        }
        work(&mut controller, &mut areas, false);
        controller
    });
    done.into_iter().for_each(Controller::disconnect);
    await_tidiness();
}

fn work(controller: &mut Controller, areas: &mut [Area], leaves: bool) {
    fill_admin_queue(&controller.admin);
    let in_capsule_bytes = controller.in_capsule_bytes;
    in_parallel(controller.io.iter_mut().zip(areas).collect(), |(queue, area)| {
        area.work(queue, in_capsule_bytes, leaves);
        if leaves {
            queue.disconnect();
        }
    });
}

fn fill_admin_queue(admin: &Queue) {
    let tags = 0..usize::from(PLAN.depth.min(ADMIN_ENTRIES - 1));
    for tag in tags.clone() {
        let (command, data) = identify_controller();
        admin.submit(Request { command, data, in_capsule: false, tag });
    }
    let answers: Vec<_> = tags.map(|_| admin.answer().expect("the host stays").0.data).collect();
    require!(answers.iter().all(|data| *data == answers[0]), "{admin}: Identify's answers differ");
}

fn await_tidiness() {
    let start = Instant::now();
    while let owed @ [_, ..] = &ledger::owed()[..] {
        require!(start.elapsed() < PATIENCE, "the hosts have gone, but these are left: {owed:?}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
