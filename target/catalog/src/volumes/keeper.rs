//! A task for each pool, which reads it, watches it, and tries again whatever has failed there.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use config::printable;
use slog::{error, info};
use uuid::Uuid;

use super::desk::Desk;
use super::folder::RESERVE_BYTES;
use super::loading::unreadable;
use super::pool::Pool;
use super::refusal::Result;
use super::turns::Subject;
use super::world::{FolderLock, Front};
use super::{loading, serving, settling, tidying};

const PERIOD: Duration = Duration::from_secs(1);
/// Images for one thread to open in one go, and threads that do so at once.
const PART: usize = 32;
const OPENERS: usize = 4;
/// The same for a group's pool, where each opening waits for the network, and a failover for them all.
const GROUP_PART: usize = 4;
const GROUP_OPENERS: usize = 16;
/// Between two looks for rubbish in a group's pool that had none.
const TIDYING_PERIOD: Duration = Duration::from_secs(30);

pub struct Keeper<W> {
    desk: Rc<Desk<W>>,
    pool: Rc<Pool>,
    /// Let go while the pool is out of order, so that its file system can be unmounted.
    lock: RefCell<Option<FolderLock>>,
}

impl<W: Front> Keeper<W> {
    pub fn start(desk: &Rc<Desk<W>>, pool: &Rc<Pool>) {
        let keeper = Rc::new(Self { desk: desk.clone(), pool: pool.clone(), lock: None.into() });
        desk.common.world.spawn(keeper.run());
    }

    fn is_wanted(&self) -> bool {
        let register = self.desk.register.borrow();
        !self.desk.is_stopping() && register.pools.iter().any(|own| Rc::ptr_eq(own, &self.pool))
    }

    async fn run(self: Rc<Self>) {
        let (desk, pool, mut has_chores) = (&self.desk, &self.pool, false);
        while self.is_wanted() {
            let problem = self.look().await.err();
            let before = pool.problem.replace(problem.clone());
            match problem {
                Some(problem) if before.as_ref() != Some(&problem) => error!(desk.common.log,
                    "a pool cannot be used, and will be tried again"; "pool" => pool.name(),
                    "reason" => printable(&problem.cause), "cure" => &problem.cure),
                Some(_) => {}
                None => {
                    before.inspect(|_| info!(desk.common.log, "a pool can be used again"; "pool" => pool.name()));
                    if !std::mem::replace(&mut has_chores, true) {
                        desk.common.world.spawn(self.clone().do_chores());
                        desk.common.world.spawn(self.clone().remember());
                    }
                    loading::reread_damaged(desk, pool).await;
                    self.place_standing_by();
                    self.open_unserved().await;
                }
            }
            pool.tended.set(true);
            desk.common.within(PERIOD, pool.wake.notified()).await;
        }
        // A stop leaves it to the end of the process, since a call may still be writing.
        match desk.is_stopping() {
            true => std::mem::forget(self.lock.take()),
            false => self.unlock().await,
        }
    }

    async fn look(&self) -> Result<()> {
        let (desk, pool) = (&self.desk, &self.pool);
        let Some(uuid) = pool.uuid.get() else {
            self.unlock().await;
            self.lock.replace(Some(loading::load(desk, pool).await?));
            return Ok(());
        };
        let lock = self.lock.take();
        let looked = loading::ask(desk, pool, move |folder| {
            folder.check(uuid)?;
            let lock = lock.map_or_else(|| folder.images.lock_again(&folder.path), Ok)?;
            Ok((lock, folder.images.room(&folder.path)?))
        });
        let (lock, room) = looked.await.map_err(|error| unreadable(pool, &error))?;
        self.lock.replace(Some(lock));
        pool.room.set(room);
        Ok(())
    }

    async fn unlock(&self) {
        if let Some(lock) = self.lock.take() {
            self.desk.in_pool(&self.pool, move |_| drop(lock)).await;
        }
    }

    /// Apart, since the state folder may be frozen.
    async fn remember(self: Rc<Self>) {
        while self.is_wanted() && !loading::remember(&self.desk, &self.pool).await {
            self.desk.common.world.sleep(PERIOD).await;
        }
    }

    /// Apart, since these write, and may take long on a pool that is well.
    async fn do_chores(self: Rc<Self>) {
        let (desk, pool, mut tidying_due) = (&self.desk, &self.pool, Duration::ZERO);
        while self.is_wanted() {
            settling::settle_all(desk, pool).await;
            if pool.is_grouped() && pool.is_known() && desk.now() >= tidying_due {
                let is_tidy = tidying::tidy(desk, pool).await;
                tidying_due =
                    desk.now() + if is_tidy { TIDYING_PERIOD } else { TIDYING_PERIOD / 6 };
            }
            let has_work = pool.reflinks.get().is_none() || !pool.rubbish.borrow().is_empty();
            if let Some(Ok(visit)) = has_work.then(|| desk.visit(pool)) {
                if pool.reflinks.get().is_none() {
                    pool.reflinks.set(
                        desk.attempt(&visit, |folder, uuid| folder.probe_reflinks(uuid)).await.ok(),
                    );
                }
                // A record that cannot be read may name any of it.
                for rubbish in pool.is_known().then(|| pool.rubbish.take()).into_iter().flatten() {
                    desk.sweep(&visit, rubbish).await;
                }
            }
            if let Some(uuid) = pool.uuid.get().filter(|_| {
                pool.room.get().1 >= 8 * RESERVE_BYTES && pool.obstacle(desk.now()).is_none()
            }) {
                // A failure is tried again, and a call that meets the same one reports it.
                let _ = desk.in_pool(pool, move |folder| folder.keep_reserve(uuid)).await;
            }
            let is_settled = pool.unsettled.borrow().is_empty();
            desk.common.world.sleep(if is_settled { PERIOD } else { PERIOD / 10 }).await;
        }
    }

    /// A volume whose clash has ended needs its place also where it is not opened.
    fn place_standing_by(&self) {
        let desk = &self.desk;
        if !self.pool.is_grouped() || desk.reloading.get() {
            return;
        }
        let register = desk.register.borrow();
        let clashing = (register.volumes.values())
            .filter(|own| own.clash.is_some() && Rc::ptr_eq(own.pool(), &self.pool));
        let volumes: Vec<_> = clashing.map(|own| own.volume.clone()).collect();
        drop(register);
        for volume in volumes {
            let turn = desk.turns.try_take(Subject::Volume(volume.name.clone()));
            if turn.is_some() && serving::place(desk, volume.uuid) {
                drop(desk.amend(&volume.nqn));
            }
        }
    }

    fn unserved(&self) -> Vec<Uuid> {
        let desk = &self.desk;
        let (book, register) = (desk.common.book.borrow(), desk.register.borrow());
        // The last opening of one may yet find that a flush fails.
        let closing: BTreeSet<_> = book.closing().filter_map(|own| own.uuid.get()).collect();
        let is_ours = |uuid: &&Uuid| {
            register.volumes.get(uuid).is_some_and(|own| Rc::ptr_eq(own.pool(), &self.pool))
                && !closing.contains(uuid)
                && (!self.pool.is_grouped() || desk.common.standing.sole_permit(**uuid).is_some())
        };
        book.unserved.iter().filter(is_ours).copied().collect()
    }

    async fn open_unserved(self: &Rc<Self>) {
        let (desk, uuids) = (&self.desk, self.unserved());
        let (part, openers) =
            if self.pool.is_grouped() { (GROUP_PART, GROUP_OPENERS) } else { (PART, OPENERS) };
        for round in uuids.chunks(part * openers) {
            self.pool.asked.set(Some(desk.now()));
            desk.common
                .side_by_side(round.chunks(part).map(|part| self.clone().open_part(part.into())))
                .await;
            self.pool.asked.set(None);
        }
    }

    async fn open_part(self: Rc<Self>, uuids: Vec<Uuid>) {
        let desk = &self.desk;
        let (mut volumes, mut orders) = (Vec::new(), Vec::new());
        for uuid in uuids {
            let kept = desk
                .register
                .borrow()
                .volumes
                .get(&uuid)
                .map(|own| (own.volume.clone(), own.pool().clone(), own.clash.is_some()));
            let Some((volume, pool, clashes)) = kept else { continue };
            let Some(turn) = desk.turns.try_take(Subject::Volume(volume.name.clone())) else {
                continue;
            };
            let is_unserved = desk.common.book.borrow().unserved.contains(&uuid);
            if is_unserved
                && Rc::ptr_eq(&pool, &self.pool)
                && (!clashes || !desk.reloading.get() && serving::place(desk, uuid))
            {
                orders.push(serving::order(desk, &volume, &pool, serving::expectation(desk, uuid)));
                volumes.push((volume, turn, clashes));
            }
        }
        if orders.is_empty() {
            return;
        }
        let (opened, mut changed) =
            (desk.common.world.blocking(serving::open_all(desk, orders)).await, BTreeSet::new());
        for ((volume, _, is_new), opened) in volumes.iter().zip(opened) {
            if serving::conclude(desk, volume, opened) || *is_new {
                changed.insert(&volume.nqn);
            }
        }
        changed.into_iter().for_each(|nqn| drop(desk.amend(nqn)));
    }
}
