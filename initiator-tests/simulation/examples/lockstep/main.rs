//! Serves a file so that the target runs the same instructions every time, for callgrind to count.
//!
//! `lockstep COMMANDS FILE rdma|tcp read|write KIB`
//!
//! The host sends 32 commands, and 32 more when all are answered. The target has a turn only when
//! all that it started has ended, so its batches do not depend on the disk's speed.

mod ring;

use std::time::{Duration, Instant};

use nvme::{Command, Sgl, SglKind};
use simulation::rig::{self, TcpHost, keyed};
use wire::Data;
use wire::commands::{READ, WRITE};

use crate::ring::Lockstep;

type Rig = rig::Rig<Lockstep, true>;

const DEPTH: usize = 32;
/// Enough for the reactor's tables to grow and its sampling to find its period.
const WARM_UP_COMMANDS: usize = 2048;
/// What Linux puts in a capsule.
const IN_CAPSULE_BYTES: usize = 8192;

/// All that the target does, in one function for callgrind to count.
#[inline(never)]
fn target_turn(rig: &mut Rig) {
    while !rig.reactor.ring().entered {
        rig.reactor.step();
    }
}

/// Callgrind drops what it has counted when this is called.
#[inline(never)]
fn warmed_up() {
    println!("warmed up");
}

struct Bench {
    rig: Rig,
    /// Without one, the host is on the in-process fabric.
    tcp: Option<TcpHost>,
    /// A command's data, or as much as it reads.
    payload: Vec<u8>,
}

impl Bench {
    fn send(&mut self, mut command: Command) {
        let data = match self.payload.len() {
            bytes if command.opcode == READ => Data::In(bytes),
            ..=IN_CAPSULE_BYTES => Data::InCapsule(&self.payload),
            _ => Data::Out(&self.payload),
        };
        if let Some(host) = &mut self.tcp {
            return host.protocol.send(command, data);
        }
        let mut in_capsule = 0;
        if let Data::InCapsule(bytes) = data {
            in_capsule = bytes.len() as u32;
            command.sgl = Sgl::unkeyed(SglKind::IN_CAPSULE, 0, in_capsule);
        }
        self.rig.send(self.rig.queues[0], &command, in_capsule);
    }

    /// Gives the target a turn if it has work, and counts the answers.
    fn exchange(&mut self) -> usize {
        if let Some(host) = &mut self.tcp {
            host.deliver();
        }
        if self.settle() || self.rig.device.borrow().has_work() {
            let had_data = self.tcp.as_ref().is_some_and(|host| host.unread() > 0);
            self.turn();
            // The turn's own receive may have taken that data already.
            if had_data {
                self.rig.reactor.ring().expect_receive();
            }
            self.rig.reactor.ring().settle();
        }
        self.tcp.as_mut().map_or_else(|| self.rig.answers(|_| {}), TcpHost::answers)
    }

    fn settle(&mut self) -> bool {
        let ring = self.rig.reactor.ring();
        if self.tcp.as_ref().is_some_and(|host| host.unread() > 0) {
            ring.expect_receive();
        }
        ring.settle()
    }

    fn turn(&mut self) {
        self.rig.reactor.ring().begin_turn();
        target_turn(&mut self.rig);
    }

    fn run(&mut self, commands: &mut impl Iterator<Item = Command>, count: usize) {
        for _ in 0..count / DEPTH {
            for (cid, command) in (0..).zip(commands.take(DEPTH)) {
                self.send(Command { cid: u16::into(cid), ..command });
            }
            let (mut answers, start) = (0, Instant::now());
            while answers < DEPTH {
                assert!(start.elapsed() < Duration::from_secs(30), "the target does not answer");
                answers += self.exchange();
            }
        }
    }
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [count, path, transport, direction, kibibytes] = &words[..] else {
        panic!("usage: lockstep COMMANDS FILE rdma|tcp read|write KIB");
    };
    let [count, kibibytes] = [count, kibibytes].map(|word| word.parse::<usize>().expect("a count"));
    assert_eq!(count % DEPTH, 0, "commands go {DEPTH} at a time");
    let (backing, geometry) = rig::file(path);
    let (rig, _admin, tcp) = match transport.as_str() {
        "rdma" => (Rig::new(backing, geometry, 1, Lockstep::new), None, None),
        "tcp" => {
            let (rig, [admin, io]) = Rig::over_tcp(backing, geometry, Lockstep::new);
            (rig, Some(admin), Some(io))
        }
        other => panic!("no transport is called {other}"),
    };
    let mut bench = Bench { rig, tcp, payload: vec![0xa5; kibibytes << 10] };
    // Connecting has left completions that nothing expects.
    (0..4).for_each(|_| bench.turn());

    let (opcode, blocks) = (if direction == "write" { WRITE } else { READ }, kibibytes as u64 / 4);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut commands = std::iter::repeat_with(|| {
        keyed(opcode, rng.u64(..geometry.blocks / blocks) * blocks, blocks as u32)
    });
    bench.run(&mut commands, WARM_UP_COMMANDS);
    warmed_up();
    bench.run(&mut commands, count);
}
