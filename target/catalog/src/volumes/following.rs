//! Keeps the register up to the pools that a group shares, whichever target has changed them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use group::timing::PERIOD;
use uuid::Uuid;

use super::desk::Desk;
use super::folder::Record;
use super::model::{Snapshot, Volume};
use super::pool::Pool;
use super::scope::{snapshot_turn, volume_turn};
use super::world::{Front, Settled};
use super::{changing, loading, merge, serving, settling};
use crate::finding::Expectation;

/// A pool's records. One that cannot be used has the reason.
type Reading = BTreeMap<Uuid, Result<Record, String>>;

pub async fn follow<W: Front>(desk: Rc<Desk<W>>) {
    let standing = &desk.common.standing;
    while !desk.is_stopping() {
        let member = standing
            .member()
            .filter(|own| own.knows_fences())
            .map(|own| (own.roster().changes, own.applied()));
        let (pools, term) = (loaded_pools(&desk), standing.term());
        let is_due = |pool: &Rc<Pool>| !pool.is_followed.get() || !pool.damaged.borrow().is_empty();
        let changes =
            member.filter(|(changes, applied)| changes > applied || pools.iter().any(is_due));
        if let Some((changes, _)) = changes
            && catch_up(&desk, &pools).await
        {
            standing.set_applied(term, changes);
        }
        desk.common.within(2 * PERIOD, desk.news.notified()).await;
    }
}

pub fn loaded_pools<W: Front>(desk: &Desk<W>) -> Vec<Rc<Pool>> {
    let register = desk.register.borrow();
    register
        .pools
        .iter()
        .filter(|own| own.is_grouped() && own.uuid.get().is_some())
        .cloned()
        .collect()
}

async fn catch_up<W: Front>(desk: &Desk<W>, pools: &[Rc<Pool>]) -> bool {
    desk.common.standing.forget_touches();
    let Some(mut readings) = read(desk, pools).await else { return false };
    // Pools are read one after the other, and a volume that moves meanwhile could be missed in both.
    while pools.len() > 1 {
        let Some(again) = read(desk, pools).await else { return false };
        if std::mem::replace(&mut readings, again) == readings {
            break;
        }
    }
    loading::after_reload(desk).await;
    let pools: Vec<_> = pools.iter().zip(readings).filter(|own| !own.0.leaving.get()).collect();
    let (settled, restricted) = take_in(desk, &pools);
    for own in settled {
        own.await;
    }
    // The caller of a revocation waits for this.
    for volume in restricted {
        while changing::await_old_commands(desk, volume.clone()).await.is_err() {
            desk.common.world.sleep(PERIOD / 10).await;
        }
    }
    true
}

async fn read<W: Front>(desk: &Desk<W>, pools: &[Rc<Pool>]) -> Option<Vec<Reading>> {
    let mut readings = Vec::new();
    for pool in pools {
        let uuid = pool.uuid.get()?;
        // Without its marker, a pool that has gone would seem empty.
        let read = desk.in_pool(pool, move |folder| {
            folder.read_records().and_then(|all| folder.check(uuid).map(|()| all))
        });
        let records = read.await.ok()?.into_iter();
        readings.push(
            records.map(|(uuid, own)| (uuid, own.map_err(|error| error.to_string()))).collect(),
        );
    }
    Some(readings)
}

/// Returns what waits for hosts to be told, and the volumes whose grants have changed.
fn take_in<W: Front>(
    desk: &Desk<W>,
    pools: &[(&Rc<Pool>, Reading)],
) -> (Vec<Settled>, Vec<Rc<Volume>>) {
    let register = desk.register.borrow();
    let is_read = |pool: &Rc<Pool>| pools.iter().any(|own| Rc::ptr_eq(own.0, pool));
    let known = (register.volumes.iter().filter(|own| is_read(own.1.pool())).map(|own| *own.0))
        .chain(register.snapshots.iter().filter(|own| is_read(&own.1.1)).map(|own| *own.0));
    let halves = pools.iter().flat_map(|own| own.0.unsettled.borrow().clone().into_keys());
    let uuids: BTreeSet<_> =
        known.chain(halves).chain(pools.iter().flat_map(|own| own.1.keys().copied())).collect();
    drop(register);
    let (mut subsystems, mut restricted) = (BTreeSet::new(), Vec::new());
    pools.iter().for_each(|(pool, _)| pool.damaged.borrow_mut().clear());
    for uuid in uuids {
        let Some(found) = Found::of(desk, pools, uuid) else { continue };
        set_snapshot(desk, uuid, found.snapshot);
        let before = desk
            .register
            .borrow()
            .volumes
            .get(&uuid)
            .map(|own| (own.volume.clone(), own.pool().clone()));
        let is_same = match (&before, found.volume) {
            (Some((_, pool)), _) if !is_read(pool) => true,
            (Some(old), Some(new)) => (&*old.0, Rc::as_ptr(&old.1)) == (new.0, Rc::as_ptr(new.1)),
            (old, new) => old.is_none() && new.is_none(),
        };
        if !is_same {
            let before = before.map(|own| own.0);
            subsystems.extend(
                before
                    .iter()
                    .map(|own| own.nqn.clone())
                    .chain(found.volume.map(|own| own.0.nqn.clone())),
            );
            set_volume(desk, before.as_deref(), found.volume);
            restricted.extend(
                before.filter(|old| found.volume.is_none_or(|new| new.0.hosts != old.hosts)),
            );
        }
    }
    let is_first = pools.iter().fold(false, |any, own| !own.0.is_followed.replace(true) | any);
    settling::admit_moved(desk);
    desk.merged.take();
    match is_first {
        true => (vec![Box::pin(desk.common.world.publish())], restricted),
        false => (subsystems.iter().map(|nqn| desk.amend(nqn)).collect(), restricted),
    }
}

/// What the pools say of one UUID.
#[derive(Default)]
struct Found<'a> {
    volume: Option<(&'a Volume, &'a Rc<Pool>)>,
    snapshot: Option<(&'a Snapshot, &'a Rc<Pool>)>,
}

impl<'a> Found<'a> {
    /// Also notes damage, and the halves of moves. `None` if the register is to stay as it is.
    fn of<W: Front>(
        desk: &Desk<W>,
        pools: &'a [(&'a Rc<Pool>, Reading)],
        uuid: Uuid,
    ) -> Option<Self> {
        let mut records = Vec::new();
        for (pool, reading) in pools {
            match reading.get(&uuid) {
                Some(Err(error)) => {
                    pool.damaged.borrow_mut().insert(uuid, loading::damaged(pool, uuid, error));
                    return None;
                }
                other => {
                    records.extend(other.and_then(|own| own.as_ref().ok()).map(|own| (own, *pool)))
                }
            }
        }
        let register = desk.register.borrow();
        let kept = register.volumes.get(&uuid).map(|own| &own.volume);
        let turn = |record: &Record| match record {
            Record::Snapshot(own) => snapshot_turn(&own.name),
            other => volume_turn(other.name()),
        };
        let mut turns = (records.iter().map(|own| turn(own.0)))
            .chain(kept.map(|own| volume_turn(&own.name)))
            .chain(register.snapshots.get(&uuid).map(|own| snapshot_turn(&own.0.name)));
        if turns.any(|own| desk.common.standing.is_touched(&own)) {
            return None;
        }
        pools.iter().for_each(|own| _ = own.0.unsettled.borrow_mut().remove(&uuid));
        let left = records.iter().find_map(|own| {
            if let Record::Left { volume, .. } = own.0 { Some(volume) } else { None }
        });
        let mut found = Self::default();
        for &(record, pool) in &records {
            match record {
                Record::Volume(volume) => found.volume = Some((volume, pool)),
                Record::Snapshot(snapshot) => found.snapshot = Some((snapshot, pool)),
                Record::Arriving { volume, .. }
                    if left.is_some_and(|own| own.image == volume.image) =>
                {
                    found.volume = left.map(|own| (own, pool))
                }
                // It has left a folder of this target's, which the others cannot know.
                Record::Arriving { volume, .. }
                    if kept.is_some_and(|own| own.image == volume.image) =>
                {
                    return None;
                }
                half => _ = pool.unsettled.borrow_mut().insert(uuid, half.clone()),
            }
        }
        Some(found)
    }
}

fn set_snapshot<W: Front>(desk: &Desk<W>, uuid: Uuid, found: Option<(&Snapshot, &Rc<Pool>)>) {
    let mut register = desk.register.borrow_mut();
    match (register.snapshots.contains_key(&uuid), found) {
        (false, Some((snapshot, pool))) => register.add_snapshot(snapshot.clone(), pool),
        (true, None) => register.remove_snapshot(uuid),
        _ => {}
    }
}

fn set_volume<W: Front>(desk: &Desk<W>, old: Option<&Volume>, new: Option<(&Volume, &Rc<Pool>)>) {
    match (old, new) {
        (None, Some((new, pool))) => {
            desk.register.borrow_mut().add_volume(new.clone(), pool);
            serving::place(desk, new.uuid);
        }
        (Some(old), Some((new, pool))) => {
            desk.register.borrow_mut().replace_volume(new.clone(), pool);
            let is_placed = desk.register.borrow().volumes[&new.uuid].clash.is_none();
            if is_placed && (old.image, old.bytes) != (new.image, new.bytes) {
                let wanted = merge::wanted(new, pool);
                let state = serving::unopened(new, &wanted, Expectation::Nothing);
                desk.watcher.set_state(wanted, state);
            }
            if old.image != new.image {
                serving::disown(desk, new.uuid);
            }
        }
        (Some(old), None) => {
            drop(serving::withdraw(desk, old));
            serving::forget(desk, old.uuid);
        }
        (None, None) => {}
    }
}
