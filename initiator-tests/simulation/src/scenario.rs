//! What happens, in which order, for one seed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use controller::{AnaState, Time, Transport};
use engine::{Medium, Rate};
use fastrand::Rng;
use wire::Data;
use wire::commands::{READ, WRITE, blocks};

use crate::authentication::Standing;
use crate::disk::{BLOCK, encode};
use crate::drive::DRIVE;
use crate::host::{Host, Purpose, Stage};
use crate::model::Model;
use crate::system::{Hardware, Settings, System};
use crate::world::World;

const STEPS: u32 = 5000;

/// What a run came across, to show that it tests what it should.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub statuses: BTreeMap<u16, u64>,
    pub fused: u64,
    pub reservations: u64,
    pub disconnects: u64,
    pub power_cuts: u64,
    pub resets: u64,
}

pub struct Scenario {
    pub stage: Stage,
    pub hosts: Vec<Host>,
    rng: Rng,
}

impl Scenario {
    pub fn new(seed: u64, hardware: Hardware, hosts: Vec<Host>) -> Self {
        let world = World::new(!seed);
        let model = Model::new(&world.disk);
        let system = System::start(&Rc::new(RefCell::new(world)), hardware);
        Self {
            stage: Stage {
                system,
                model,
                tally: Tally::default(),
                reserving: false,
                doubtful: false,
                holder: None,
            },
            hosts,
            rng: Rng::with_seed(seed),
        }
    }

    fn bury_the_dead(&mut self) {
        let dead = std::mem::take(&mut self.stage.system.world.borrow_mut().known_dead);
        for queue in dead {
            self.hosts.iter_mut().for_each(|host| host.bury(&mut self.stage, queue));
        }
    }

    pub(crate) fn round(&mut self, disks: bool) -> bool {
        let mut any = self.stage.system.round(disks);
        self.bury_the_dead();
        self.hosts.iter_mut().for_each(|host| any |= host.listen(&mut self.stage));
        any
    }

    /// Runs until nothing more happens without time passing.
    pub fn settle(&mut self) {
        while self.round(true) || self.round(true) || self.round(true) {}
    }

    /// Settles, with time for queue pairs whose last event went missing.
    fn drain(&mut self) {
        for _ in 0..3 {
            self.stage.system.world.borrow_mut().now_ns +=
                engine::limits::LAST_WQE_DEADLINE.as_nanos() as u64;
            self.settle();
        }
    }

    pub fn connect(&mut self) {
        self.hosts.iter_mut().for_each(|host| host.connect(&mut self.stage));
        self.settle();
    }

    /// The commands that the reactors hold.
    fn count_commands(&mut self) -> u64 {
        self.stage.system.control.count();
        self.settle();
        let snapshot = self.stage.system.snapshot.take().unwrap();
        snapshot.reactors.iter().map(|usage| usage.commands).sum()
    }

    /// Closes a socket that has a read on loan. With nothing else going on, the reactors' count
    /// shows whether the read is held for just as long as the loan.
    fn close_with_a_loan(&mut self) {
        let is_tcp = |host: &Host| host.transport == Transport::Tcp;
        let Some(host) = self.hosts.iter().position(is_tcp) else { return };
        let world = self.stage.system.world.clone();
        world.borrow_mut().keeps_loans = true;
        let (read, data) = (blocks(READ, 1, 0, 128), Data::In(128 * BLOCK));
        self.hosts[host].links[1].send(&self.stage, read, data, Purpose::Other);
        self.settle();
        self.hosts[host].hang_up(&mut self.stage, true);
        self.settle();
        assert!(world.borrow().nodes.iter().any(|node| !node.loans.is_empty()), "nothing was lent");
        assert!(self.count_commands() == 1, "a lent buffer was freed before it returned");
        world.borrow_mut().keeps_loans = false;
        self.settle();
        assert!(self.count_commands() == 0, "a queue ended before its loans returned");
        self.connect();
    }

    /// Lets time pass, in which no disk ends anything.
    fn wait(&mut self, time: Time) {
        for _ in 0..10 {
            self.stage.system.world.borrow_mut().now_ns += time.as_nanos() as u64 / 10;
            while self.round(false) || self.round(false) {}
        }
    }

    fn write_first_block(&mut self) {
        let value = self.stage.model.tick() << 8 | 1;
        let purpose = Purpose::Write(self.stage.model.issue(0..1, Some(value)), false);
        let (write, data) = (blocks(WRITE, 1, 0, 1), encode([value].into_iter()));
        self.hosts[0].links[1].send(&self.stage, write, Data::InCapsule(&data), purpose);
    }

    /// A disk stalls with two writes, and then shows life by ending one. The other may still land.
    fn outlast_the_deadline(&mut self, deadline: Time) {
        let world = self.stage.system.world.clone();
        let at_disk = || world.borrow().nodes.iter().map(|node| node.at_disk.len()).sum::<usize>();
        (0..2).for_each(|_| self.write_first_block());
        self.wait(3 * deadline);
        assert!(self.hosts[0].links[1].pending.is_empty(), "a stalled write got no answer");
        let nodes = world.borrow().nodes.len();
        assert!((0..nodes).any(|node| world.borrow_mut().serve_disk(node, true)));
        self.wait(Time::from_millis(300));
        self.write_first_block();
        self.wait(Time::from_millis(1));
        assert!(at_disk() == 1, "a write overtook one that a stalled store keeps");
        self.settle();
        self.wait(deadline);
    }

    /// One part of the system gets a turn. `pace` makes some parts slower than others.
    fn step(&mut self, pace: &[u32; 8]) {
        let (rng, stage) = (&mut self.rng, &mut self.stage);
        let (world, host) = (stage.system.world.clone(), rng.usize(..self.hosts.len()));
        let host = &mut self.hosts[host];
        world.borrow_mut().now_ns += rng.u64(..20_000);
        let queue = {
            let world = world.borrow();
            let mut all = world.pairs.keys().chain(world.sockets.keys());
            all.nth(rng.usize(..(world.pairs.len() + world.sockets.len()).max(1))).copied()
        };
        let (node, mut pick) =
            (rng.usize(..stage.system.reactors.len()), rng.u32(..pace.iter().sum::<u32>()));
        let part = pace
            .iter()
            .position(|&weight| pick.checked_sub(weight).map(|rest| pick = rest).is_none());
        let _ = match (part, queue) {
            (Some(0), _) => stage.system.reactors[node].turn(),
            (Some(1), _) => {
                stage.system.turn_control() | (rng.bool() && stage.system.run_firmware())
            }
            (Some(2), _) => world.borrow_mut().serve_disk(node, false),
            (Some(3), Some(queue)) => {
                (0..4).all(|_| world.borrow_mut().deliver(queue))
                    | world.borrow_mut().serve_socket(queue)
            }
            (Some(4), Some(queue)) => {
                (0..3).all(|_| world.borrow_mut().work(queue)) | stage.system.last_wqe(queue)
            }
            (Some(5), _) => stage.system.run_task() | world.borrow_mut().return_loan(node),
            (Some(6), _) => host.listen(stage),
            _ => {
                host.connect(stage);
                (0..rng.u32(1..4)).for_each(|_| host.act(stage, rng));
                true
            }
        };
        self.bury_the_dead();
    }

    fn mishap(&mut self) {
        let (rng, stage) = (&mut self.rng, &mut self.stage);
        let (world, host) = (stage.system.world.clone(), rng.usize(..self.hosts.len()));
        let host = &mut self.hosts[host];
        match rng.u32(..16) {
            0..4 => host.hang_up(stage, rng.u32(..4) > 0),
            4 => host.live().skip(1).take(1).for_each(|link| link.hang_up(stage, true)),
            5 | 6 => {
                let stalled = &mut world.borrow_mut().disk.stalled;
                *stalled = !*stalled && rng.bool();
            }
            7 | 8 => {
                self.hosts.iter_mut().for_each(|host| host.keep_alive(stage));
                world.borrow_mut().now_ns += 1 << rng.u32(24..34);
            }
            9..12 => stage.system.reload(&Settings {
                absent: rng.u32(..10) == 0,
                read_only: rng.u32(..4) == 0,
                ana: if rng.u32(..10) == 0 { AnaState::Inaccessible } else { AnaState::Optimized },
                banned: (rng.u32(..8) == 0).then_some(host.number),
                rate: Rate { iops: rng.bool().then_some(20_000), bytes_per_second: None },
                ..Settings::default()
            }),
            12 => {
                // With both digests on, any damage must be noticed.
                let Some(link) = host.links.last().filter(|link| link.ready && host.digests == 3)
                else {
                    return;
                };
                if let Some(socket) = world
                    .borrow_mut()
                    .sockets
                    .get_mut(&link.queue)
                    .filter(|socket| !socket.host.outgoing.is_empty())
                {
                    let at = rng.usize(..socket.host.outgoing.len());
                    socket.host.outgoing[at] ^= 1 << rng.u32(..8);
                }
            }
            13 => self.restart(self.stage.tally.disconnects.is_multiple_of(2)),
            _ => self.settle(),
        }
    }

    /// The target dies, alone or with the machine, and starts again.
    pub(crate) fn restart(&mut self, power_cut: bool) {
        let (shared, stage) = (self.stage.system.world.clone(), &mut self.stage);
        let mut world = shared.borrow_mut();
        // Its lock lasts until what it had submitted has ended.
        world.disk.stalled = false;
        (0..world.nodes.len())
            .for_each(|node| while self.rng.bool() && world.serve_disk(node, false) {});
        let queues: Vec<_> =
            self.hosts.iter().flat_map(|host| &host.links).map(|link| link.queue).collect();
        (world.pairs, world.sockets, world.known_dead) = (BTreeMap::new(), BTreeMap::new(), queues);
        world.disk.exclusive = None;
        let power_cut = power_cut || world.disk.has_unrecorded_failure();
        if power_cut {
            world.disk.cut_power(&mut self.rng);
            stage.model.check_after_power_cut(&world.disk);
            stage.tally.power_cuts += 1;
        }
        drop(world);
        self.bury_the_dead();
        let stage = &mut self.stage;
        if power_cut {
            stage.model = Model::new(&shared.borrow().disk);
        }
        stage.system = System::start(&shared, stage.system.hardware);
        (stage.doubtful, stage.holder) = (false, None);
    }

    /// With the faults over, every command must complete, and then nothing may be left.
    pub fn wind_down(&mut self) {
        let world = self.stage.system.world.clone();
        let calm = |world: &mut World| (world.faults, world.disk.stalled) = (false, false);
        calm(&mut world.borrow_mut());
        self.stage.system.reload(&Settings::default());
        // Dead connections hold buffers until the target hears of them, and their pairs have drained.
        self.hosts
            .iter_mut()
            .flat_map(|host| &mut host.links)
            .filter(|link| link.dead)
            .for_each(|link| link.hang_up(&mut self.stage, true));
        self.drain();

        for link in self.hosts.iter_mut().flat_map(Host::live) {
            assert_ne!(link.standing, Standing::Failed, "a queue outlived its authentication");
            assert!(
                link.pending.is_empty(),
                "commands never completed on {:?}: {:?}",
                self.stage.system.hardware,
                link.pending
            );
        }
        self.hosts
            .iter_mut()
            .flat_map(|host| &mut host.links)
            .for_each(|link| link.hang_up(&mut self.stage, true));
        self.drain();
        self.stage.system.control.count();
        self.settle();
        let system = &mut self.stage.system;
        assert_eq!(system.control.queue_count(), 0, "queues were left behind");
        let traits = system.hardware.traits;
        for usage in system.snapshot.take().unwrap().reactors {
            assert_eq!(
                (usage.queues, usage.commands, usage.buffers_in_use),
                (0, 0, 0),
                "a reactor leaked"
            );
            assert_eq!(usage.receives_posted, u64::from(traits.shared_receives), "receives leaked");
        }
        let whole = world
            .borrow()
            .nodes
            .iter()
            .all(|node| node.srq.len() == traits.shared_receives as usize);
        assert!(whole || traits.loses_receives, "the device lost receives");
    }
}

/// Runs one seed, and panics if a promise is broken.
pub fn run(seed: u64) -> Tally {
    let mut rng = Rng::with_seed(seed ^ 0x5eed);
    let mut hardware = Hardware {
        reactors: rng.usize(1..=3),
        buffers: [[40, 2, 1], [64, 4, 2], [200, 8, 4]][rng.usize(..3)],
        send_entries: [4, 16, 64][rng.usize(..3)],
        max_reads: [1, 2, 16][rng.usize(..3)],
        medium: [
            Medium::File { direct: true },
            Medium::File { direct: false },
            Medium::Block { direct: true },
            Medium::Nvme(DRIVE),
        ][rng.usize(..4)],
        keyed: rng.u32(..3) == 0,
        lazy: rng.bool(),
        stall_deadline: rng.bool().then_some(Time::from_millis(400)),
        crews: !seed.is_multiple_of(4),
        command_receives: !seed.is_multiple_of(3),
        window_bytes: [0, 0, 2048, 0, 0, 16 << 10][seed as usize % 6],
        ..Hardware::PLAIN
    };
    hardware.traits.shared_receives =
        [0, 16, hardware.buffers[0] * 3 / 4, hardware.buffers[0] * 3 / 4][rng.usize(..4)];
    (hardware.traits.send_with_invalidate, hardware.traits.loses_receives) =
        (rng.bool(), rng.bool());
    let hosts = (1..=rng.u8(2..=3)).map(|number| {
        let transport = if rng.u32(..3) == 0 { Transport::Tcp } else { Transport::Rdma };
        Host {
            digests: rng.u8(..4) | rng.u8(..4),
            kato_ms: 5000,
            ..Host::new(number, transport, [4, 8, 32][rng.usize(..3)], rng.u16(1..=2))
        }
    });
    let mut scenario = Scenario::new(seed, hardware, hosts.collect());
    scenario.connect();
    scenario.close_with_a_loan();
    hardware.stall_deadline.inspect(|&deadline| scenario.outlast_the_deadline(deadline));
    scenario.stage.system.world.borrow_mut().faults = true;
    let (mut pace, calm) = ([1; 8], [100, 300, 1000][rng.usize(..3)]);
    for step in 0..STEPS {
        if step % 500 == 0 {
            pace = [8, 3, 5, 6, 6, 1, 2, 3].map(|weight| weight * [1, 4, 4, 8][rng.usize(..4)]);
        }
        scenario.step(&pace);
        if rng.u32(..calm) == 0 {
            scenario.mishap();
        }
        // Connecting takes many steps, which would leave few for commands.
        if rng.u32(..150) == 0
            && scenario
                .hosts
                .iter_mut()
                .any(|host| !host.live().any(|link| link.ready && link.hello.qid > 0))
        {
            scenario.connect();
        }
    }
    scenario.wind_down();
    scenario.restart(true);
    scenario.stage.tally.resets = scenario.stage.system.world.borrow().resets;
    scenario.stage.tally
}

/// Hosts read 4 KiB at these depths, each through two reactors, from a disk that takes 20 µs a
/// command for each. Returns each host's commands in one simulated second, after half of one, during
/// which the namespace and the first host have these limits.
pub fn shares(depths: &[u16], rate: Rate, host_rate: Rate) -> Vec<u64> {
    let hosts = (1..).zip(depths).map(|(number, _)| Host::new(number, Transport::Rdma, 128, 2));
    let mut scenario = Scenario::new(0, Hardware::PLAIN, hosts.collect());
    scenario.connect();
    scenario.stage.system.reload(&Settings { rate, host_rate, ..Settings::default() });
    let mut before = Vec::new();
    for tick in 0..75_000 {
        if tick == 25_000 {
            before = scenario.hosts.iter().map(|host| host.completed).collect();
        }
        for (host, &depth) in scenario.hosts.iter_mut().zip(depths) {
            while host.links.iter().map(|link| link.pending.len()).sum::<usize>() < depth.into() {
                let link =
                    host.links[1..].iter_mut().min_by_key(|link| link.pending.len()).unwrap();
                link.send(
                    &scenario.stage,
                    blocks(READ, 1, 0, 8),
                    Data::In(8 * BLOCK),
                    Purpose::Other,
                );
            }
        }
        scenario.round(false);
        let mut world = scenario.stage.system.world.borrow_mut();
        world.now_ns += 20_000;
        (0..3).for_each(|node| _ = world.serve_disk(node, true));
    }
    scenario.hosts.iter().zip(before).map(|(host, before)| host.completed - before).collect()
}
