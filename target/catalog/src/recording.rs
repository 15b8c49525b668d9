//! Keeps the state folder's list of faults up to the one in memory, however long that takes.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use config::Diagnostic;
use slog::{error, info};
use tokio::sync::{Mutex, watch};

use crate::catalog::Catalog;
use crate::examine::plain;
use crate::state::{Faults, Identities};
use crate::world::World;

/// A host must hear of its failure well before its own timeout.
const STORE_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PERIOD: Duration = Duration::from_secs(1);

/// Each change of the list has a number.
#[derive(Default)]
pub struct Recording {
    latest: Cell<u64>,
    stored: Cell<u64>,
    /// The last that was tried, with or without success.
    tried: watch::Sender<u64>,
    /// The last that the note in memory holds, or 0 if there is no note.
    noted: Mutex<u64>,
    has_writer: Cell<bool>,
    lacks_identities: Cell<bool>,
}

impl<W: World> Catalog<W> {
    /// Reads the state folder, before the first change. Returns whether that brought news.
    pub async fn load(&self) -> Result<bool, Diagnostic> {
        let loaded =
            self.in_folder(|folder| Ok((Faults::load(folder)?, Identities::load(folder)?)));
        let ((faults, settled), identities) = loaded.await.map_err(plain)?;
        self.recording.latest.set(u64::from(!settled));
        self.recording.lacks_identities.set(identities.is_none());
        let (mut book, identities) = (self.book.borrow_mut(), identities.unwrap_or_default());
        let news = book.faults != faults || book.identities != identities;
        (book.faults, book.identities) = (faults, identities);
        Ok(news)
    }

    /// Makes the folder's own files while there is room, and takes in those of the first format.
    pub(crate) async fn complete_folder(self: &Rc<Self>) {
        if self.recording.latest.get() > 0 {
            self.change_faults(|_| true);
        }
        if self.recording.lacks_identities.get() {
            let catalog = self.clone();
            let created = self.apart(async move {
                let _writing = catalog.writing.write().await;
                let identities = catalog.book.borrow().identities.clone();
                // The first removal makes it otherwise.
                let _ = catalog.in_folder(move |folder| identities.store(folder)).await;
            });
            self.within(STORE_PATIENCE, created).await;
        }
        self.faults_stored().await;
    }

    /// `change` returns whether it changed anything.
    pub(crate) fn change_faults(self: &Rc<Self>, change: impl FnOnce(&mut Faults) -> bool) {
        if !change(&mut self.book.borrow_mut().faults) {
            return;
        }
        self.recording.latest.set(self.recording.latest.get() + 1);
        if !self.recording.has_writer.replace(true) {
            self.world.spawn(self.clone().store_faults());
        }
    }

    /// Waits, for a bounded time, until every change so far would outlast this process. Returns
    /// whether the state folder has them; if not, the note in memory has.
    pub(crate) async fn faults_stored(&self) -> bool {
        let wanted = self.recording.latest.get();
        if self.recording.stored.get() < wanted {
            self.update_note().await;
            let mut tried = self.recording.tried.subscribe();
            self.within(STORE_PATIENCE, tried.wait_for(|&tried| tried >= wanted)).await;
        }
        self.recording.stored.get() >= wanted
    }

    async fn store_faults(self: Rc<Self>) {
        let (recording, mut failing) = (&self.recording, false);
        while recording.stored.get() < recording.latest.get() {
            let (number, faults) = (recording.latest.get(), self.book.borrow().faults.clone());
            let result = self.in_folder(move |folder| faults.store(folder)).await;
            result.iter().for_each(|()| recording.stored.set(number));
            self.update_note().await;
            recording.tried.send_replace(number);
            match (&result, std::mem::replace(&mut failing, result.is_err())) {
                (Ok(()), true) => info!(self.log, "the state folder can be written again"),
                (Err(error), false) => error!(self.log,
                    "cannot write the list of faults, so a reboot would forget new ones; it will be tried again";
                    "reason" => error.to_string(), "cure" => "check the state folder's space and permissions"),
                _ => {}
            }
            if failing {
                self.world.sleep(RETRY_PERIOD).await;
            }
        }
        recording.has_writer.set(false);
    }

    /// The note exists only while the state folder is behind.
    pub(crate) async fn update_note(&self) {
        let mut noted = self.recording.noted.lock().await;
        let latest = self.recording.latest.get();
        let behind = self.recording.stored.get() < latest;
        if behind && *noted == latest {
            return;
        }
        let faults =
            Some(self.book.borrow().faults.clone()).filter(|own| behind && !own.is_empty());
        let note = faults.map(|faults| faults.encode());
        let written =
            self.in_folder(move |folder| folder.machine.write_note(&folder.path, note.as_deref()));
        if written.await.is_ok() {
            *noted = if behind { latest } else { 0 };
        }
    }
}
