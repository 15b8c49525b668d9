//! What the program asks of volumes.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use config::{Config, Diagnostic};
use group::{Want, Wishes};
use nvme::{Nqn, Nsid, TlsKey};
use uuid::Uuid;

use super::checks;
use super::declaring::{self, Intent};
use super::desk::Desk;
use super::merge::Declared;
use super::model::{Grant, Labels, Limits, NewVolume, Volume};
use super::refusal::{Code, Result};
use super::scope::{self, Need, Scope};
use super::serving::{self, CLASH_CURE};
use super::turns::Subject;
use super::views::{PoolView, Selection, SnapshotView, VolumeView};
use super::world::{Front, Images};
use super::{changing, creating, following, moving, snapshots, views};
use crate::catalog::Catalog;

/// After this, a volume is shown with the room that it was last known to take.
const LOOK_PATIENCE: Duration = Duration::from_millis(500);

/// A volume or a snapshot is named by its name or its UUID.
pub struct Volumes<W>(Rc<Desk<W>>);

impl<W: Front> Volumes<W> {
    /// It has no pool before [`declare`](Self::declare).
    pub fn new(catalog: &Catalog<W>, images: Arc<dyn Images>, config: Rc<Config>) -> Self {
        let (register, merged, reloading, turns, news) = Default::default();
        Self(Rc::new(Desk {
            common: catalog.common.clone(),
            recorder: catalog.recorder.clone(),
            watcher: catalog.watcher.clone(),
            flusher: catalog.flusher.clone(),
            images,
            register,
            declared: Declared::new(config).into(),
            merged,
            reloading,
            turns,
            news,
        }))
    }

    /// For a reload, while the catalog's [`Change`](crate::Change) is held.
    pub fn check(
        &self,
        config: &Config,
        pools: &[config::Pool],
    ) -> std::result::Result<Intent<W>, Vec<Diagnostic>> {
        Intent::new(&self.0, config, pools)
    }

    /// Goes with [`Catalog::adopt`].
    pub fn declare(&self, config: Rc<Config>, pools: &[config::Pool]) {
        declaring::declare(&self.0, config, pools);
    }

    /// Ends once each pool's volumes are served, or it has failed or stalled. No [`Intent`] may be held.
    pub async fn await_pools(&self) {
        declaring::await_pools(&self.0).await;
    }

    pub(crate) fn follow_group(&self) -> impl Future<Output = ()> + use<W> {
        following::follow(self.0.clone())
    }

    /// Whether a pool of the group's is sound, and has yet to be followed.
    pub(crate) fn awaits_group(&self) -> bool {
        following::loaded_pools(&self.0).iter().any(|own| !own.is_followed.get())
    }

    /// After each of the member's steps.
    pub(crate) fn heed_group(&self, is_in_touch: bool, has_new_seats: bool) {
        let desk = &self.0;
        for pool in desk.register.borrow().pools.iter().filter(|own| own.is_grouped()) {
            pool.is_in_touch.set(is_in_touch);
            if has_new_seats {
                pool.wake.notify_one();
            }
        }
        let is_behind =
            desk.common.standing.member().is_some_and(|own| own.changes_to_apply().is_some());
        if is_behind || self.awaits_group() {
            desk.news.notify_one();
        }
    }

    pub(crate) fn add_wishes(&self, wishes: &mut Wishes) {
        for pool in following::loaded_pools(&self.0).iter().filter(|own| own.is_followed.get()) {
            wishes.loaded_pools.insert(pool.place());
            // Another target may be able to read it, and its seat must not come and go.
            let mut unknown = Want::default();
            unknown.pool = Some(pool.place());
            wishes.wanted.extend(pool.damaged.borrow().keys().map(|&own| (own, unknown.clone())));
        }
        let register = self.0.register.borrow();
        let grouped = register.volumes.iter().filter(|(_, own)| own.pool().is_grouped());
        wishes
            .wanted
            .extend(grouped.map(|(&uuid, own)| (uuid, scope::want(&own.volume, own.pool()))));
    }

    /// The configuration, with the volumes as its namespaces.
    pub fn served(&self) -> Rc<Config> {
        let desk = &self.0;
        desk.merged.borrow_mut().get_or_insert_with(|| desk.merge(&desk.declared.borrow())).clone()
    }

    /// The volume that has this place.
    pub fn at(&self, nqn: &Nqn, nsid: Nsid) -> Option<Rc<Volume>> {
        let register = self.0.register.borrow();
        Some(register.volumes.get(register.places.get(nqn)?.get(&nsid.get())?)?.volume.clone())
    }

    /// Those that grants give, by host.
    pub fn tls_keys(&self, subsystem: &Nqn) -> BTreeMap<Nqn, TlsKey> {
        let register = self.0.register.borrow();
        let grants = register.members(subsystem).flat_map(|own| &own.volume.hosts);
        grants.filter_map(|own| Some((own.nqn.clone(), own.tls_key.as_ref()?.1.clone()))).collect()
    }

    pub fn name_of(&self, uuid: Uuid) -> Option<String> {
        Some(
            self.0
                .register
                .borrow()
                .volumes
                .get(&uuid)
                .filter(|own| own.clash.is_none())?
                .volume
                .name
                .clone(),
        )
    }

    pub fn pools(&self) -> Vec<PoolView> {
        self.0.register.borrow().pools.iter().map(|pool| views::view_pool(&self.0, pool)).collect()
    }

    /// Whether a pool may hold volumes that are not known.
    pub fn is_incomplete(&self) -> bool {
        let register = self.0.register.borrow();
        let is_astray = |uuid: &Uuid| !register.volumes.contains_key(uuid);
        let mut pools = register.pools.iter();
        pools.any(|pool| !pool.is_known() || pool.unsettled.borrow().keys().any(is_astray))
    }

    /// The name of a volume that is moving.
    pub fn any_moving(&self) -> Option<String> {
        let register = self.0.register.borrow();
        register
            .volumes
            .values()
            .find(|own| own.journey.is_some())
            .map(|own| own.volume.name.clone())
    }

    /// Whatever keeps a volume out of [`served`](Self::served).
    pub fn problems(&self) -> Vec<Diagnostic> {
        let mut problems: Vec<_> =
            self.pools().into_iter().flat_map(|pool| pool.problems).collect();
        let (register, book) = (self.0.register.borrow(), self.0.common.book.borrow());
        problems.extend(book.unserved.iter().filter_map(|uuid| {
            let kept = register.volumes.get(uuid)?;
            let cause = format!(
                "the volume `{}` is not served: {}",
                kept.volume.name,
                kept.clash.as_ref()?
            );
            Some(Diagnostic::new(cause, CLASH_CURE))
        }));
        problems
    }

    pub async fn show(&self, name: &str) -> Result<VolumeView> {
        checks::name("volume", name)?;
        let (desk, (volume, _)) = (&self.0, self.0.volume(name)?);
        let id = desk.common.open(volume.uuid).map(|open| open.store.id);
        if let Some(id) = id.filter(|&id| !desk.common.is_stalled(id)) {
            let watcher = desk.watcher.clone();
            let looked = desk.common.apart(async move { watcher.inspect(id, None).await });
            desk.common.within(LOOK_PATIENCE, looked).await;
        }
        Ok(views::with_allocation(desk, self.view(&volume)?, LOOK_PATIENCE).await)
    }

    /// Also returns whether there are more.
    pub fn list(&self, selection: &Selection) -> (Vec<VolumeView>, bool) {
        let register = self.0.register.borrow();
        let all = register
            .volume_names
            .after(selection.after.clone())
            .map(|uuid| &register.volumes[&uuid]);
        let mut wanted = all.filter(|kept| {
            let Volume { name, uuid, labels, .. } = &*kept.volume;
            selection.takes(kept.pool(), labels, [(name, *uuid)])
        });
        let page = wanted
            .by_ref()
            .take(selection.count)
            .map(|own| views::view_volume(&self.0, own))
            .collect();
        (page, wanted.next().is_some())
    }

    /// Each call that makes something also returns whether that is new.
    pub async fn create(&self, request: NewVolume) -> Result<(VolumeView, bool)> {
        let asked = request.clone();
        let mut scope = Scope::of(&asked.name, Need::Record);
        (scope.pool, scope.subsystem, scope.snapshot) =
            (Some(asked.pool.as_str()), asked.subsystem.as_deref(), asked.from_snapshot.as_deref());
        let source = asked.from_volume.as_deref().filter(|_| scope.snapshot.is_none());
        scope.volumes.extend(source.map(|name| (name, Need::OpenStore)));
        let (volume, is_new) = scope.run(&self.0, creating::create(&self.0, request)).await?;
        scope::await_owner(&self.0, &volume).await;
        Ok((self.view(&volume)?, is_new))
    }

    /// Takes the place of that host's last grant.
    pub async fn grant(&self, name: &str, grant: Grant) -> Result<VolumeView> {
        checks::name("volume", name)?;
        let need = if grant.read_only { Need::Fencing } else { Need::Record };
        self.change(name, need, changing::grant(&self.0, name, grant)).await
    }

    /// Once it has succeeded, no write of that host lands.
    pub async fn revoke(&self, name: &str, host: &Nqn) -> Result<VolumeView> {
        checks::name("volume", name)?;
        self.change(name, Need::Fencing, changing::revoke(&self.0, name, host)).await
    }

    /// What is not given stays. A label without a value is removed, and so is a limit of 0.
    pub async fn update(
        &self,
        name: &str,
        labels: Vec<(String, Option<String>)>,
        limits: Limits,
    ) -> Result<VolumeView> {
        checks::name("volume", name)?;
        self.change(name, Need::Record, changing::update(&self.0, name, labels, limits)).await
    }

    pub async fn grow(&self, name: &str, bytes: u64) -> Result<VolumeView> {
        checks::name("volume", name)?;
        self.change(name, Need::OpenStore, changing::grow(&self.0, name, bytes)).await
    }

    /// Returns whether there was one.
    pub async fn delete(&self, name: &str, force: bool) -> Result<bool> {
        checks::name("volume", name)?;
        if !force {
            self.check_unused_in_group(name, changing::DELETE_CURE)?;
        }
        let deleted = changing::delete_volume(&self.0, name, force);
        Ok(Scope::of(name, Need::Seat).run(&self.0, deleted).await?.is_some())
    }

    pub async fn relocate(
        &self,
        name: &str,
        pool: &str,
        bytes_per_second: Option<u64>,
    ) -> Result<(VolumeView, bool)> {
        checks::name("volume", name)?;
        checks::name("pool", pool)?;
        checks::limits(Limits { iops: None, bytes_per_second })?;
        let scope = Scope { pool: Some(pool), ..Scope::of(name, Need::Moving) };
        let (volume, moved) =
            scope.run(&self.0, moving::relocate(&self.0, name, pool, bytes_per_second)).await?;
        Ok((self.view(&volume)?, moved))
    }

    /// Returns once no move is under way. One in its last step goes through.
    pub async fn cancel_move(&self, name: &str) -> Result<VolumeView> {
        checks::name("volume", name)?;
        let (desk, (volume, _)) = (&self.0, self.0.volume(name)?);
        let journey = desk.register.borrow().volume(name)?.journey.clone();
        if let Some(journey) = journey {
            journey.progress.cancelled.set(true);
            desk.turn(Subject::Data(volume.name.clone())).await?;
            return self.view(&volume);
        }
        // Another target of the group may be moving it.
        self.change(name, Need::Record, async { Ok(volume) }).await
    }

    pub async fn restore(&self, name: &str, snapshot: &str) -> Result<VolumeView> {
        checks::name("volume", name)?;
        checks::name("snapshot", snapshot)?;
        self.check_unused_in_group(name, snapshots::RESTORE_CURE)?;
        let scope = Scope { snapshot: Some(snapshot), ..Scope::of(name, Need::Seat) };
        self.view(&*scope.run(&self.0, snapshots::restore(&self.0, name, snapshot)).await?)
    }

    /// Comes before [`Catalog::confirm`], for a volume.
    pub async fn confirm(&self, volume: &Volume) -> Result<()> {
        changing::accept(&self.0, &volume.uuid.to_string()).await
    }

    pub async fn take_snapshot(
        &self,
        name: &str,
        volumes: &[String],
        labels: Labels,
    ) -> Result<(SnapshotView, bool)> {
        let sources = volumes.iter().map(|name| (name.as_str(), Need::OpenStore)).collect();
        let scope = Scope { volumes: sources, snapshot: Some(name), ..Scope::default() };
        let (snapshot, is_new) =
            scope.run(&self.0, snapshots::take_snapshot(&self.0, name, volumes, labels)).await?;
        Ok((self.show_snapshot(&snapshot.uuid.to_string())?, is_new))
    }

    pub fn show_snapshot(&self, name: &str) -> Result<SnapshotView> {
        checks::name("snapshot", name)?;
        let (snapshot, pool) = self.0.register.borrow().snapshot(name)?;
        Ok(SnapshotView { snapshot, pool: pool.name() })
    }

    /// As [`list`](Self::list).
    pub fn snapshots(&self, selection: &Selection) -> (Vec<SnapshotView>, bool) {
        let register = self.0.register.borrow();
        let all = register
            .snapshot_names
            .after(selection.after.clone())
            .map(|uuid| &register.snapshots[&uuid]);
        let mut wanted = all.filter(|(own, pool)| {
            selection.takes(pool, &own.labels, own.volumes.iter().map(|own| (&own.name, own.uuid)))
        });
        let page = wanted.by_ref().take(selection.count);
        let page = page
            .map(|(own, pool)| SnapshotView { snapshot: own.clone(), pool: pool.name() })
            .collect();
        (page, wanted.next().is_some())
    }

    /// Returns whether there was one.
    pub async fn delete_snapshot(&self, name: &str) -> Result<bool> {
        checks::name("snapshot", name)?;
        let scope = Scope { snapshot: Some(name), ..Scope::default() };
        Ok(scope.run(&self.0, snapshots::delete_snapshot(&self.0, name)).await?.is_some())
    }

    async fn change(
        &self,
        name: &str,
        need: Need,
        work: impl Future<Output = Result<Rc<Volume>>>,
    ) -> Result<VolumeView> {
        self.view(&*Scope::of(name, need).run(&self.0, work).await?)
    }

    /// Before its seat is taken from under its hosts. The call itself asks again.
    fn check_unused_in_group(&self, name: &str, cure: &str) -> Result<()> {
        let found = self.0.volume(name).ok().filter(|own| own.1.is_grouped());
        found.map_or(Ok(()), |(volume, _)| serving::check_unused(&self.0, &volume, cure))
    }

    fn view(&self, volume: &Volume) -> Result<VolumeView> {
        let register = self.0.register.borrow();
        let view = register.volumes.get(&volume.uuid).map(|kept| views::view_volume(&self.0, kept));
        view.ok_or_else(|| {
            Code::NotFound.because(
                format!("the volume `{}` has just been deleted", volume.name),
                "make it again",
            )
        })
    }
}
