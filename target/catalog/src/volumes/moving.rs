//! Moves a volume to another pool while hosts use it.
//!
//! The copy gets a record that counts for nothing by itself. Then, with the hosts held and the copy
//! durable, the old pool's record is replaced by one that says where the volume has gone.

use std::io;
use std::pin::pin;
use std::rc::Rc;

use backend::{Problem, ProblemKind};

use super::desk::Desk;
use super::folder::{PoolFolder, Record};
use super::merge;
use super::model::Volume;
use super::pool::Visit;
use super::refusal::{Code, Result};
use super::register::Journey;
use super::serving::failed;
use super::transfer::{Leg, Source, Transfer};
use super::turns::Subject;
use super::world::Front;
use super::{changing, filling, joining, serving, settling};
use crate::book::State;
use crate::finding::Expectation;
use crate::opening::Open;
use crate::patience::STALL_CURE;
use crate::workers::ANSWER_TIME;

struct Move<'a, W> {
    desk: &'a Desk<W>,
    volume: &'a Volume,
    from: &'a Visit,
    to: &'a Visit,
    image: uuid::Uuid,
}

/// Returns the volume, and whether this call moved it. A second call for the same move changes
/// its limit, and returns at once.
pub async fn relocate<W: Front>(
    desk: &Desk<W>,
    name: &str,
    pool: &str,
    rate: Option<u64>,
) -> Result<(Rc<Volume>, bool)> {
    let destination = desk.register.borrow().pool(pool)?;
    let (volume, journey) =
        desk.register.borrow().volume(name).map(|own| (own.volume.clone(), own.journey.clone()))?;
    if let Some(journey) = journey.filter(|own| own.pool == pool) {
        journey.progress.bytes_per_second.set(rate);
        return Ok((volume, false));
    }
    changing::check_not_moving(desk, name)?;
    let (_turns, volume, from) = desk.claim(name, &[Subject::Data]).await?;
    if Rc::ptr_eq(&from.pool, &destination) {
        return Ok((volume, false));
    }
    let (to, _promise) = (desk.visit(&destination)?, destination.promise(volume.bytes)?);
    check_fit(desk, &volume, &to)?;
    joining::check_move(desk, &volume, &from.pool, &to.pool)?;
    let journey = Rc::new(Journey { pool: pool.into(), ..Journey::default() });
    journey.progress.bytes_per_second.set(rate);
    let set = |journey, failure| {
        let volumes = &mut desk.register.borrow_mut().volumes;
        let kept = volumes.get_mut(&volume.uuid).expect("the call has its turn");
        (kept.journey, kept.move_failure) = (journey, failure);
    };
    set(Some(journey.clone()), None);
    let image = desk.common.world.new_uuid();
    let moved = Move { desk, volume: &volume, from: &from, to: &to, image }.run(&journey).await;
    set(None, moved.clone().err());
    moved.and_then(|()| Ok((desk.current(&volume)?.0, true)))
}

fn check_fit<W: Front>(desk: &Desk<W>, volume: &Volume, to: &Visit) -> Result<()> {
    serving::sound_store(desk, volume)?;
    let (name, free) = (to.pool.name(), to.pool.room.get().1);
    if !to.pool.is_known() {
        let cause = format!("the pool `{name}` has a record that cannot be read");
        return Err(Code::Unavailable.because(cause, "`nvmeofd pool list` names it"));
    }
    if to.pool.unsettled.borrow().contains_key(&volume.uuid) {
        let cause = format!("the pool `{name}` has yet to clear up after the volume's last move");
        return Err(
            Code::Unavailable.because(cause, "check both pools of that move, and try again")
        );
    }
    let needed = desk.common.view(volume.uuid).reading.room.map_or(0, |own| own.allocated_bytes);
    if needed.min(volume.bytes) > free && to.pool.room.get().0 > 0 {
        let [needed, free] = [needed, free].map(config::format_size);
        let cause = format!("the volume takes {needed}, and the pool `{name}` has {free} free");
        return Err(Code::NoRoom.because(cause, "free some room there, or choose another pool"));
    }
    Ok(())
}

impl<W: Front> Move<'_, W> {
    async fn run(&self, journey: &Journey) -> Result<()> {
        let (desk, uuid) = (self.desk, self.volume.uuid);
        let (mut copy, mut turn) = (None, None);
        let outcome = self.copy_and_switch(journey, &mut copy, &mut turn).await;
        if let Some(open) = copy {
            serving::close(desk, open).await;
        }
        // Whichever half is now of no use.
        let visit = if outcome.is_ok() { self.from } else { self.to };
        if outcome.is_err() {
            drop(turn.take());
        }
        let half = visit.pool.unsettled.borrow().get(&uuid).cloned();
        match half {
            Some(half) => settling::settle(desk, visit, half).await,
            None => desk.sweep(visit, (self.image, 0)).await,
        }
        outcome
    }

    /// `copy` is left with the new store unless that is served, and `turn` with the volume's.
    async fn copy_and_switch(
        &self,
        journey: &Journey,
        copy: &mut Option<Open>,
        turn: &mut Option<super::turns::Turn>,
    ) -> Result<()> {
        let Self { desk, volume, from, to, image } = *self;
        let (file, old) = (to.pool.folder.image(image), serving::sound_store(desk, volume)?);
        filling::make_images(desk, to, image, vec![(file.clone(), volume.bytes)], false).await?;
        let leg = Leg {
            from: from.pool.folder.image(volume.image),
            to: file.clone(),
            bytes: volume.bytes,
            shares: false,
        };
        let sources = vec![Source { volume, store: old.store.id, leg }];
        let mut transfer = Transfer::begin(desk, sources, &journey.progress).await?;
        desk.attempt(to, move |folder, _| folder.sync_images(&[file])).await?;
        let arriving = Volume { image, ..volume.clone() };
        let opened =
            serving::open(desk, serving::order(desk, &arriving, &to.pool, Expectation::Nothing))
                .await
                .1;
        let new = copy.insert(opened.map_err(|(problem, _)| problem)?).store.clone();
        let arriving = Record::Arriving { from: from.uuid, volume: arriving };
        to.pool.unsettled.borrow_mut().insert(volume.uuid, arriving.clone());
        let pool = to.uuid;
        desk.check_writable(&to.pool)?;
        let stored = desk.in_pool(&to.pool, move |folder| folder.store(pool, &arriving)).await;
        stored.map_err(|setback| super::desk::cannot_write(&to.pool, setback.error()))?;
        transfer.catch_up().await?;

        *turn = Some(desk.turn(Subject::Volume(volume.name.clone())).await?);
        let moved = Volume { image, ..Volume::clone(&desk.current(volume)?.0) };
        let left = Record::Left { to: to.uuid, volume: moved.clone(), old_image: volume.image };
        let (record, machine, flushes) =
            (left.clone(), desk.common.folder.machine.clone(), !volume.read_only);
        desk.attempt(from, move |folder, pool| folder.prepare(pool, &record)).await?;
        // The old store must tell of any write that it lost, and of a path that has led astray.
        let last = move || {
            let flushed = [&old.store, &new].into_iter().all(|own| !flushes || machine.flush(own));
            let fault =
                [&old.store, &new].into_iter().find_map(|own| machine.inspect(own, None).err());
            match fault {
                None if flushed => Ok(()),
                _ => Err(io::Error::other(
                    fault.map_or("a flush has failed".into(), |own| own.cause),
                )),
            }
        };
        let switched = async {
            let first = desk.common.world.blocking(last.clone()).await;
            first.map_err(|error| super::refusal::Refusal::io("copy the image", &error))?;
            let hold = transfer.finish(last).await?;
            desk.check_writable(&to.pool)?;
            joining::check_move(desk, volume, &from.pool, &to.pool)?;
            self.switch(left, moved, copy, hold).await
        };
        let (outcome, uuid) = (switched.await, volume.uuid);
        if outcome.is_err() {
            desk.in_pool(&from.pool, move |folder| folder.abandon(uuid)).await;
        }
        outcome
    }

    async fn switch(
        &self,
        left: Record,
        moved: Volume,
        copy: &mut Option<Open>,
        hold: impl Sized,
    ) -> Result<()> {
        let Self { desk, volume, from, to, .. } = *self;
        let (uuid, record, mut hold) = (volume.uuid, left.clone(), Some(hold));
        let first = move |folder: &PoolFolder, _| folder.commit(uuid);
        let mut committing =
            pin!(desk.commit(from, first, move |folder, pool| folder.store(pool, &record)));
        match desk.common.within(ANSWER_TIME, &mut committing).await {
            Some(outcome) => outcome?,
            None => {
                self.suspend();
                hold = None;
                committing.await?;
            }
        }
        from.pool.unsettled.borrow_mut().insert(uuid, left);
        to.pool.unsettled.borrow_mut().remove(&uuid);
        let (old, mut new) = (desk.common.open(uuid), copy.take().expect("it was opened"));
        if let Some(old) = old {
            desk.common.world.replace_store(old.store.id, &new.store);
            desk.watcher.unwatch(old.store.id);
            new.reservations = old.reservations;
        }
        serving::disown(desk, uuid);
        desk.register.borrow_mut().replace_volume(moved.clone(), &to.pool);
        desk.watcher.set_state(merge::wanted(&moved, &to.pool), State::Serving(new));
        let in_force = desk.amend(&moved.nqn);
        drop(hold);
        in_force.await;
        Ok(())
    }

    /// Neither image may be written while it is not known which one a restart would find.
    fn suspend(&self) {
        let Self { desk, volume, from, .. } = *self;
        let Some(open) = desk.common.open(volume.uuid) else { return };
        let cause = format!("the last step of its move waits for the pool `{}`", from.pool.name());
        let state = failed(
            volume,
            Problem::new(ProblemKind::Missing, cause, STALL_CURE),
            open.expectation(),
        );
        desk.watcher.set_state(merge::wanted(volume, &from.pool), state);
        drop(desk.amend(&volume.nqn));
    }
}
