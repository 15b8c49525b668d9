//! What every call on volumes works with.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use config::{Config, Subsystem, printable};
use nvme::Nqn;
use slog::error;
use tokio::sync::Notify;
use uuid::Uuid;

use super::folder::{PoolFolder, Record, Rubbish, Setback};
use super::merge::{self, Declared};
use super::model::Volume;
use super::pool::{Pool, Visit};
use super::refusal::{Code, Refusal, Result};
use super::register::Register;
use super::turns::{Subject, Turn, Turns};
use super::world::{Front, Images, Settled};
use crate::common::Common;
use crate::flush::Flusher;
use crate::recording::Recorder;
use crate::watch::Watcher;

/// How long a call waits for another, before its caller is told to come back.
pub const TURN_PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PERIOD: Duration = Duration::from_secs(1);

pub struct Desk<W> {
    pub common: Rc<Common<W>>,
    pub recorder: Rc<Recorder<W>>,
    pub watcher: Rc<Watcher<W>>,
    pub flusher: Rc<Flusher<W>>,
    pub images: Arc<dyn Images>,
    /// Neither is borrowed across an await, or a call to the world.
    pub register: RefCell<Register>,
    pub declared: RefCell<Declared>,
    /// The configuration with all volumes, until either changes.
    pub merged: RefCell<Option<Rc<Config>>>,
    /// A reload has checked the volumes' places, so none may be given until it ends.
    pub reloading: Cell<bool>,
    pub turns: Turns,
    /// The group's pools may have to be read again.
    pub news: Notify,
}

impl<W: Front> Desk<W> {
    pub fn now(&self) -> Duration {
        self.common.world.now()
    }

    pub fn is_stopping(&self) -> bool {
        self.common.book.borrow().stopping
    }

    pub fn visit(&self, pool: &Rc<Pool>) -> Result<Visit> {
        if self.is_stopping() { Err(Refusal::stopping()) } else { pool.visit(self.now()) }
    }

    /// A target that has lost its turns in the group must change nothing in the group's pools.
    pub fn check_writable(&self, pool: &Pool) -> Result<()> {
        let may_write = !pool.is_grouped() || self.common.standing.may_write(self.now());
        may_write.then_some(()).ok_or_else(Refusal::out_of_touch)
    }

    /// Those that are connected, here or to another target of the group, and may see it.
    pub fn hosts_using(&self, volume: &Volume) -> BTreeSet<Nqn> {
        let (roster, nqn) = (self.common.standing.roster(), &volume.nqn);
        let me = self.common.standing.member().and_then(|own| own.number());
        let others = || roster.live().filter(|own| Some(own.0) != me);
        let is_guest =
            |host: &&Nqn| others().any(|own| own.1.has_guest(nqn.as_str(), host.as_str()));
        let elsewhere = volume.hosts.iter().map(|own| &own.nqn).filter(is_guest).cloned();
        self.common.world.hosts_using(nqn, volume.id()).into_iter().chain(elsewhere).collect()
    }

    pub async fn turn(&self, subject: Subject) -> Result<Turn> {
        self.take_turn(subject, false).await
    }

    pub async fn take_turn(&self, subject: Subject, shared: bool) -> Result<Turn> {
        let turn =
            self.common.within(TURN_PATIENCE, self.turns.take(subject.clone(), shared)).await;
        turn.ok_or_else(|| {
            let name = match &subject {
                Subject::Snapshot(name) | Subject::Data(name) | Subject::Volume(name) => name,
                Subject::Subsystem(nqn) => nqn.as_str(),
            };
            Code::Busy.because(
                format!("another call is at work on `{name}`"),
                "try again when it has ended",
            )
        })
    }

    pub fn volume(&self, name: &str) -> Result<(Rc<Volume>, Rc<Pool>)> {
        self.register.borrow().volume(name).map(|kept| (kept.volume.clone(), kept.pool().clone()))
    }

    /// As it is now, after a wait for its turn.
    pub fn current(&self, volume: &Volume) -> Result<(Rc<Volume>, Rc<Pool>)> {
        let register = self.register.borrow();
        let kept = register
            .volumes
            .get(&volume.uuid)
            .map(|kept| (kept.volume.clone(), kept.pool().clone()));
        kept.ok_or_else(|| {
            let cause = format!("the volume `{}` has just been deleted", volume.name);
            Code::NotFound.because(cause, "`nvmeofd volume list` shows the others")
        })
    }

    /// Finds a volume, and takes these turns on its name.
    pub async fn claim(
        &self,
        name: &str,
        subjects: &[fn(String) -> Subject],
    ) -> Result<(Vec<Turn>, Rc<Volume>, Visit)> {
        // One that is being made is waited for, and not denied.
        let own = self.volume(name).map_or_else(|_| name.into(), |(volume, _)| volume.name.clone());
        let mut turns = Vec::new();
        for subject in subjects {
            turns.push(self.turn(subject(own.clone())).await?);
        }
        let (volume, pool) = self.volume(name)?;
        if volume.name != own {
            return Err(
                Code::Busy.because(format!("`{name}` has just changed its meaning"), "try again")
            );
        }
        Ok((turns, volume, self.visit(&pool)?))
    }

    /// It takes a thread of its own, which the pool's limit on calls bounds.
    pub async fn in_pool<T: Send + 'static>(
        &self,
        pool: &Pool,
        work: impl FnOnce(&PoolFolder) -> T + Send + 'static,
    ) -> T {
        let folder = pool.folder.clone();
        self.common.world.blocking(move || work(&folder)).await
    }

    /// As [`in_pool`](Self::in_pool), with the pool's UUID.
    pub async fn attempt<T: Send + 'static>(
        &self,
        visit: &Visit,
        work: impl FnOnce(&PoolFolder, Uuid) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_writable(&visit.pool)?;
        let uuid = visit.uuid;
        let outcome = self.in_pool(&visit.pool, move |folder| work(folder, uuid)).await;
        outcome.map_err(|error| cannot_write(&visit.pool, &error))
    }

    pub async fn store(&self, visit: &Visit, record: Record) -> Result<()> {
        let store = move |folder: &PoolFolder, pool| folder.store(pool, &record);
        self.commit(visit, store.clone(), store).await
    }

    pub async fn delete(&self, visit: &Visit, uuid: Uuid, image: Uuid) -> Result<()> {
        let delete = move |folder: &PoolFolder, pool| folder.delete(pool, uuid, image);
        self.commit(visit, delete, delete).await
    }

    /// Fails only if nothing has changed. A change that is in doubt is made again until it holds, or
    /// until the group has fenced this target: the call can then undo nothing, and the pool is read anew.
    pub async fn commit(
        &self,
        visit: &Visit,
        first: impl FnOnce(&PoolFolder, Uuid) -> std::result::Result<(), Setback> + Send + 'static,
        again: impl Fn(&PoolFolder, Uuid) -> std::result::Result<(), Setback> + Clone + Send + 'static,
    ) -> Result<()> {
        let (pool, uuid) = (&visit.pool, visit.uuid);
        self.check_writable(pool)?;
        match self.in_pool(pool, move |folder| first(folder, uuid)).await {
            Ok(()) => return Ok(()),
            Err(Setback::Unchanged(error)) => return Err(cannot_write(pool, &error)),
            Err(Setback::InDoubt(error)) => error!(self.common.log,
                "a change to a pool is in doubt, and will be made again until it holds";
                "pool" => pool.name(), "reason" => printable(&error.to_string()), "cure" => "check its disk"),
        }
        loop {
            self.common.world.sleep(RETRY_PERIOD).await;
            match self.check_writable(pool) {
                Err(refusal) if self.common.standing.has_void_calls() => return Err(refusal),
                Err(_) => continue,
                Ok(()) => {}
            }
            let again = again.clone();
            if self.in_pool(pool, move |folder| again(folder, uuid)).await.is_ok() {
                return Ok(());
            }
        }
    }

    /// For an image that a record has come to name.
    pub async fn fasten(&self, visit: &Visit, image: Uuid) {
        self.in_pool(&visit.pool, move |folder| folder.fasten(image)).await;
    }

    /// For an image that is loose, and that no record names. The pool's keeper finishes a failure.
    pub async fn sweep(&self, visit: &Visit, rubbish: Rubbish) {
        let swept = self.attempt(visit, move |folder, pool| folder.sweep(pool, rubbish)).await;
        if swept.is_err() && !visit.pool.is_grouped() {
            visit.pool.rubbish.borrow_mut().push(rubbish);
        }
    }

    /// Tells the engine of one subsystem at once. The future ends when that is in force.
    pub fn amend(&self, nqn: &Nqn) -> Settled {
        self.merged.take();
        let subsystem = self.subsystem(&self.declared.borrow(), nqn);
        self.common.world.amend(nqn, subsystem)
    }

    /// With the volumes that hosts are to know of.
    pub fn subsystem(&self, declared: &Declared, nqn: &Nqn) -> Option<Subsystem> {
        let (register, book) = (self.register.borrow(), self.common.book.borrow());
        let members =
            register.members(nqn).filter(|kept| book.entries.contains_key(&kept.volume.uuid));
        merge::subsystem(nqn, declared.subsystem(nqn), members)
    }

    pub fn merge(&self, declared: &Declared) -> Rc<Config> {
        let (register, config) = (self.register.borrow(), &declared.config);
        if register.places.is_empty() {
            return config.clone();
        }
        let others = register.places.keys().filter(|nqn| declared.subsystem(nqn).is_none());
        let all = config.subsystems.iter().map(|own| &own.nqn).chain(others);
        Rc::new(Config {
            subsystems: all.filter_map(|nqn| self.subsystem(declared, nqn)).collect(),
            listeners: config.listeners.clone(),
            referrals: config.referrals.clone(),
            state_dir: config.state_dir.clone(),
            engine: config.engine.clone(),
            metrics: config.metrics,
        })
    }
}

pub fn cannot_write(pool: &Pool, error: &io::Error) -> Refusal {
    Refusal::io(format_args!("write to the pool `{}`", pool.name()), error)
}
