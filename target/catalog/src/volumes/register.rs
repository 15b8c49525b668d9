//! The volumes and snapshots of all pools, in memory.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::rc::Rc;

use engine::Rate;
use nvme::Nqn;
use uuid::Uuid;

use super::model::{Snapshot, Volume};
use super::pool::{Pool, Promise};
use super::refusal::{Code, Refusal, Result};

#[derive(Default)]
pub struct Register {
    pub pools: Vec<Rc<Pool>>,
    pub volumes: BTreeMap<Uuid, Kept>,
    pub snapshots: BTreeMap<Uuid, (Rc<Snapshot>, Rc<Pool>)>,
    pub volume_names: Names,
    pub snapshot_names: Names,
    /// By subsystem and NSID: the volumes that have a place, and those being made that will.
    pub places: BTreeMap<Nqn, BTreeMap<u32, Uuid>>,
}

pub struct Kept {
    pub volume: Rc<Volume>,
    pub promise: Promise,
    /// Why it has no place in its subsystem.
    pub clash: Option<String>,
    /// Takes the place of its limits while its hosts outrun a copy.
    pub throttle: Option<Rate>,
    pub journey: Option<Rc<Journey>>,
    /// Of its last move.
    pub move_failure: Option<Refusal>,
}

/// A move under way.
#[derive(Default)]
pub struct Journey {
    pub pool: String,
    pub progress: Progress,
}

#[derive(Default)]
pub struct Progress {
    /// How far the first pass has come.
    pub bytes: Cell<u64>,
    pub bytes_per_second: Cell<Option<u64>>,
    pub cancelled: Cell<bool>,
}

/// A name can stand twice if it was given while a pool was away.
#[derive(Default)]
pub struct Names(BTreeSet<(String, Uuid)>);

impl Names {
    pub fn all(&self, name: &str) -> Vec<Uuid> {
        let range = (name.to_owned(), Uuid::nil())..=(name.to_owned(), Uuid::max());
        self.0.range(range).map(|&(_, uuid)| uuid).collect()
    }

    pub fn after(&self, last: Option<(String, Uuid)>) -> impl Iterator<Item = Uuid> {
        let range = (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.0.range(range).map(|&(_, uuid)| uuid)
    }

    /// By its name, or else by its UUID.
    fn find(&self, text: &str, exists: impl Fn(&Uuid) -> bool) -> Result<Option<Uuid>> {
        match self.all(text)[..] {
            [] => Ok(text.parse().ok().filter(exists)),
            [uuid] => Ok(Some(uuid)),
            [first, second, ..] => Err(Code::Conflict.because(
                format!("the name `{text}` stands in more than one pool"),
                format!("give a UUID in its place, such as {first} or {second}"),
            )),
        }
    }
}

impl Kept {
    pub fn pool(&self) -> &Rc<Pool> {
        &self.promise.pool
    }
}

impl Register {
    pub fn pool(&self, name: &str) -> Result<Rc<Pool>> {
        let pool = self.pools.iter().find(|pool| pool.settings.borrow().name == name);
        pool.cloned().ok_or_else(|| {
            let cure = "`nvmeofd pool list` shows those under `pools` in the configuration";
            Code::NotFound.because(format!("there is no pool `{name}`"), cure)
        })
    }

    pub fn pool_with(&self, uuid: Uuid) -> Option<Rc<Pool>> {
        self.pools.iter().find(|pool| pool.uuid.get() == Some(uuid)).cloned()
    }

    pub fn volume(&self, name: &str) -> Result<&Kept> {
        let found = self.volume_names.find(name, |uuid| self.volumes.contains_key(uuid))?;
        found.map_or_else(|| self.absent("volume", name), |uuid| Ok(&self.volumes[&uuid]))
    }

    pub fn snapshot(&self, name: &str) -> Result<(Rc<Snapshot>, Rc<Pool>)> {
        let found = self.snapshot_names.find(name, |uuid| self.snapshots.contains_key(uuid))?;
        found
            .map_or_else(|| self.absent("snapshot", name), |uuid| Ok(self.snapshots[&uuid].clone()))
    }

    /// A caller takes "not found" for proof of a deletion, so it is said only when it is certain.
    fn absent<T>(&self, kind: &str, name: &str) -> Result<T> {
        self.check_all_known(&format!("the {kind} `{name}`"))?;
        self.check_not_astray(name)?;
        let cure = format!("`nvmeofd {kind} list` shows them");
        Err(Code::NotFound.because(format!("there is no {kind} `{name}`"), cure))
    }

    pub fn check_all_known(&self, what: &str) -> Result<()> {
        let Some(pool) = self.pools.iter().find(|pool| !pool.is_known()) else { return Ok(()) };
        let cause = format!("the pool `{}` cannot be read whole, and may hold {what}", pool.name());
        Err(Code::Unavailable.because(cause, "`nvmeofd pool list` gives the cause and its cure"))
    }

    pub fn check_not_astray(&self, name: &str) -> Result<()> {
        for pool in &self.pools {
            let unsettled = pool.unsettled.borrow();
            let mut named = unsettled
                .values()
                .filter(|own| own.name() == name || own.uuid().to_string() == name);
            if named.any(|own| !self.volumes.contains_key(&own.uuid())) {
                let cause = format!(
                    "a move of `{name}` was cut short, and the pool `{}` has yet to settle it",
                    pool.name()
                );
                return Err(Code::Unavailable.because(
                    cause,
                    "bring back the other pool of that move if it is missing, and try again",
                ));
            }
        }
        Ok(())
    }

    /// It has no place yet.
    pub fn add_volume(&mut self, volume: Volume, pool: &Rc<Pool>) {
        pool.volumes.set(pool.volumes.get() + 1);
        self.volume_names.0.insert((volume.name.clone(), volume.uuid));
        let (promise, (clash, throttle, journey, move_failure)) =
            (pool.owe(volume.bytes), Default::default());
        self.volumes.insert(
            volume.uuid,
            Kept { volume: volume.into(), promise, clash, throttle, journey, move_failure },
        );
    }

    pub fn replace_volume(&mut self, volume: Volume, pool: &Rc<Pool>) {
        let kept = self.volumes.get_mut(&volume.uuid).expect("the call has its turn");
        kept.pool().volumes.set(kept.pool().volumes.get() - 1);
        pool.volumes.set(pool.volumes.get() + 1);
        (kept.promise, kept.volume) = (pool.owe(volume.bytes), volume.into());
    }

    pub fn remove_volume(&mut self, uuid: Uuid) {
        let Some(kept) = self.volumes.remove(&uuid) else { return };
        kept.pool().volumes.set(kept.pool().volumes.get() - 1);
        self.volume_names.0.remove(&(kept.volume.name.clone(), uuid));
        self.vacate(&kept.volume);
    }

    pub fn vacate(&mut self, volume: &Volume) {
        let Some(places) = self.places.get_mut(&volume.nqn) else { return };
        if places.get(&volume.nsid) == Some(&volume.uuid) {
            places.remove(&volume.nsid);
        }
        if places.is_empty() {
            self.places.remove(&volume.nqn);
        }
    }

    /// Those that have their places in a subsystem, by NSID.
    pub fn members(&self, nqn: &Nqn) -> impl Iterator<Item = &Kept> {
        let places = self.places.get(nqn).into_iter().flat_map(BTreeMap::values);
        places.filter_map(|uuid| self.volumes.get(uuid))
    }

    pub fn add_snapshot(&mut self, snapshot: Snapshot, pool: &Rc<Pool>) {
        pool.snapshots.set(pool.snapshots.get() + 1);
        self.snapshot_names.0.insert((snapshot.name.clone(), snapshot.uuid));
        self.snapshots.insert(snapshot.uuid, (snapshot.into(), pool.clone()));
    }

    pub fn remove_snapshot(&mut self, uuid: Uuid) {
        let Some((snapshot, pool)) = self.snapshots.remove(&uuid) else { return };
        pool.snapshots.set(pool.snapshots.get() - 1);
        self.snapshot_names.0.remove(&(snapshot.name.clone(), uuid));
    }
}
