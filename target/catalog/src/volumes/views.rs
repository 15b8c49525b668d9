//! Pools, volumes and snapshots, as a caller sees them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use config::Diagnostic;
use controller::Transport;
use nvme::Nqn;
use uuid::Uuid;

use super::desk::Desk;
use super::model::{Labels, Snapshot, Volume};
use super::pool::Pool;
use super::refusal::Refusal;
use super::register::Kept;
use super::serving::CLASH_CURE;
use super::world::Front;
use crate::patience::STALL_CURE;
use crate::wanted::flush_cure;

#[non_exhaustive]
pub struct PoolView {
    pub name: String,
    pub path: PathBuf,
    /// Of its file system.
    pub bytes: u64,
    pub free_bytes: u64,
    /// The sizes of its volumes, added up, and the most that they may come to.
    pub promised_bytes: u64,
    pub limit_bytes: u64,
    pub volumes: usize,
    pub snapshots: usize,
    pub reflinks: Option<bool>,
    pub problems: Vec<Diagnostic>,
}

#[non_exhaustive]
pub struct VolumeView {
    pub volume: Rc<Volume>,
    pub pool: String,
    pub path: PathBuf,
    pub allocated_bytes: u64,
    pub connected: Vec<Nqn>,
    /// The target of the group that serves it.
    pub owner: Option<String>,
    pub problem: Option<Diagnostic>,
    /// The pool that it is moving to, and how far the first pass has come.
    pub moving: Option<(String, u64)>,
    pub move_failure: Option<Refusal>,
    /// Where hosts connect. An address may be a wildcard.
    pub listeners: Vec<(Transport, SocketAddr)>,
}

#[non_exhaustive]
pub struct SnapshotView {
    pub snapshot: Rc<Snapshot>,
    pub pool: String,
}

/// A page of a list, which is in the order of names.
#[derive(Default)]
#[non_exhaustive]
pub struct Selection {
    pub count: usize,
    /// The name and UUID of the last on the page before.
    pub after: Option<(String, Uuid)>,
    pub pool: Option<String>,
    pub volume: Option<String>,
    pub labels: Labels,
}

impl Selection {
    pub(super) fn takes<'a>(
        &self,
        pool: &Pool,
        labels: &Labels,
        volumes: impl IntoIterator<Item = (&'a String, Uuid)>,
    ) -> bool {
        let holds = |wanted: &String| {
            volumes.into_iter().any(|(name, uuid)| name == wanted || wanted.parse() == Ok(uuid))
        };
        self.pool.as_ref().is_none_or(|name| pool.settings.borrow().name == *name)
            && self.volume.as_ref().is_none_or(holds)
            && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

pub fn view_pool<W: Front>(desk: &Desk<W>, pool: &Pool) -> PoolView {
    let obstacle =
        pool.obstacle(desk.now()).map(|Refusal { cause, cure, .. }| Diagnostic::new(cause, cure));
    let damaged = pool.damaged.borrow();
    let damaged = damaged.values().map(|own| Diagnostic::new(&own.cause, &own.cure));
    let (register, unsettled) = (desk.register.borrow(), pool.unsettled.borrow());
    let astray = unsettled.values().filter_map(|own| register.check_not_astray(own.name()).err());
    let astray = astray.map(|Refusal { cause, cure, .. }| Diagnostic::new(cause, cure));
    PoolView {
        name: pool.name(),
        path: pool.folder.path.clone(),
        bytes: pool.room.get().0,
        free_bytes: pool.room.get().1,
        promised_bytes: pool.promised_bytes.get(),
        limit_bytes: pool.limit_bytes(),
        volumes: pool.volumes.get(),
        snapshots: pool.snapshots.get(),
        reflinks: pool.reflinks.get(),
        problems: obstacle.into_iter().chain(damaged).chain(astray).collect(),
    }
}

pub fn view_volume<W: Front>(
    desk: &Desk<W>,
    kept @ Kept { volume, clash, journey, .. }: &Kept,
) -> VolumeView {
    let view = if clash.is_none() { desk.common.view(volume.uuid) } else { <_>::default() };
    let failed_flush = view.open.as_ref().is_some_and(|open| open.store.flush_failed());
    let problem = (clash.as_ref().map(|clash| Diagnostic::new(clash, CLASH_CURE)))
        .or(view.problem.map(|own| Diagnostic::new(own.cause, own.cure)))
        .or_else(|| {
            failed_flush.then(|| Diagnostic::new("a flush failed", flush_cure(&volume.title())))
        })
        .or_else(|| view.stalled.then(|| Diagnostic::new("its store has stalled", STALL_CURE)))
        .or(view.full);
    let connected = clash.is_none().then(|| Vec::from_iter(desk.hosts_using(volume)));
    let declared = desk.declared.borrow();
    let subsystem = declared.subsystem(&volume.nqn);
    let listeners =
        declared.config.listeners.iter().filter(|own| subsystem.is_none_or(|it| it.is_on(own)));
    let (roster, me) =
        (desk.common.standing.roster(), desk.common.standing.member().and_then(|own| own.number()));
    let others = roster.live().filter(|own| view.grouped && Some(own.0) != me);
    let foreign = others.flat_map(|(_, other)| {
        let listeners = other
            .papers
            .listeners
            .iter()
            .filter(|own| other.papers.is_on(volume.nqn.as_str(), own));
        listeners.map(|own| {
            (if own.is_tcp { Transport::Tcp } else { Transport::Rdma }, other.address_of(own))
        })
    });
    VolumeView {
        owner: roster.owner(volume.uuid).filter(|_| view.grouped).map(|own| own.name.clone()),
        volume: volume.clone(),
        pool: kept.pool().name(),
        path: kept.pool().folder.image(volume.image),
        allocated_bytes: view.reading.room.map_or(0, |room| room.allocated_bytes),
        connected: connected.unwrap_or_default(),
        problem,
        moving: journey.as_ref().map(|own| (own.pool.clone(), own.progress.bytes.get())),
        move_failure: kept.move_failure.clone(),
        listeners: listeners.map(config::Listener::key).chain(foreign).collect(),
    }
}

/// Asks its pool for the room that a volume takes, if its store does not tell.
pub async fn with_allocation<W: Front>(
    desk: &Desk<W>,
    mut view: VolumeView,
    patience: Duration,
) -> VolumeView {
    let is_told = desk.common.view(view.volume.uuid).reading.room.is_some();
    let visit = desk.current(&view.volume).and_then(|(_, pool)| desk.visit(&pool));
    let (false, Ok(visit)) = (is_told, visit) else { return view };
    let (common, images, file) = (desk.common.clone(), desk.images.clone(), view.path.clone());
    let asked = desk.common.apart(async move {
        // It bounds the threads that a stalled pool can take.
        let _visit = visit;
        common.world.blocking(move || images.allocated(&file)).await
    });
    view.allocated_bytes =
        desk.common.within(patience, asked).await.flatten().flatten().unwrap_or(0);
    view
}
