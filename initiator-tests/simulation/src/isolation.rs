//! A healthy host beside stores that never answer, and hosts that misbehave.

use controller::{Time, Transport};
use fastrand::Rng;
use wire::Data;
use wire::commands::{FLUSH, READ, WRITE, blocks, command};

use crate::disk::{BLOCK, encode};
use crate::host::{Host, Purpose};
use crate::scenario::Scenario;
use crate::system::Hardware;

const STEP_NS: u64 = 2_000_000;
const PATIENCE_NS: u64 = 100_000_000;
const DEADLINE: Time = Time::from_secs(1);
/// For a buffer of each size.
const BLOCKS: [u32; 3] = [2, 30, 280];

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// It fills its queue with commands for stores that never answer.
    Stuck,
    /// It asks for data of the healthy store, and reads none.
    Deaf,
    /// It does as the first, and then leaves.
    Fickle,
}

/// Runs one seed, and panics if the healthy host waits long, or the others get no path error.
/// Returns the healthy host's longest wait.
pub fn run(seed: u64) -> Time {
    let mut rng = Rng::with_seed(seed);
    let (stuck_stores, stall_deadline) = (rng.u32(1..40), Some(DEADLINE));
    let hardware =
        Hardware { stuck_stores, stall_deadline, reactors: rng.usize(1..=2), ..Hardware::PLAIN };
    let all = [Manner::Stuck, Manner::Deaf, Manner::Fickle];
    let manners: Vec<_> = (0..rng.usize(3..16)).map(|_| all[rng.usize(..3)]).collect();
    let hosts = (0..=manners.len()).map(|place| {
        let tcp = rng.bool() || place > 0 && manners[place - 1] == Manner::Deaf;
        Host::new(place as u8 + 1, if tcp { Transport::Tcp } else { Transport::Rdma }, 32, 1)
    });
    let mut scenario = Scenario::new(seed, hardware, hosts.collect());
    scenario.connect();
    let mut longest_ns = 0;
    for (place, &manner) in (1..).zip(&manners) {
        misbehave(&mut scenario, place, manner, &mut rng);
        for count in BLOCKS {
            longest_ns = longest_ns.max(use_healthy_store(&mut scenario, count, rng.bool()));
        }
        if manner == Manner::Fickle {
            scenario.hosts[place].hang_up(&mut scenario.stage, true);
        }
    }
    // Each store's deadline counts from its own first command, which may wait for another's.
    let stuck = || (1..).zip(&manners).filter(|(_, own)| **own == Manner::Stuck);
    let waits = |own: &Scenario| stuck().any(|(at, _)| !own.hosts[at].links[1].pending.is_empty());
    for _ in 0..300 {
        let time_ns = if waits(&scenario) { 5 * STEP_NS } else { 0 };
        pass(&mut scenario, time_ns);
    }
    assert!(!waits(&scenario), "a stalled store's commands got no answer");
    let statuses = &scenario.stage.tally.statuses;
    assert!(statuses.keys().all(|status| [0, 0x300, 0x302].contains(status)), "{statuses:x?}");
    recover(&mut scenario);
    Time::from_nanos(longest_ns)
}

fn pass(scenario: &mut Scenario, time_ns: u64) {
    scenario.stage.system.world.borrow_mut().now_ns += time_ns;
    scenario.settle();
}

fn misbehave(scenario: &mut Scenario, place: usize, manner: Manner, rng: &mut Rng) {
    let (stage, link) = (&scenario.stage, &mut scenario.hosts[place].links[1]);
    let mut nsid = rng.u32(2..2 + stage.system.hardware.stuck_stores);
    if manner == Manner::Deaf {
        stage.system.world.borrow_mut().sockets.get_mut(&link.queue).unwrap().deaf = true;
        nsid = 1;
    }
    while link.has_room(1) {
        let count = BLOCKS[rng.usize(..3)];
        let bytes = vec![0; count as usize * BLOCK];
        let (command, data) = match if manner == Manner::Deaf { 0 } else { rng.u32(..8) } {
            0..4 => (blocks(READ, nsid, 0, count), Data::In(bytes.len())),
            4 => (command(FLUSH, nsid, &[]), Data::None),
            _ => (blocks(WRITE, nsid, 0, count), Data::Out(&bytes)),
        };
        link.send(stage, command, data, Purpose::Other);
    }
    scenario.settle();
}

/// Returns how long the command took.
fn use_healthy_store(scenario: &mut Scenario, count: u32, writes: bool) -> u64 {
    let (stage, link) = (&mut scenario.stage, &mut scenario.hosts[0].links[1]);
    let (now, range) = (stage.model.tick(), 0..u64::from(count));
    if writes {
        let write = stage.model.issue(range.clone(), Some(now << 8 | 1));
        let bytes = encode(range.map(|_| now << 8 | 1));
        link.send(
            stage,
            blocks(WRITE, 1, 0, count),
            Data::Out(&bytes),
            Purpose::Write(write, false),
        );
    } else {
        let data = Data::In(count as usize * BLOCK);
        link.send(stage, blocks(READ, 1, 0, count), data, Purpose::Read(0, now));
    }
    scenario.settle();
    let mut waited_ns = 0;
    while !scenario.hosts[0].links[1].pending.is_empty() {
        assert!(waited_ns < PATIENCE_NS, "a healthy host was held up");
        pass(scenario, STEP_NS);
        waited_ns += STEP_NS;
    }
    waited_ns
}

/// All that was kept returns, and nothing may be left.
fn recover(scenario: &mut Scenario) {
    scenario.hosts.iter_mut().for_each(|host| host.hang_up(&mut scenario.stage, true));
    for _ in 0..4 {
        pass(scenario, 0);
        scenario.stage.system.world.borrow_mut().unstick();
    }
    scenario.wind_down();
}
