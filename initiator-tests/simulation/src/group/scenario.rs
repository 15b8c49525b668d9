//! One run: a storm of mishaps, and then some trials, each from rest to rest.

use std::rc::Rc;

use super::checkup::settle;
use super::fleet::Fleet;
use super::mishaps::storm;
use super::tally::Tally;
use super::trials::trial;
use super::world::World;

const TRIALS: usize = 2;

/// Panics if a promise is broken.
pub fn run(seed: u64) -> Tally {
    let world = Rc::new(World::new(seed));
    let fleet = Fleet::new(world.clone());
    world.executor.spawn(async move {
        settle(&fleet).await;
        storm(&fleet).await;
        settle(&fleet).await;
        for _ in 0..TRIALS {
            trial(&fleet).await;
            settle(&fleet).await;
        }
        fleet.processes.take();
        fleet.world.executor.end();
    });
    world.executor.run();
    world.tally.take()
}
