//! What a start or a reload means for the pools.

use std::rc::Rc;
use std::time::Duration;

use config::{Config, Diagnostic};

use super::desk::Desk;
use super::folder::PoolFolder;
use super::keeper::Keeper;
use super::merge::Declared;
use super::pool::Pool;
use super::world::Front;

const POLL: Duration = Duration::from_millis(2);

/// A configuration that leaves the volumes as they are. That stays true until this is dropped.
pub struct Intent<W: Front> {
    desk: Rc<Desk<W>>,
    pub(super) declared: Declared,
}

impl<W: Front> Intent<W> {
    pub(super) fn new(
        desk: &Rc<Desk<W>>,
        config: &Config,
        pools: &[config::Pool],
    ) -> Result<Self, Vec<Diagnostic>> {
        let (register, declared) = (desk.register.borrow(), Declared::new(config.clone().into()));
        let leaving: Vec<_> = register
            .pools
            .iter()
            .filter(|old| pools.iter().all(|new| new.path != old.folder.path))
            .collect();
        let mut errors: Vec<_> = (leaving.iter().filter(|pool| !pool.is_empty()))
            .map(|pool| {
                let cause = format!(
                    "the pool `{}` at {} is not empty",
                    pool.name(),
                    pool.folder.path.display()
                );
                Diagnostic::new(
                    cause,
                    "keep it under `pools`, or move or delete its volumes and snapshots first",
                )
            })
            .collect();
        for (subsystem, namespace) in config.namespaces() {
            let holder =
                register.places.get(&subsystem.nqn).and_then(|own| own.get(&namespace.id.get()));
            let holder = holder.or(Some(&namespace.uuid)
                .filter(|own| register.volumes.get(own).is_some_and(|own| own.clash.is_none())));
            errors.extend(holder.map(|uuid| {
                let name = register
                    .volumes
                    .get(uuid)
                    .map_or(uuid.to_string(), |own| own.volume.name.clone());
                let cause = format!("the volume `{name}` has this namespace's ID or UUID");
                Diagnostic::new(cause, "choose another").at(namespace.location.clone())
            }));
        }
        let open = config
            .subsystems
            .iter()
            .filter(|own| own.hosts.is_none() && register.places.contains_key(&own.nqn));
        errors.extend(open.map(|own| {
            let cause =
                format!("{} has volumes, which admit only the hosts that were granted", own.nqn);
            Diagnostic::new(cause, "list its `hosts`").at(own.location.clone())
        }));
        if !errors.is_empty() {
            return Err(errors);
        }
        leaving.iter().for_each(|pool| pool.leaving.set(true));
        desk.reloading.set(true);
        Ok(Self { desk: desk.clone(), declared })
    }

    /// That configuration, with the volumes.
    pub fn config(&self) -> Rc<Config> {
        self.desk.merge(&self.declared)
    }
}

impl<W: Front> Drop for Intent<W> {
    fn drop(&mut self) {
        self.desk.register.borrow().pools.iter().for_each(|pool| pool.leaving.set(false));
        self.desk.reloading.set(false);
    }
}

pub fn declare<W: Front>(desk: &Rc<Desk<W>>, config: Rc<Config>, pools: &[config::Pool]) {
    desk.declared.replace(Declared::new(config));
    desk.merged.take();
    let old = std::mem::take(&mut desk.register.borrow_mut().pools);
    let adopt =
        |settings: &config::Pool| match old.iter().find(|own| own.folder.path == settings.path) {
            Some(pool) => {
                pool.settings.replace(settings.clone());
                pool.clone()
            }
            None => {
                let (machine, images) = (desk.common.folder.machine.clone(), desk.images.clone());
                let pool = Pool::new(
                    settings.clone(),
                    PoolFolder { machine, images, path: settings.path.clone() },
                );
                Keeper::start(desk, &pool);
                pool
            }
        };
    let new = pools.iter().map(adopt).collect();
    desk.register.borrow_mut().pools = new;
}

/// Ends once each pool's volumes are served, or it has failed or stalled.
pub async fn await_pools<W: Front>(desk: &Desk<W>) {
    /// For a pool that waits for the state folder.
    const LONGEST: Duration = Duration::from_secs(20);
    let is_busy = |pool: &Rc<Pool>| !pool.tended.get() && !pool.is_stalled(desk.now());
    let tended = async {
        while !desk.is_stopping() && desk.register.borrow().pools.iter().any(is_busy) {
            desk.common.world.sleep(POLL).await;
        }
    };
    desk.common.within(LONGEST, tended).await;
}
