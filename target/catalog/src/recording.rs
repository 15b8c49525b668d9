//! Keeps the state folder's list of faults up to the one in memory, however long that takes.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use backend::Problem;
use config::Diagnostic;
use group::Note;
use slog::{error, info};
use tokio::sync::{Mutex, RwLock, RwLockWriteGuard, watch};
use uuid::Uuid;

use crate::book::{Entry, State};
use crate::common::Common;
use crate::examine::plain;
use crate::finding::Loss;
use crate::membership::permit::{LossNote, Permit};
use crate::state::{Faults, Identities};
use crate::wanted::Wanted;
use crate::workers::Crew;
use crate::world::World;

/// A host must hear of its failure well before its own timeout.
const STORE_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PERIOD: Duration = Duration::from_secs(1);

/// Each change of the list has a number.
pub struct Recorder<W> {
    common: Rc<Common<W>>,
    /// Shared for a namespace's reservations, and exclusive for any other file of a namespace.
    writing: RwLock<()>,
    latest: Cell<u64>,
    stored: Cell<u64>,
    /// The last that was tried, with or without success.
    tried: watch::Sender<u64>,
    /// The last that the note in memory holds, or 0 if there is no note.
    noted: Mutex<u64>,
    has_writer: Cell<bool>,
    lacks_identities: Cell<bool>,
}

impl<W: World> Recorder<W> {
    pub fn new(common: Rc<Common<W>>) -> Rc<Self> {
        let (writing, latest, stored, tried, noted, has_writer, lacks_identities) =
            Default::default();
        Rc::new(Self {
            common,
            writing,
            latest,
            stored,
            tried,
            noted,
            has_writer,
            lacks_identities,
        })
    }

    /// To be held while namespaces' records or the identities are written.
    pub async fn exclusively(&self) -> RwLockWriteGuard<'_, ()> {
        self.writing.write().await
    }

    pub async fn store_reservations(&self, uuid: Uuid, record: Option<Vec<u8>>) -> bool {
        let stored = match self.common.view(uuid).grouped {
            true => self.store_in_group(uuid, record.clone()).await,
            false => self.store_in_folder(uuid, record.clone()).await,
        };
        if !stored {
            return false;
        }
        if let Some(Entry { state: State::Serving(open), .. }) =
            self.common.book.borrow_mut().entries.get_mut(&uuid)
        {
            open.reservations = record;
        }
        true
    }

    async fn store_in_folder(&self, uuid: Uuid, record: Option<Vec<u8>>) -> bool {
        let _writing = self.writing.read().await;
        let stored = self.common.in_folder(Crew::StateWrites, move |folder| match record {
            Some(bytes) => folder.replace(&[(folder.reservations_file(uuid), bytes)]),
            None => folder.remove(&[folder.reservations_file(uuid)]),
        });
        let complain = |error: &std::io::Error| error!(self.common.log, "cannot store reservations in the state folder"; "reason" => error.to_string());
        stored.await.inspect_err(complain).is_ok()
    }

    /// Only while the store is open, since the next opening reads them.
    async fn store_in_group(&self, uuid: Uuid, record: Option<Vec<u8>>) -> bool {
        let permit = self.common.standing.permit(uuid).filter(|_| self.common.open(uuid).is_some());
        let Some(permit) = permit else { return false };
        let stored =
            self.common.workers.run(Crew::Group, move || permit.write(Note::Reservations, record));
        let complain = |problem: &Problem| error!(self.common.log, "cannot store reservations in the group"; "reason" => &problem.cause);
        stored.await.inspect_err(complain).is_ok()
    }

    pub async fn load(&self) -> Result<bool, Diagnostic> {
        let loaded = self.common.in_folder(Crew::StateReads, |folder| {
            Ok((Faults::load(folder)?, Identities::load(folder)?))
        });
        let ((faults, settled), identities) = loaded.await.map_err(plain)?;
        self.latest.set(u64::from(!settled));
        self.lacks_identities.set(identities.is_none());
        let (mut book, identities) =
            (self.common.book.borrow_mut(), identities.unwrap_or_default());
        let news = *book.faults != faults || *book.identities != identities;
        (book.faults, book.identities) = (faults.into(), identities.into());
        Ok(news)
    }

    /// Makes the folder's own files while there is room, and takes in those of the first format.
    pub async fn complete_folder(self: &Rc<Self>) {
        if self.latest.get() > 0 {
            self.change_faults(|_| true);
        }
        if self.lacks_identities.get() {
            let recorder = self.clone();
            let created = self.common.apart(async move {
                let _writing = recorder.writing.write().await;
                let identities = recorder.common.book.borrow().identities.clone();
                // The first removal makes it otherwise.
                let _ = recorder
                    .common
                    .in_folder(Crew::StateWrites, move |folder| identities.store(folder))
                    .await;
            });
            self.common.within(STORE_PATIENCE, created).await;
        }
        self.faults_stored().await;
    }

    /// `change` returns whether it changed anything.
    pub fn change_faults(self: &Rc<Self>, change: impl FnOnce(&mut Faults) -> bool) {
        if !change(Arc::make_mut(&mut self.common.book.borrow_mut().faults)) {
            return;
        }
        self.latest.set(self.latest.get() + 1);
        if !self.has_writer.replace(true) {
            self.common.world.spawn(self.clone().store_faults());
        }
        // The folder may be frozen, and not every change has someone who waits for it.
        let recorder = self.clone();
        self.common.world.spawn(async move { recorder.update_note().await });
    }

    pub fn add_loss(self: &Rc<Self>, wanted: &Wanted, loss: Option<Loss>) {
        let Some(Loss { store, cause }) = loss else { return };
        self.change_faults(|faults| faults.add_loss(wanted.uuid(), store, cause));
        if let Some(permit) = self.common.standing.permit(wanted.uuid()) {
            self.hand_loss_to_group(wanted, permit);
        }
    }

    /// Any target may be the next owner, and take the `confirm`. So the state folder keeps a loss
    /// only until the group has it.
    pub fn hand_loss_to_group(self: &Rc<Self>, wanted: &Wanted, permit: Permit) {
        let (recorder, uuid) = (self.clone(), wanted.uuid());
        let cause = self.common.book.borrow().faults.loss(Some(uuid), None);
        let Some(cause) = cause.filter(|_| wanted.options.grouped) else { return };
        let (note, writer) = (LossNote::encode(wanted, cause), permit.clone());
        self.common.world.spawn(async move {
            let write = move || writer.write(Note::Loss, Some(note));
            if recorder.common.workers.run(Crew::Group, write).await.is_ok() {
                recorder.change_faults(|faults| faults.release(uuid));
            }
            drop(permit);
        });
    }

    /// Waits, for a bounded time, until every change so far would outlast this process. Returns
    /// whether the state folder has them; if not, the note in memory has.
    pub async fn faults_stored(&self) -> bool {
        let wanted = self.latest.get();
        if self.stored.get() < wanted {
            self.update_note().await;
            let mut tried = self.tried.subscribe();
            self.common.within(STORE_PATIENCE, tried.wait_for(|&tried| tried >= wanted)).await;
        }
        self.stored.get() >= wanted
    }

    async fn store_faults(self: Rc<Self>) {
        let mut failing = false;
        while self.stored.get() < self.latest.get() {
            let (number, faults) = (self.latest.get(), self.common.book.borrow().faults.clone());
            let result =
                self.common.in_folder(Crew::StateWrites, move |folder| faults.store(folder)).await;
            result.iter().for_each(|()| self.stored.set(number));
            self.update_note().await;
            self.tried.send_replace(number);
            match (&result, std::mem::replace(&mut failing, result.is_err())) {
                (Ok(()), true) => info!(self.common.log, "the state folder can be written again"),
                (Err(error), false) => error!(self.common.log,
                    "cannot write the list of faults, so a reboot would forget new ones; it will be tried again";
                    "reason" => error.to_string(), "cure" => "check the state folder's space and permissions"),
                _ => {}
            }
            if failing {
                self.common.world.sleep(RETRY_PERIOD).await;
            }
        }
        self.has_writer.set(false);
    }

    /// The note exists only while the state folder is behind.
    pub async fn update_note(&self) {
        let mut noted = self.noted.lock().await;
        let latest = self.latest.get();
        let behind = self.stored.get() < latest;
        if behind && *noted == latest {
            return;
        }
        // An empty one too, so that the next process does not take an unsynced list for durable.
        let note = behind.then(|| self.common.book.borrow().faults.encode());
        let written = self.common.in_folder(Crew::Note, move |folder| {
            folder.machine.write_note(&folder.path, note.as_deref())
        });
        if written.await.is_ok() {
            *noted = if behind { latest } else { 0 };
        }
    }
}
