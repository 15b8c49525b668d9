//! What happens, in which order, for one seed.

use std::time::Duration;

use catalog::volumes::NewVolume;
use fastrand::Rng;

use super::call::{Action, Call};
use super::checkup::check_up;
use super::contents::BLOCKS;
use super::machine::{PAGE, POOLS};
use super::oracle::Oracle;
use super::stage::Stage;
use crate::catalog::Tally;
use crate::disk::BLOCK;

const ROUNDS: u32 = 80;
const MOST_VOLUMES: usize = 4;
const MOST_SNAPSHOTS: usize = 3;
const MISHAPS: [fn(&mut Stage); 7] =
    [Stage::kill, Stage::cut_power, stall, fail, fill, unplug, lose_state_folder];

/// Runs one seed, and panics if a promise is broken.
pub fn run(seed: u64) -> Tally {
    let mut rng = Rng::with_seed(seed);
    let mut stage = Stage::new(rng.fork());
    stage.start();
    // Each run has its own few kinds of trouble, so that those go deep and are not all masked.
    let kinds: Vec<_> = MISHAPS.into_iter().filter(|_| rng.u32(..5) < 2).collect();
    for _ in 0..ROUNDS {
        stage.appetite = rng.u32(..60);
        for _ in 0..rng.u32(1..4) {
            let number = stage.number();
            let call = choose_call(&mut rng, &stage.oracle.borrow(), number);
            call.into_iter().for_each(|call| stage.call(call));
            let most_steps = 1 << rng.u32(..10);
            stage.run_steps(rng.u32(..most_steps));
        }
        if let Some(mishap) = rng.choice(&kinds).filter(|_| rng.u32(..3) == 0) {
            mishap(&mut stage);
        }
        if stage.process.is_none() {
            // A move that was cut short leaves its volume out for a moment.
            stage.host.is_troubled = true;
            stage.start();
        }
        match rng.u32(..8) {
            0 => stage.run_steps(rng.u32(..200)),
            1..5 => stage.run_for(Duration::from_millis(rng.u64(..200))),
            _ => stage.run_for(Duration::from_millis(rng.u64(..5000))),
        }
        stage.look();
        if rng.u32(..12) == 0 {
            check_up(&mut stage);
        }
    }
    check_up(&mut stage);
    stage.cut_power();
    check_up(&mut stage);
    stage.kill();
    stage.computer.get().tally.clone()
}

fn choose_call(rng: &mut Rng, oracle: &Oracle, number: u64) -> Option<Call> {
    let has_room = oracle.volumes.len() < MOST_VOLUMES;
    if has_room && rng.usize(..=2 * oracle.volumes.len()) == 0 {
        let new = new_volume(rng, oracle, format!("volume-{number}"));
        return Some(Call { name: new.name.clone(), action: Action::Create(new.into()) });
    }
    let (name, volume) =
        rng.choice(&oracle.volumes).map(|(name, own)| (name.clone(), &own.settings))?;
    let action = match rng.u32(..20) {
        _ if !volume.granted && rng.bool() => Action::Grant(true),
        0..3 => Action::Grant(false),
        3 => Action::Label(number.to_string()),
        4 if volume.bytes < (BLOCKS * BLOCK) as u64 => Action::Grow(volume.bytes + PAGE as u64),
        5 if !has_room => Action::Delete,
        6 => Action::CancelMove,
        7..12 => Action::Move(POOLS.into_iter().find(|own| *own != volume.pool)?.into()),
        12..16 => {
            let holding = oracle.snapshots.iter().filter(|(_, own)| own.contains_key(&name));
            Action::Restore(rng.choice(Vec::from_iter(holding))?.0.clone())
        }
        _ if oracle.snapshots.len() >= MOST_SNAPSHOTS => {
            let name = rng.choice(oracle.snapshots.keys())?.clone();
            return Some(Call { name, action: Action::DeleteSnapshot });
        }
        _ => {
            let beside = oracle.volumes.iter().filter(|(_, own)| own.settings.pool == volume.pool);
            let members =
                beside.map(|(own, _)| own.clone()).filter(|own| *own == name || rng.bool());
            let action = Action::TakeSnapshot(members.collect());
            return Some(Call { name: format!("snapshot-{number}"), action });
        }
    };
    Some(Call { name, action })
}

fn new_volume(rng: &mut Rng, oracle: &Oracle, name: String) -> NewVolume {
    let mut new = NewVolume::default();
    (new.name, new.pool) = (name, POOLS[rng.usize(..POOLS.len())].into());
    (new.block_size, new.subsystem) =
        (Some(BLOCK as u32), (rng.u32(..6) > 0).then(|| wire::NQN.into()));
    match (rng.u32(..3), rng.choice(&oracle.snapshots)) {
        (0, Some((snapshot, members))) => {
            new.from_snapshot = Some(snapshot.clone());
            new.from_volume = rng.choice(members.keys()).cloned();
        }
        (1, _) => new.from_volume = rng.choice(oracle.volumes.keys()).cloned(),
        _ => {}
    }
    new.bytes = new.from_volume.is_none().then(|| rng.u64(1..4) * PAGE as u64);
    new
}

fn troubled_pool(stage: &mut Stage) -> usize {
    stage.host.is_troubled = true;
    stage.rng.usize(..POOLS.len())
}

fn stall(stage: &mut Stage) {
    let (pool, most) = (troubled_pool(stage), [100, 5_000, 40_000][stage.rng.usize(..3)]);
    let computer = &mut *stage.computer.get();
    computer.count("a pool stalls");
    computer.disks.disks[pool].stalled_until =
        computer.now + Duration::from_millis(stage.rng.u64(..most));
}

fn fail(stage: &mut Stage) {
    let pool = troubled_pool(stage);
    stage.folders.get()[pool].failing ^= true;
}

fn fill(stage: &mut Stage) {
    let pool = stage.rng.usize(..POOLS.len());
    stage.folders.get()[pool].full ^= true;
}

/// Between two processes. What it does to an open store is the catalog's simulation's to show.
fn unplug(stage: &mut Stage) {
    let pool = troubled_pool(stage);
    stage.kill();
    stage.computer.get().count("a pool is missing at a start, or is back");
    stage.computer.get().disks.disks[pool].unplugged ^= true;
}

fn lose_state_folder(stage: &mut Stage) {
    stage.kill();
    stage.computer.get().count("the state folder is lost");
    stage.computer.get().folder = <_>::default();
}
