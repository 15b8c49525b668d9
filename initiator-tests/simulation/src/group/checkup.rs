//! What must come about once the faults have ended.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use uuid::Uuid;

use super::fleet::Fleet;
use super::process::Process;

/// The longest delay of a message, an eviction after it, and a queue of calls.
const RECOVERY: Duration = Duration::from_secs(45);
const REST: Duration = Duration::from_secs(2);
/// Two beats and two looks a second, by a fast clock.
const ORDERS_AT_REST: u64 = 12;

pub fn namespaces(fleet: &Fleet) -> BTreeSet<Uuid> {
    let cluster = fleet.world.cluster.borrow();
    let volumes = cluster.records.values().filter_map(|own| Some(own.volume?.0));
    volumes.chain(fleet.configuration.get().disks().into_keys()).collect()
}

pub fn is_all_served(fleet: &Fleet, by: impl Fn(&Process) -> bool) -> bool {
    let running = fleet.running();
    namespaces(fleet).iter().all(|&uuid| running.iter().any(|own| by(own) && own.serves(uuid)))
}

pub async fn settle(fleet: &Fleet) {
    let (world, began) = (&fleet.world, fleet.world.now());
    fleet.heal();
    loop {
        let (before, running) = (generation(fleet), fleet.running());
        let orders = |own: &Rc<Process>| own.state.borrow().orders;
        let orders_before: Vec<_> = running.iter().map(orders).collect();
        let mut trouble = trouble(fleet);
        if trouble.is_none() {
            world.executor.sleep(REST).await;
            let is_busy =
                running.iter().zip(orders_before).any(|own| orders(own.0) > own.1 + ORDERS_AT_REST);
            trouble = (self::trouble(fleet))
                .or((generation(fleet) != before).then_some("the roster keeps changing"))
                .or(is_busy.then_some("a member is busy with orders"));
        }
        let Some(trouble) = trouble else { return };
        assert!(world.now() < began + RECOVERY, "long after the faults have ended, {trouble}");
        world.pause(100..200).await;
        // One that was told to stop may have gone only now.
        (0..fleet.machines.len()).for_each(|index| fleet.start(index));
    }
}

fn generation(fleet: &Fleet) -> Option<u64> {
    fleet.running().iter().map(|own| own.member.borrow().roster().generation).max()
}

fn trouble(fleet: &Fleet) -> Option<&'static str> {
    let (running, namespaces, size) = (fleet.running(), namespaces(fleet), fleet.machines.len());
    let is_in = |own: &Rc<Process>| {
        own.member_has_lease()
            && own.member.borrow().roster().members.len() == size
            && !own.state.borrow().is_leaving
    };
    let has_calls = |own: &Rc<Process>| own.state.borrow().calls_under_way > 0;
    let has_seats = |own: &Rc<Process>| own.member.borrow().roster().seats.keys().eq(&namespaces);
    let shares = running.iter().map(|own| own.state.borrow().stores.len());
    let troubles = [
        (fleet.world.has_delays(), "a message is on its way"),
        (running.len() < size || !running.iter().all(is_in), "the members are not the targets"),
        (running.iter().any(has_calls), "a call is still waiting"),
        (!is_all_served(fleet, |_| true), "a namespace is not served"),
        (!running.iter().all(has_seats), "a seat is left over"),
        (shares.clone().max() > shares.min().map(|own| own + 1), "the shares are uneven"),
    ];
    troubles.into_iter().find(|own| own.0).map(|own| own.1)
}
