//! The right to work on one of the group's namespaces. Its seat is not passed on while one is out.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use backend::{Problem, ProblemKind};
use group::{Board, Note};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::state::Record;
use crate::wanted::Wanted;

/// It keeps the client that had the seat, so nothing that it writes can land after a takeover.
#[derive(Clone)]
pub struct Permit {
    pub(super) uuid: Uuid,
    pub(super) is_held: Arc<AtomicBool>,
    pub(super) board: Arc<dyn Board>,
}

/// What the last owner left, in the place of the state folder's files.
#[derive(Clone, Default)]
pub struct Inherited {
    pub record: Option<Record>,
    pub reservations: Option<Vec<u8>>,
    /// The cause for which it waits for `confirm`.
    pub loss: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct LossNote {
    cause: String,
    /// A volume's, since a restore gives it another.
    image: Option<PathBuf>,
}

impl LossNote {
    pub fn encode(wanted: &Wanted, cause: String) -> Vec<u8> {
        serde_json::to_vec(&Self { cause, image: image_of(wanted) }).expect("its path is text")
    }
}

fn image_of(wanted: &Wanted) -> Option<PathBuf> {
    wanted.spec().filter(|_| wanted.pooled).map(|spec| spec.path.clone())
}

impl Permit {
    pub fn is_valid(&self) -> bool {
        self.is_held.load(Relaxed)
    }

    /// It may block.
    pub fn inherit(&self, wanted: &Wanted) -> Result<Inherited, Problem> {
        let read = |note: Note| note.read(&*self.board, self.uuid).map_err(unreachable);
        let damaged = |what| {
            let cause =
                format!("the group's record of its {what} is damaged, or from a newer nvmeofd");
            let cure =
                format!("upgrade, or remove the keys note/{} with `rados rmomapkey`", self.uuid);
            Problem::new(ProblemKind::Missing, cause, cure)
        };
        let record =
            read(Note::Store)?.map(|own| Record::decode(&own).ok_or_else(|| damaged("image")));
        let reservations = read(Note::Reservations)?;
        let checked = reservations.as_deref().map(controller::check_reservation_record).transpose();
        checked.map_err(|_| damaged("reservations"))?;
        let loss = read(Note::Loss)?.map(|own| serde_json::from_slice::<LossNote>(&own));
        let loss = loss.transpose().map_err(|_| damaged("faults"))?;
        let loss = loss.filter(|own| own.image == image_of(wanted)).map(|own| own.cause);
        Ok(Inherited { record: record.transpose()?, reservations, loss })
    }

    /// It may block.
    pub fn write(&self, note: Note, bytes: Option<Vec<u8>>) -> Result<(), Problem> {
        note.write(&*self.board, self.uuid, bytes).map_err(unreachable)
    }
}

fn unreachable(error: io::Error) -> Problem {
    let cause = format!("cannot use the group's object: {error}");
    Problem::new(ProblemKind::Missing, cause, "check `ceph status`, and this user's caps")
}
