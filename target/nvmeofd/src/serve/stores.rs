//! Opens and grows backing stores, and keeps the state folder in step. All of it may block.

use std::sync::Arc;
use std::time::Instant;

use config::{Namespace, Store};
use controller::{Geometry, VolumeId};
use engine::storage::{self, Problem, ProblemKind, Survey};
use engine::{Backing, Medium};
use uuid::Uuid;

use super::*;
use crate::check;

/// A store that is being served.
#[derive(Clone)]
pub struct Open {
    pub backing: Arc<Backing>,
    pub geometry: Geometry,
    /// `None` for the null backend.
    pub survey: Option<Survey>,
    /// As it was opened: one opened for writing can also be served read-only.
    pub writable: bool,
    pub why_buffered: Option<String>,
    pub reservations: Option<Vec<u8>>,
}

pub type Outcome = std::result::Result<Open, Problem>;

/// What to do for one namespace.
pub struct Order {
    pub title: String,
    pub namespace: Namespace,
    pub step: Step,
}

pub enum Step {
    Keep(Box<Open>),
    Open(VolumeId, Option<Survey>),
    Leave(Problem),
}

/// Fails if a store is busy or unfit. Files are created last, so that a failure leaves none behind.
pub fn open_all(
    mut orders: Vec<Order>,
    state: &State,
    reactors: usize,
    patience: Instant,
) -> Result<HashMap<Uuid, Outcome>> {
    orders.sort_by_key(|order| match (&order.step, &order.namespace.store) {
        (Step::Open(_, Some(survey)), Store::Path(spec)) => {
            u8::from(spec.size > survey.bytes) + u8::from(survey.bytes.is_none())
        }
        _ => 3,
    });
    let (mut outcomes, mut unsynced, mut records) = (HashMap::new(), Vec::new(), Vec::new());
    for Order { title, namespace, step } in orders {
        let refuse =
            |problem: &Problem| Failure::from(check::diagnostic(&namespace, problem)).at_run_time();
        let outcome = match step {
            Step::Leave(problem) => Err(problem),
            Step::Keep(open) => {
                Ok(grow(*open, &namespace.store).map_err(|problem| refuse(&problem))?)
            }
            Step::Open(id, survey) => {
                match open(&namespace, id, survey, state, (reactors, patience), &mut unsynced) {
                    Err(problem) if problem.kind != ProblemKind::Missing => {
                        return Err(refuse(&problem));
                    }
                    other => other,
                }
            }
        };
        if let (Ok(Open { survey: Some(survey), .. }), Store::Path(spec)) =
            (&outcome, &namespace.store)
        {
            records.push((namespace.uuid, state.describe(&title, spec, survey)));
        }
        outcomes.insert(namespace.uuid, outcome);
    }
    unsynced.sort();
    unsynced.dedup();
    crate::state::sync(&unsynced).and_then(|()| state.store_records(&records)).map_err(
        |error| {
            Failure::failed(
                format!("cannot record the namespaces in the state folder: {error}"),
                "check its space and permissions",
            )
        },
    )?;
    Ok(outcomes)
}

fn open(
    namespace: &Namespace,
    id: VolumeId,
    survey: Option<Survey>,
    state: &State,
    (reactors, patience): (usize, Instant),
    unsynced: &mut Vec<PathBuf>,
) -> Outcome {
    let (writable, reservations) = (!namespace.read_only, state.reservations(namespace.uuid)?);
    let (Store::Path(spec), Some(mut survey)) = (&namespace.store, survey) else {
        let backing = Arc::new(Backing::new(id, Medium::Null));
        let empty = Open {
            backing,
            geometry: Geometry::default(),
            survey: None,
            writable: true,
            why_buffered: None,
            reservations,
        };
        return grow(empty, &namespace.store);
    };
    let mut opened = storage::open(spec, &survey, id, reactors, patience)?;
    unsynced.append(&mut opened.unsynced);
    opened.backing.set_recorded_flush_failure(state.flush_failed(namespace.uuid));
    if survey.bytes.is_none() {
        survey.home = storage::survey(spec)?.home;
    }
    survey.bytes = Some(opened.geometry.blocks << opened.geometry.block_shift);
    let (backing, geometry) = (Arc::new(opened.backing), opened.geometry);
    Ok(Open {
        backing,
        geometry,
        survey: Some(survey),
        writable,
        why_buffered: opened.why_buffered,
        reservations,
    })
}

/// Takes up a larger `size`, or a file or device that has been grown from outside.
fn grow(mut open: Open, store: &Store) -> Outcome {
    let bytes = match store {
        &Store::Null { bytes, block_size } => {
            open.geometry.block_shift = block_size.ilog2() as u8;
            (open.geometry.discard_bytes, open.geometry.deallocated_reads_zero) =
                (block_size, true);
            bytes
        }
        Store::Path(spec) => {
            let now = open.geometry.blocks << open.geometry.block_shift;
            // Growing a file that has shrunk would hide the loss behind zeroes.
            let intact =
                storage::measure(&open.backing, None).is_ok_and(|bytes| bytes >= Some(now));
            let grown = if intact { storage::measure(&open.backing, spec.size) } else { Ok(None) };
            let cause = |error| format!("cannot grow {}: {error}", spec.path.display());
            grown
                .map_err(|error| {
                    Problem::new(
                        ProblemKind::Unfit,
                        cause(error),
                        "check `size`, and the file system",
                    )
                })?
                .unwrap_or(now)
        }
    };
    open.geometry.blocks = open.geometry.blocks.max(bytes >> open.geometry.block_shift);
    open.survey
        .iter_mut()
        .for_each(|survey| survey.bytes = Some(open.geometry.blocks << open.geometry.block_shift));
    Ok(open)
}
