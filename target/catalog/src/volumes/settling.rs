//! Ends moves that a crash or a failure has cut short.
//!
//! The pool that a volume leaves decides: the move has happened if that pool says so. That word
//! stays until the other pool has an ordinary record.

use std::rc::Rc;
use std::time::Duration;

use super::desk::Desk;
use super::folder::Record;
use super::model::Volume;
use super::pool::{Pool, Visit};
use super::turns::Subject;
use super::world::Front;
use super::{scope, serving};

const GROUP_PATIENCE: Duration = Duration::from_secs(1);

pub async fn settle_all<W: Front>(desk: &Desk<W>, pool: &Rc<Pool>) {
    let halves: Vec<_> = pool.unsettled.borrow().values().cloned().collect();
    for half in halves {
        let subjects = [Subject::Data(half.name().into()), Subject::Volume(half.name().into())];
        let turns = subjects.map(|subject| desk.turns.try_take(subject));
        // In a group, the move may be another target's, and under way.
        let other = half.other_pool().and_then(|own| desk.register.borrow().pool_with(own));
        let _call = match other.filter(|_| turns.iter().all(Option::is_some)) {
            Some(other) if pool.is_grouped() || other.is_grouped() => {
                let names = [scope::volume_turn(half.name())].into();
                let Ok(call) = scope::enter(desk, names, GROUP_PATIENCE).await else { continue };
                Some(call)
            }
            Some(_) => None,
            None => continue,
        };
        // A move may have taken its place while the one before it was settled.
        let stands = pool
            .unsettled
            .borrow()
            .get(&half.uuid())
            .is_some_and(|now| now.image() == half.image());
        if let (true, Ok(visit)) = (stands, desk.visit(pool)) {
            settle(desk, &visit, half).await;
        }
    }
}

/// Gives a place to each volume of which both halves have been read. No call can be at work on one.
pub fn admit_moved<W: Front>(desk: &Desk<W>) {
    let pools = desk.register.borrow().pools.clone();
    let halves = pools.iter().flat_map(|pool| pool.unsettled.borrow().clone().into_values());
    for half in halves {
        let Record::Left { to, volume, .. } = half else { continue };
        let has_copy = |pool: &Rc<Pool>| {
            matches!(pool.unsettled.borrow().get(&volume.uuid),
                Some(Record::Arriving { volume: copy, .. }) if copy.image == volume.image)
        };
        let other = desk.register.borrow().pool_with(to).filter(has_copy);
        other.inspect(|pool| admit(desk, volume, pool));
    }
}

/// The caller has the volume's turns.
pub async fn settle<W: Front>(desk: &Desk<W>, visit: &Visit, half: Record) {
    let (Record::Arriving { volume, .. } | Record::Left { volume, .. }) = &half else { return };
    let other = half.other_pool().and_then(|own| desk.register.borrow().pool_with(own));
    let is_sound = |own: &Rc<Pool>| own.is_known() && desk.check_writable(own).is_ok();
    let Some(other) = other.filter(|own| is_sound(own) && desk.check_writable(&visit.pool).is_ok())
    else {
        return;
    };
    let theirs = other.unsettled.borrow().get(&volume.uuid).cloned();
    match (&half, theirs) {
        (Record::Arriving { .. }, Some(Record::Left { volume: moved, .. }))
            if moved.image == volume.image =>
        {
            return admit(desk, moved, &visit.pool);
        }
        (Record::Left { .. }, Some(Record::Arriving { volume: copy, .. }))
            if copy.image == volume.image =>
        {
            return admit(desk, volume.clone(), &other);
        }
        (Record::Left { .. }, _) if !finalise(desk, volume, &other).await => return,
        _ => {}
    }
    let (uuid, image, pool) = (volume.uuid, half.image(), visit.uuid);
    if desk.in_pool(&visit.pool, move |folder| folder.delete(pool, uuid, image.0)).await.is_ok() {
        visit.pool.unsettled.borrow_mut().remove(&uuid);
        desk.sweep(visit, image).await;
    }
}

fn admit<W: Front>(desk: &Desk<W>, volume: Volume, pool: &Rc<Pool>) {
    if desk.reloading.get() || desk.register.borrow().volumes.contains_key(&volume.uuid) {
        return;
    }
    let (uuid, nqn) = (volume.uuid, volume.nqn.clone());
    pool.unsettled.borrow_mut().remove(&uuid);
    desk.register.borrow_mut().add_volume(volume, pool);
    serving::place(desk, uuid);
    drop(desk.amend(&nqn));
}

/// Returns whether the pool that it went to needs no other's word.
async fn finalise<W: Front>(desk: &Desk<W>, moved: &Volume, pool: &Rc<Pool>) -> bool {
    let Ok((volume, _)) = desk.current(moved) else { return true };
    // Whatever gave it another image has replaced that record too.
    if volume.image != moved.image {
        return true;
    }
    let Ok(visit) = desk.visit(pool) else { return false };
    let (record, uuid) = (Record::Volume(Volume::clone(&volume)), visit.uuid);
    let store = move |folder: &super::folder::PoolFolder| {
        folder.store(uuid, &record).inspect(|()| folder.fasten(record.image().0)).is_ok()
    };
    desk.in_pool(pool, store).await
}
