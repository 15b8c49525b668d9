//! One event at a time in a group at rest, with ordinary latencies, against the clock.

use std::rc::Rc;
use std::time::Duration;

use super::checkup::is_all_served;
use super::configuration::Configuration;
use super::fleet::Fleet;
use super::process::Process;

const FAILOVER: Duration = Duration::from_secs(10);
const HANDOVER: Duration = Duration::from_secs(1);
/// Until the group is healed.
const LONG: Duration = Duration::from_secs(3600);

pub async fn trial(fleet: &Fleet) {
    let (world, index) = (&fleet.world, fleet.any());
    let spells = &fleet.machines[index].spells;
    fleet.machines.iter().for_each(|own| own.fails_fast.set(world.one_in(2)));
    world.pause(0..500).await;
    let (what, limit) = match world.below(11) {
        0 => {
            fleet.kill(index);
            ("a failover from a killed target", FAILOVER)
        }
        1 => {
            spells.frozen.cast(world, LONG);
            ("a failover from a frozen target", FAILOVER)
        }
        2 => {
            spells.cut_off.cast(world, LONG);
            ("a failover from a target that is cut off", FAILOVER)
        }
        3 if fleet.machines.len() > 2 => {
            fleet.kill(index);
            let next = &fleet.machines[(index + 1) % fleet.machines.len()];
            next.spells.without_monitors.cast(world, LONG);
            ("a failover beside a target without monitors", FAILOVER + Duration::from_secs(3))
        }
        3 | 4 => {
            fleet.drain(index, true);
            ("a drain", HANDOVER)
        }
        5 => {
            fleet.stop(index);
            ("a handover from a target that stops", HANDOVER)
        }
        6 | 7 => return outage(fleet).await,
        8 => return refusal(fleet, index).await,
        9 => return rivalry(fleet).await,
        _ => return new_beginning(fleet).await,
    };
    served_within(fleet, what, limit, |own| !Rc::ptr_eq(&own.machine, &fleet.machines[index]))
        .await;
}

async fn served_within(
    fleet: &Fleet,
    what: &'static str,
    limit: Duration,
    by: impl Fn(&Process) -> bool,
) {
    let (world, began) = (&fleet.world, fleet.world.now());
    world.count(what);
    world.until(|| is_all_served(fleet, &by) || world.now() > began + limit).await;
    let wait = world.now() - began;
    assert!(wait <= limit, "{what} takes more than {limit:?}");
    let mut tally = world.tally.borrow_mut();
    let longest = tally.waits.entry(what).or_default();
    *longest = wait.max(*longest);
}

async fn outage(fleet: &Fleet) {
    let (world, before) = (&fleet.world, fleet.running());
    let (time, can_read) = (world.milliseconds(500..15_000), world.one_in(2));
    for spells in fleet.machines.iter().map(|own| &own.spells) {
        let spell = if can_read { &spells.read_only } else { &spells.cut_off };
        spell.cast(world, time + world.milliseconds(0..1000));
    }
    world.executor.sleep(time + Duration::from_secs(1)).await;
    let what = if can_read { "an outage of writes ends" } else { "an outage ends" };
    served_within(fleet, what, FAILOVER, |_| true).await;
    world.pause(2000..3000).await;
    assert!(before.iter().all(|own| !own.state.borrow().is_dead), "an outage evicts a member");
}

async fn refusal(fleet: &Fleet, index: usize) {
    let (world, own) = (&fleet.world, fleet.configuration.get());
    let (event, name, configuration) = match world.below(3) {
        0 => ("a namesake is refused", &*fleet.machines[index].name, own),
        1 => ("a rival is refused", "rival", Configuration { is_rival: true, ..own }),
        _ => {
            let other = Configuration { namespaces: own.namespaces ^ 2, ..own };
            ("a newcomer that differs is refused", "newcomer", other)
        }
    };
    let machine = fleet.start_stranger(name.into(), configuration);
    world.pause(2000..9000).await;
    let stranger = fleet.process_on(&machine).expect("it runs");
    let member = stranger.member.borrow();
    assert!(member.number().is_none(), "a target joins that should be refused");
    let names_one = |words: &str| fleet.machines.iter().any(|own| words.contains(&own.name));
    assert!(member.objection().is_some_and(names_one), "a refusal names no member");
    world.count(event);
}

/// The group's last writes are still on their way when a rival takes its images.
async fn rivalry(fleet: &Fleet) {
    let (world, own) = (&fleet.world, fleet.configuration.get());
    fleet.machines.iter().for_each(|own| own.spells.slow.cast(world, LONG));
    let configuration = Configuration { is_rival: true, ..own };
    let machine = fleet.start_stranger("rival".into(), configuration);
    world.pause(500..1000).await;
    (0..fleet.machines.len()).for_each(|index| fleet.kill(index));
    world.pause(18_000..20_000).await;
    let rival = fleet.process_on(&machine).expect("it runs");
    let serves_all = configuration.disks().into_keys().all(|uuid| rival.serves(uuid));
    assert!(serves_all, "dead members keep a rival out");
    world.count("a rival succeeds a dead group");
}

async fn new_beginning(fleet: &Fleet) {
    (0..fleet.machines.len()).for_each(|index| fleet.kill(index));
    fleet.edit();
    let index = fleet.any();
    fleet.reload(index);
    fleet.start(index);
    // It fences the dead one after another.
    let limit = FAILOVER + Duration::from_secs(fleet.machines.len() as u64);
    served_within(fleet, "a new configuration succeeds a dead group", limit, |_| true).await;
}
