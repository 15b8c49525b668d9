//! What a namespace leaves in the state folder when a reload removes it.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use backend::Problem;

use crate::common::Common;
use crate::patience::{PATIENCE, Patience};
use crate::recording::Recorder;
use crate::state::{Folder, Record, Removed};
use crate::wanted::Wanted;
use crate::workers::Crew;
use crate::world::World;

pub struct Removal {
    pub wanted: Wanted,
    pub file_system: Option<u64>,
}

/// Moves their files into the identities. One whose files cannot be read keeps them.
pub async fn put_away<W: World>(
    common: &Rc<Common<W>>,
    recorder: &Rc<Recorder<W>>,
    removed: Vec<Removal>,
) -> io::Result<()> {
    if removed.is_empty() {
        return Ok(());
    }
    let read = common.read_in_parts(removed, Patience::RELOAD, |folder, removed| {
        let with_remains = |own: Removal| Some((remains(folder, &own).ok()?, own.wanted));
        removed.into_iter().filter_map(with_remains).collect::<Vec<_>>()
    });
    let mut files = Vec::new();
    for (remains, wanted) in read.await.map_err(io::Error::other)? {
        let identities = &mut common.book.borrow_mut().identities;
        Arc::make_mut(identities).set(wanted.configured, wanted.uuid(), Some(remains));
        files.extend(common.folder.files_of(wanted.uuid()));
    }
    // It goes on if the folder is frozen. A later change waits behind it for the lock.
    let (own, recorder) = (common.clone(), recorder.clone());
    let stored = common.apart(async move {
        let _writing = recorder.exclusively().await;
        let identities = own.book.borrow().identities.clone();
        let store =
            move |folder: &Folder| identities.store(folder).and_then(|()| folder.remove(&files));
        own.in_folder(Crew::StateWrites, store).await
    });
    common.within(PATIENCE, stored).await.flatten().unwrap_or(Err(io::ErrorKind::TimedOut.into()))
}

fn remains(folder: &Folder, removal: &Removal) -> Result<Removed, Problem> {
    let Removal { wanted, file_system } = removal;
    let reservations = folder.reservations(wanted.uuid())?;
    let record = Record::load(folder, wanted.uuid())?;
    Ok(Removed {
        null: wanted.spec().is_none() && record.as_ref().is_none_or(|own| own.set_aside),
        record,
        file_system: *file_system,
        reservations: reservations.map(|bytes| String::from_utf8_lossy(&bytes).into()),
    })
}
