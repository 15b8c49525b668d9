//! What a namespace leaves in the state folder when a reload removes it.

use std::io;
use std::rc::Rc;

use backend::Problem;

use crate::catalog::Catalog;
use crate::opening::PATIENCE;
use crate::state::{Folder, Record, Removed};
use crate::wanted::Wanted;
use crate::world::World;

pub struct Removal {
    pub wanted: Wanted,
    pub file_system: Option<u64>,
}

impl<W: World> Catalog<W> {
    /// Moves their files into the identities. One whose files cannot be read keeps them.
    pub(crate) async fn put_away(self: &Rc<Self>, removed: Vec<Removal>) -> io::Result<()> {
        if removed.is_empty() {
            return Ok(());
        }
        let read = self.in_folder(move |folder| {
            let with_remains = |own: Removal| Some((remains(folder, &own).ok()?, own.wanted));
            removed.into_iter().filter_map(with_remains).collect::<Vec<_>>()
        });
        let mut files = Vec::new();
        for (remains, wanted) in read.await {
            self.book.borrow_mut().identities.set(wanted.configured, wanted.uuid(), Some(remains));
            files.extend(self.folder.files_of(wanted.uuid()));
        }
        // It goes on if the folder is frozen. A later change waits behind it for the lock.
        let catalog = self.clone();
        let stored = self.apart(async move {
            let _writing = catalog.writing.write().await;
            let identities = catalog.book.borrow().identities.clone();
            let store = move |folder: &Folder| {
                identities.store(folder).and_then(|()| folder.remove(&files))
            };
            catalog.in_folder(store).await
        });
        self.within(PATIENCE, stored).await.flatten().unwrap_or(Err(io::ErrorKind::TimedOut.into()))
    }
}

fn remains(folder: &Folder, removal: &Removal) -> Result<Removed, Problem> {
    let Removal { wanted, file_system } = removal;
    let reservations = folder.reservations(wanted.uuid())?;
    Ok(Removed {
        record: Record::load(folder, wanted.uuid())?,
        file_system: *file_system,
        null: wanted.spec().is_none(),
        reservations: reservations.map(|bytes| String::from_utf8_lossy(&bytes).into()),
    })
}
