//! Calls that make and delete volumes and give them new images, through any member.

use std::collections::BTreeSet;
use std::rc::Rc;

use group::EVERYTHING;
use uuid::Uuid;

use super::cluster::{Disk, OBJECTS, RECORDS_OSD, Record};
use super::configuration::NAMESPACES;
use super::process::Process;
use super::stores::{come_back, reach};

const NAMES: [&str; 3] = ["a", "b", "c"];

pub async fn call(process: Rc<Process>) {
    let world = &process.world;
    let [name, second] = [(); 2].map(|()| NAMES[world.below(NAMES.len())]);
    let names = if world.one_in(10) { [EVERYTHING; 2] } else { [name, second] };
    let (names, number) = (BTreeSet::from(names.map(String::from)), world.number());
    process.wake().await;
    process.change(|state| {
        state.calls_under_way += 1;
        state.calls.insert(number, names.clone())
    });
    let member = || process.member.borrow();
    let is_free = || !clash(&process.state.borrow().locked, &names);
    process.until(|| member().grants(number) && is_free()).await;
    process.state.borrow_mut().locked.extend(names.clone());
    check_alone(&process, &names);
    let changes = member().roster().changes;
    process
        .until(|| member().applied() >= changes && process.state.borrow().records.is_some())
        .await;

    let known = process.state.borrow().records.as_ref().and_then(|own| own.get(name).copied());
    let old = known.unwrap_or_default();
    let fresh = NAMESPACES + number;
    let new_volume = (Uuid::from_u128(fresh.into()), Disk { identity: fresh, image: fresh });
    let (uuid, disk) = old.volume.unwrap_or(new_volume);
    let is_made = change(&process, name, old, (uuid, disk), fresh).await;
    check_alone(&process, &names);

    let announcements = process.change(|state| {
        state.calls.remove(&number);
        state.locked.retain(|own| !names.contains(own));
        state.claims.remove(&uuid);
        state.shut.remove(&uuid);
        state.announcements += 1;
        state.announcements
    });
    process.until(|| member().announced() >= announcements).await;
    let changes = member().roster().changes;
    process.until(|| member().laggard(changes).is_none()).await;
    if is_made {
        check_known(&process, name, old.version + 1);
    }
    process.state.borrow_mut().calls_under_way -= 1;
}

/// Returns whether the record was changed.
async fn change(
    process: &Rc<Process>,
    name: &str,
    old: Record,
    (uuid, disk): (Uuid, Disk),
    image: u64,
) -> bool {
    let world = &process.world;
    if old.volume.is_some() || world.one_in(2) {
        process.change(|state| state.claims.insert(uuid, disk));
        process.until(|| process.member.borrow().held().contains(&uuid)).await;
        process.change(|state| state.shut.insert(uuid));
        process.until(|| !process.state.borrow().stores.contains_key(&uuid)).await;
    }
    let (event, volume) = match old.volume {
        None => ("a volume is made", Some((uuid, disk))),
        Some(_) if world.one_in(3) => ("a volume is deleted", None),
        Some(_) if !copy(process, disk, image).await => return false,
        Some(_) => ("a volume gets a new image", Some((uuid, Disk { image, ..disk }))),
    };
    if !process.member_has_lease() {
        return false;
    }
    let (new, is_made) =
        (Record { version: old.version + 1, volume }, reach(process, RECORDS_OSD).await);
    if is_made {
        let replaced = world.cluster.borrow_mut().records.insert(name.into(), new);
        assert!(
            replaced.unwrap_or_default() == old,
            "a call changes a record that it has not seen"
        );
        world.count(event);
    }
    come_back(process).await;
    process.state.borrow_mut().learn(is_made.then(|| (name.into(), new)));
    is_made
}

/// Returns whether it is whole.
async fn copy(process: &Process, disk: Disk, image: u64) -> bool {
    for object in 0..OBJECTS {
        let is_admitted = reach(process, disk.osd(object)).await;
        if is_admitted {
            let objects = &mut process.world.cluster.borrow_mut().objects;
            let stamp = objects.get(&(disk.image, object)).copied().unwrap_or_default();
            objects.insert((image, object), stamp);
        }
        if !(come_back(process).await && is_admitted) {
            return false;
        }
    }
    true
}

fn clash(these: &BTreeSet<String>, those: &BTreeSet<String>) -> bool {
    let covers =
        |own: &BTreeSet<String>, other: &BTreeSet<_>| own.contains(EVERYTHING) && !other.is_empty();
    !these.is_disjoint(those) || covers(these, those) || covers(those, these)
}

fn check_alone(process: &Process, names: &BTreeSet<String>) {
    let acts = |own: &Process| own.member_has_lease() && !own.is_fenced();
    for other in process.others().iter().filter(|own| acts(own) && acts(process)) {
        let state = other.state.borrow();
        assert!(!clash(&state.locked, names), "two members' calls have one name");
        if state.calls.values().any(|own| clash(own, names)) {
            process.world.count("a call waits for another member's");
        }
    }
}

fn check_known(process: &Process, name: &str, version: u64) {
    let member = process.member.borrow();
    for other in process.others() {
        let is_member = member.roster().live().any(|own| own.1.address == other.client.to_string());
        let known = other.state.borrow().records.as_ref().and_then(|own| own.get(name).copied());
        assert!(
            !is_member || known.unwrap_or_default().version >= version,
            "a call returns before every member has its change"
        );
    }
}
