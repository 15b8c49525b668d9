//! Opens volumes' images and shows them to hosts, or takes them away. The caller has their turns.

use std::sync::Arc;
use std::time::Duration;

use backend::{Problem, ProblemKind};
use controller::{Geometry, StoreId};
use group::Note;
use uuid::Uuid;

use super::desk::Desk;
use super::merge;
use super::model::Volume;
use super::pool::Pool;
use super::refusal::{Code, Refusal, Result};
use super::world::{Front, Settled};
use crate::book::{Entry, Failed, State};
use crate::finding::{Expectation, Finding, Loss};
use crate::membership::permit::{Inherited, Permit};
use crate::membership::standing::standing_by;
use crate::opening::{LockWait, Open, Opener};
use crate::state::{Faults, Folder, StoreKey};
use crate::wanted::{Wanted, flush_cure};

/// For the last commands of a process that has just ended.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// All that a worker needs to open one image.
pub struct Order {
    wanted: Wanted,
    bytes: u64,
    id: StoreId,
    expectation: Expectation,
    /// For a volume of the group, if its seat is held.
    permit: Option<Permit>,
}

pub type Outcome = std::result::Result<Open, (Problem, Option<Box<Loss>>)>;

impl Order {
    fn open(&self, folder: &Folder, faults: &Faults, wait: &LockWait) -> Outcome {
        let Self { wanted, bytes, id, expectation, permit } = self;
        let inherited = match permit {
            Some(permit) => permit.inherit(wanted).map_err(|problem| (problem, None))?,
            None if wanted.options.grouped => return Err((standing_by(), None)),
            None => Inherited::default(),
        };
        let spec = wanted.spec().expect("a volume has a file");
        let found = folder.machine.describe(spec, wanted.options);
        let store = found.as_ref().ok().and_then(StoreKey::of);
        let confirmed = matches!(expectation, Expectation::Confirmed);
        let loss = faults.loss(Some(wanted.uuid()), store.as_ref()).or(inherited.loss.clone());
        if let Some(cause) = loss.filter(|_| !confirmed) {
            return Err((wanted.needs_confirming(cause), None));
        }
        if let Some(permit) = permit.as_ref().filter(|_| inherited.loss.is_some()) {
            permit.write(Note::Loss, None).map_err(|problem| (problem, None))?;
        }
        let found = found.map_err(|problem| match problem.kind {
            ProblemKind::Missing => (missing(wanted, &problem.cause), None),
            _ => (problem, None),
        })?;
        let damage = match (found.description.bytes, expectation, &store) {
            (None, ..) => return Err((missing(wanted, "its image is not there"), None)),
            (Some(own), ..) if own < *bytes => {
                Some(format!("has shrunk from {bytes} to {own} bytes"))
            }
            (_, Expectation::File(expected), Some(own)) if !expected.is(own) => {
                Some("is another file than the one that was served".into())
            }
            _ => None,
        };
        if let Some(how) = damage {
            let cause = format!("{} {how}", spec.path.display());
            return Err((wanted.needs_confirming(&cause), Some(Loss { store, cause }.into())));
        }
        let mut opener = Opener::new(folder.clone(), wait.clone(), Arc::default());
        let finding = Finding { inherited, ..Finding::new(wanted.clone(), Ok(Some(found))) };
        let mut open = opener.open(&finding, *id).map_err(|problem| (problem, None))?;
        // A growth that was cut short has left the file longer than the volume.
        open.geometry.blocks = bytes >> open.geometry.block_shift;
        Ok(open)
    }
}

fn missing(wanted: &Wanted, cause: &str) -> Problem {
    let cure = format!(
        "mount its pool, or restore the volume; `nvmeofd confirm {}` makes an empty image",
        wanted.title
    );
    Problem::new(ProblemKind::Missing, cause, cure)
}

pub fn order<W: Front>(
    desk: &Desk<W>,
    volume: &Volume,
    pool: &Pool,
    expectation: Expectation,
) -> Order {
    let id = desk.common.book.borrow_mut().next_id();
    let permit = desk.common.standing.permit(volume.uuid).filter(|_| pool.is_grouped());
    Order { wanted: merge::wanted(volume, pool), bytes: volume.bytes, id, expectation, permit }
}

/// Of the image that a volume which has failed must have.
pub fn expectation<W: Front>(desk: &Desk<W>, uuid: Uuid) -> Expectation {
    let book = desk.common.book.borrow();
    let failed = book.entries.get(&uuid).and_then(Entry::failed);
    failed.map(|own| own.expectation.clone()).unwrap_or_default()
}

/// One after the other, on one thread.
pub fn open_all<W: Front>(
    desk: &Desk<W>,
    orders: Vec<Order>,
) -> impl FnOnce() -> Vec<(Order, Outcome)> + Send + use<W> {
    let (folder, faults) = (desk.common.folder.clone(), desk.common.book.borrow().faults.clone());
    move || {
        let wait = LockWait::new(LOCK_PATIENCE);
        let outcomes: Vec<_> = orders.iter().map(|own| own.open(&folder, &faults, &wait)).collect();
        orders.into_iter().zip(outcomes).collect()
    }
}

pub async fn open<W: Front>(desk: &Desk<W>, order: Order) -> (Order, Outcome) {
    desk.common.world.blocking(open_all(desk, vec![order])).await.remove(0)
}

/// For a store that was never served.
pub async fn close<W: Front>(desk: &Desk<W>, open: Open) {
    let machine = desk.common.folder.machine.clone();
    desk.common.world.blocking(move || machine.close(open.store)).await;
}

/// It takes effect at the next `amend`. Returns whether the volume is served.
pub fn conclude<W: Front>(
    desk: &Desk<W>,
    volume: &Volume,
    (order, outcome): (Order, Outcome),
) -> bool {
    desk.merged.take();
    match outcome {
        // Its seat has gone meanwhile, and another target may have changed it or deleted it.
        outcome if order.permit.as_ref().is_some_and(|own| !own.is_valid()) => {
            let (common, machine) = (desk.common.clone(), desk.common.folder.machine.clone());
            let close = move || (outcome.map(|open| machine.close(open.store)), order).0.is_ok();
            desk.common.world.spawn(async move { _ = common.world.blocking(close).await });
        }
        Ok(open) => desk.watcher.set_state(order.wanted, State::Serving(open)),
        Err((problem, loss)) => {
            desk.recorder.add_loss(&order.wanted, loss.map(|own| *own));
            desk.watcher
                .set_state(order.wanted, failed(volume, problem, expectation(desk, volume.uuid)));
        }
    }
    desk.common.open(volume.uuid).is_some()
}

/// Gives a volume its place if it can, where hosts find it inaccessible until it is open.
pub fn place<W: Front>(desk: &Desk<W>, uuid: Uuid) -> bool {
    let (mut register, mut book) = (desk.register.borrow_mut(), desk.common.book.borrow_mut());
    let volume = register.volumes[&uuid].volume.clone();
    let holder = register.places.get(&volume.nqn).and_then(|own| own.get(&volume.nsid));
    let taken =
        holder.filter(|own| **own != uuid).map(|own| format!("the volume {own} has its NSID"));
    let clash = taken.or_else(|| desk.declared.borrow().clash(&volume));
    let kept = register.volumes.get_mut(&uuid).expect("it was just found");
    kept.clash = clash;
    if kept.clash.is_some() {
        book.unserved.insert(uuid);
        return false;
    }
    let wanted = merge::wanted(&volume, kept.pool());
    register.places.entry(volume.nqn.clone()).or_default().insert(volume.nsid, uuid);
    let state = unopened(&volume, &wanted, Expectation::Nothing);
    book.entries.entry(uuid).or_insert(Entry { wanted, state });
    book.unserved.insert(uuid);
    desk.merged.take();
    true
}

/// Serves a volume that has no entry. If that fails, the pool's keeper tries again.
pub async fn serve<W: Front>(desk: &Desk<W>, volume: &Volume, pool: &Pool) {
    let opened = open(desk, order(desk, volume, pool, Expectation::Nothing)).await;
    serve_opened(desk, volume, opened).await;
}

pub async fn serve_opened<W: Front>(desk: &Desk<W>, volume: &Volume, opened: (Order, Outcome)) {
    if desk.register.borrow().volumes[&volume.uuid].clash.is_none() {
        conclude(desk, volume, opened);
        desk.amend(&volume.nqn).await;
    } else if let (_, Ok(open)) = opened {
        close(desk, open).await;
    }
}

/// Hides a volume from hosts at once. Returns its entry, for [`reinstate`].
pub fn withdraw<W: Front>(desk: &Desk<W>, volume: &Volume) -> (Option<Entry>, Settled) {
    let mut book = desk.common.book.borrow_mut();
    let is_its = book.entries.get(&volume.uuid).is_some_and(|own| own.wanted.pooled);
    let entry = is_its.then(|| book.entries.remove(&volume.uuid)).flatten();
    drop(book);
    // Holding its store would keep that from closing.
    let entry = entry.map(|Entry { wanted, state }| match state {
        State::Serving(open) => {
            desk.watcher.unwatch(open.store.id);
            Entry { state: unopened(volume, &wanted, open.expectation()), wanted }
        }
        state => Entry { wanted, state },
    });
    (entry, desk.amend(&volume.nqn))
}

/// The pool's keeper opens it again.
pub async fn reinstate<W: Front>(desk: &Desk<W>, volume: &Volume, entry: Option<Entry>) {
    let Some(entry) = entry else { return };
    desk.common.book.borrow_mut().entries.insert(volume.uuid, entry);
    desk.common.book.borrow_mut().unserved.insert(volume.uuid);
    desk.amend(&volume.nqn).await;
}

/// For a volume that has been withdrawn, and whose record has gone.
pub fn forget<W: Front>(desk: &Desk<W>, uuid: Uuid) {
    desk.register.borrow_mut().remove_volume(uuid);
    desk.common.book.borrow_mut().unserved.remove(&uuid);
}

/// Its old image's faults, past and to come, are no longer the volume's.
pub fn disown<W: Front>(desk: &Desk<W>, uuid: Uuid) {
    let book = desk.common.book.borrow();
    for opening in book.closing().filter(|own| own.uuid.get() == Some(uuid)) {
        opening.uuid.set(None);
    }
    drop(book);
    desk.recorder.change_faults(|faults| faults.release(uuid));
}

/// Its open store, if that is sure to hold all that hosts wrote.
pub fn sound_store<W: Front>(desk: &Desk<W>, volume: &Volume) -> Result<Open> {
    let refuse = |how: &str, cure: String| {
        Code::Unavailable.because(format!("the volume `{}` {how}", volume.name), cure)
    };
    if desk.is_stopping() {
        return Err(Refusal::stopping());
    }
    if let Some(clash) =
        desk.register.borrow().volumes.get(&volume.uuid).and_then(|own| own.clash.clone())
    {
        return Err(refuse(&format!("is not served: {clash}"), CLASH_CURE.into()));
    }
    let view = desk.common.view(volume.uuid);
    match (view.open, view.problem) {
        (Some(open), _) if open.store.flush_failed() => {
            Err(refuse("has failed a flush", flush_cure(&volume.title())))
        }
        (Some(open), _) if !open.store.is_broken() => Ok(open),
        (_, Some(problem)) => {
            Err(refuse(&format!("is not served: {}", problem.cause), problem.cure))
        }
        _ => Err(refuse("is not served", "`nvmeofd volume show` gives the cause".into())),
    }
}

pub fn check_unused<W: Front>(desk: &Desk<W>, volume: &Volume, cure: &str) -> Result<()> {
    let is_placed = desk.register.borrow().volumes[&volume.uuid].clash.is_none();
    let hosts = desk.hosts_using(volume);
    let Some(host) = hosts.first().filter(|_| is_placed) else { return Ok(()) };
    Err(Code::InUse.because(format!("{host} is connected to the volume `{}`", volume.name), cure))
}

pub const CLASH_CURE: &str = "change the configuration and reload, or delete one of the two";

/// A target that stands by shows hosts the same shape as the owner, so that a failover changes none.
pub fn unopened(volume: &Volume, wanted: &Wanted, expectation: Expectation) -> State {
    if !wanted.options.grouped {
        let problem =
            Problem::new(ProblemKind::Missing, "its image is being opened", "wait for it");
        return failed(volume, problem, expectation);
    }
    let geometry = Some(backend::rbd::geometry(volume.bytes, volume.block_size));
    State::Failed(Failed { problem: standing_by(), expectation, geometry, retrying: None })
}

pub fn failed(volume: &Volume, problem: Problem, expectation: Expectation) -> State {
    let geometry = Geometry {
        blocks: volume.bytes / u64::from(volume.block_size),
        block_shift: volume.block_size.ilog2() as u8,
        physical_bytes: volume.block_size,
        write_cache: true,
        ..Geometry::default()
    };
    State::Failed(Failed { problem, expectation, geometry: Some(geometry), retrying: None })
}
