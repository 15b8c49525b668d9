//! Hosts that send faster than a reactor turns, and so use up its shared receives.

use controller::Transport;
use wire::Data;
use wire::commands::{WRITE, blocks};

use crate::disk::encode;
use crate::host::{Host, Purpose};
use crate::scenario::Scenario;
use crate::system::Hardware;

pub const FIRST_RECEIVES: u32 = 160;
pub const QUEUES: u16 = 8;

/// Each queue writes in bursts of `depth`, which must all reach the disk. Returns the shared
/// receives that the reactor has in the end.
pub fn receives_after(depth: u64) -> u64 {
    let mut hardware =
        Hardware { reactors: 1, buffers: [240, 4, 2], most_receives: 2048, ..Hardware::PLAIN };
    hardware.traits.shared_receives = FIRST_RECEIVES;
    let mut scenario = Scenario::new(0, hardware, vec![Host::new(1, Transport::Rdma, 128, QUEUES)]);
    scenario.connect();
    for _ in 0..40 {
        let stage = &mut scenario.stage;
        for link in &mut scenario.hosts[0].links[1..] {
            for block in (0..depth).map(|own| own % 64) {
                let value = stage.model.tick() << 8 | 1;
                let purpose =
                    Purpose::Write(stage.model.issue(block..block + 1, Some(value)), false);
                let data = encode([value].into_iter());
                link.send(stage, blocks(WRITE, 1, block, 1), Data::InCapsule(&data), purpose);
            }
            while stage.system.world.borrow_mut().deliver(link.queue) {}
        }
        scenario.settle();
        assert!(scenario.hosts[0].links.iter().all(|link| link.pending.is_empty() && !link.dead));
    }
    scenario.stage.system.control.count();
    scenario.settle();
    let posted = scenario.stage.system.snapshot.take().unwrap().reactors[1].receives_posted;
    scenario.restart(true);
    posted
}
