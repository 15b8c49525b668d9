//! Opens and closes a target's stores as its member says, and runs the hosts' commands on them.

use std::rc::Rc;

use group::Note;
use uuid::Uuid;

use super::cluster::{Disk, OBJECTS, Stamp};
use super::configuration::NAMESPACES;
use super::process::{Process, Stage, Store};

pub fn follow_member(process: &Rc<Process>) {
    let (member, mut state) = (process.member.borrow(), process.state.borrow_mut());
    let held = member.held().iter().filter(|uuid| !state.shut.contains(uuid));
    let due: Vec<_> = held.filter_map(|&uuid| Some((uuid, state.disk(uuid)?))).collect();
    for store in state.stores.values().filter(|own| !due.contains(&(own.uuid, own.disk))) {
        store.stage.set(Stage::Closing);
    }
    for (uuid, disk) in due {
        state.stores.entry(uuid).or_insert_with(|| {
            check_record(process, uuid, disk);
            let (tenure, stage) = (member.roster().generation, Stage::Opening.into());
            let store = Rc::new(Store { uuid, disk, tenure, stage, workers: 0.into() });
            process.world.executor.spawn(live(process.clone(), store.clone()));
            store
        });
    }
}

fn check_record(process: &Process, uuid: Uuid, disk: Disk) {
    let cluster = process.world.cluster.borrow();
    let is_current = cluster.records.values().any(|own| own.volume == Some((uuid, disk)));
    assert!(
        disk.identity < NAMESPACES || is_current || process.is_fenced(),
        "a volume is opened by a stale record"
    );
}

async fn live(process: Rc<Process>, store: Rc<Store>) {
    let world = &process.world;
    trace!("{:.3?} {} opens {:?}", world.now(), process.client, store.disk);
    world.pause(10..150).await;
    process.wake().await;
    if read_note(&process, &store).await && store.stage.get() == Stage::Opening {
        store.stage.set(Stage::Open);
        check_alone(&process, &store);
        for object in 0..OBJECTS {
            world.executor.spawn(work(process.clone(), store.clone(), object));
        }
        while store.stage.get() == Stage::Open {
            world.pause(20..40).await;
            process.wake().await;
        }
    }
    world.until(|| store.workers.get() == 0 || process.state.borrow().is_dead).await;
    world.pause(1..30).await;
    process.wake().await;
    trace!("{:.3?} {} has closed {:?}", world.now(), process.client, store.disk);
    process.change(|state| state.stores.remove(&store.uuid));
}

fn check_alone(process: &Process, store: &Store) {
    let is_twice = process.has_lease() && process.others().iter().any(|own| own.serves(store.uuid));
    assert!(!is_twice || process.world.has_wild_clocks, "two targets serve one namespace");
}

async fn work(process: Rc<Process>, store: Rc<Store>, object: usize) {
    let (world, mut cache) = (&process.world, None);
    while store.stage.get() == Stage::Open {
        if process.has_lease() {
            check_alone(&process, &store);
            store.workers.set(store.workers.get() + 1);
            match (world.below(8), cache) {
                (0, _) if object == 0 => write_note(&process, &store).await,
                (0..4, _) => cache = write(&process, &store, object).await,
                (4..6, Some(stamp)) => read_cache(&process, &store, object, stamp),
                _ => cache = read(&process, &store, object).await,
            }
            store.workers.set(store.workers.get() - 1);
        }
        world.pause(1..500).await;
        process.wake().await;
    }
}

/// An operation's way to its OSD. Returns whether that takes it.
pub async fn reach(process: &Process, osd: usize) -> bool {
    let world = &process.world;
    if process.machine.spells.slow.is_on(world) && world.one_in(4) {
        world.delay(15_000).await;
    }
    process.machine.travel(world).await;
    let is_admitted = world.cluster.borrow_mut().admits(process.client, osd);
    if !is_admitted {
        world.count("an OSD refuses a fenced client");
    }
    is_admitted
}

/// The answer's way back. Returns whether it counts.
pub async fn come_back(process: &Process) -> bool {
    process.machine.travel(&process.world).await;
    process.wake().await;
    process.has_lease()
}

async fn write(process: &Process, store: &Store, object: usize) -> Option<Stamp> {
    let (world, disk) = (&process.world, store.disk);
    let stamp = Stamp { tenure: store.tenure, serial: world.number() };
    let has_landed = reach(process, disk.osd(object)).await;
    if has_landed {
        world.oracle.borrow_mut().land(disk, object, stamp);
        world.cluster.borrow_mut().objects.insert((disk.image, object), stamp);
        if process.state.borrow().is_dead {
            world.count("a write outlives its process");
        }
    }
    (come_back(process).await && has_landed).then(|| {
        world.oracle.borrow_mut().acknowledge(disk, object, stamp);
        world.tally.borrow_mut().commands += 1;
        stamp
    })
}

async fn read(process: &Process, store: &Store, object: usize) -> Option<Stamp> {
    let (world, disk) = (&process.world, store.disk);
    let promised = world.oracle.borrow().promised(disk, object);
    let found = reach(process, disk.osd(object)).await.then(|| {
        world.oracle.borrow_mut().touch(disk, object, store.tenure);
        world.cluster.borrow().objects.get(&(disk.image, object)).copied().unwrap_or_default()
    });
    let counts = come_back(process).await;
    let found = found.filter(|_| counts)?;
    assert!(found >= promised, "an acknowledged write to {disk:?} is not read back");
    world.tally.borrow_mut().commands += 1;
    Some(found)
}

fn read_cache(process: &Process, store: &Store, object: usize, found: Stamp) {
    let world = &process.world;
    let is_fresh = found >= world.oracle.borrow().promised(store.disk, object);
    assert!(is_fresh || world.has_wild_clocks, "a read from the cache is stale");
    world.tally.borrow_mut().commands += 1;
}

async fn write_note(process: &Process, store: &Store) {
    let stamp = Stamp { tenure: store.tenure, serial: process.world.number() };
    let bytes = [stamp.tenure, stamp.serial].map(u64::to_le_bytes).concat();
    let written = process.visit(|board| Note::Reservations.write(board, store.uuid, Some(bytes)));
    if written.await.is_ok() && process.has_lease() {
        process.world.oracle.borrow_mut().acknowledge_note(store.uuid, stamp);
    }
}

/// Returns whether it could be read.
async fn read_note(process: &Process, store: &Store) -> bool {
    let world = &process.world;
    let promised = world.oracle.borrow().promised_note(store.uuid);
    let Ok(bytes) = process.visit(|board| Note::Reservations.read(board, store.uuid)).await else {
        return false;
    };
    let word = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().expect("it is whole"));
    let found = bytes.map(|own| Stamp { tenure: word(&own[..8]), serial: word(&own[8..]) });
    world.oracle.borrow_mut().read_note(
        store.uuid,
        store.tenure,
        found.unwrap_or_default(),
        promised,
    );
    if found.is_some() {
        world.count("an owner inherits a reservation");
    }
    true
}
