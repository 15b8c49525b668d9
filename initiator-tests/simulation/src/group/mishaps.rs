//! Faults and the operator's doings, at random and on top of each other.

use super::calls::call;
use super::configuration::Configuration;
use super::fleet::Fleet;
use super::machine::{Spell, Spells};

type Kind = (&'static str, fn(&Spells) -> &Spell);

const SPELLS: [Kind; 8] = [
    ("a target freezes", |own| &own.frozen),
    ("a machine is cut off", |own| &own.cut_off),
    ("a machine loses the monitors", |own| &own.without_monitors),
    ("changes are refused", |own| &own.read_only),
    ("the cluster is slow", |own| &own.slow),
    ("the cluster is slow", |own| &own.slow),
    ("calls fail", |own| &own.flaky),
    ("a watch breaks", |own| &own.deaf),
];

pub async fn storm(fleet: &Fleet) {
    let world = &fleet.world;
    let (end, longest_gap) =
        (world.now() + world.milliseconds(20_000..50_000), 500 << world.below(3));
    while world.now() < end {
        world.pause(0..longest_gap).await;
        mishap(fleet, fleet.any());
    }
}

fn mishap(fleet: &Fleet, index: usize) {
    let (world, machine) = (&fleet.world, &fleet.machines[index]);
    trace!("{:.3?} it is the turn of {}", world.now(), machine.name);
    match world.below(32) {
        0..8 => cast_spell(fleet, index),
        8..10 => {
            world.count("a target is killed");
            fleet.kill(index);
            if world.one_in(2) {
                fleet.start(index);
            }
        }
        10..15 => fleet.start(index),
        15 => fleet.stop(index),
        16..18 => fleet.drain(index, !machine.is_draining.get()),
        18 => {
            world.count("the configuration changes");
            fleet.edit();
            fleet.reload(index);
        }
        19..22 => fleet.reload(index),
        22 => machine.hosts.set(machine.hosts.get().map(|_| world.one_in(2))),
        23 if world.one_in(3) => intrude(fleet, index),
        24..28 if world.has_wild_clocks => {
            machine.set_rate(world, [0.02, 0.3, 3.0, 10.0][world.below(4)]);
        }
        _ => {
            for process in (0..=world.below(5)).filter_map(|_| fleet.process(fleet.any())) {
                world.executor.spawn(call(process));
            }
        }
    }
}

fn cast_spell(fleet: &Fleet, index: usize) {
    let world = &fleet.world;
    let (event, spell) = SPELLS[world.below(SPELLS.len())];
    // Around the time of an eviction, the races are closest.
    let time = world.milliseconds([0..3000, 4000..8000, 0..20_000][world.below(3)].clone());
    let spread = world.below(6);
    world.count(event);
    for (other, machine) in fleet.machines.iter().enumerate() {
        if other == index || spread == 0 || spread == 1 && world.one_in(2) {
            machine.fails_fast.set(world.one_in(2));
            spell(&machine.spells).cast(world, time);
        }
    }
}

/// Such a target gets in once those in its way are dead.
fn intrude(fleet: &Fleet, index: usize) {
    let configuration = fleet.configuration.get();
    if fleet.world.one_in(2) {
        fleet.start_stranger(fleet.machines[index].name.clone(), configuration);
    } else {
        fleet.start_stranger("rival".into(), Configuration { is_rival: true, ..configuration });
    }
}
