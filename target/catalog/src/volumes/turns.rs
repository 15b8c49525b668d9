//! Locks on names, so that calls on one volume follow each other and others run side by side.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use nvme::Nqn;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Readers at once; a writer takes all of their places.
const PLACES: u32 = 1024;

/// A call takes what it needs in this order, so no two wait for each other.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Snapshot(String),
    /// A volume's blocks and size, for as long as it takes to copy them.
    Data(String),
    /// A volume's record and its open store.
    Volume(String),
    /// The keys of its hosts.
    Subsystem(Nqn),
}

type Table = Rc<RefCell<BTreeMap<Subject, Arc<Semaphore>>>>;

#[derive(Default)]
pub struct Turns(Table);

pub struct Turn {
    _places: OwnedSemaphorePermit,
    _interest: Interest,
}

/// Keeps a subject in the table.
struct Interest(Table, Subject, Arc<Semaphore>);

impl Turns {
    pub async fn take(&self, subject: Subject, shared: bool) -> Turn {
        let interest = self.interest(subject);
        let places = interest.2.clone().acquire_many_owned(if shared { 1 } else { PLACES }).await;
        Turn { _places: places.expect("it is never closed"), _interest: interest }
    }

    pub fn try_take(&self, subject: Subject) -> Option<Turn> {
        let interest = self.interest(subject);
        let places = interest.2.clone().try_acquire_many_owned(PLACES).ok()?;
        Some(Turn { _places: places, _interest: interest })
    }

    fn interest(&self, subject: Subject) -> Interest {
        let new = || Arc::new(Semaphore::new(PLACES as usize));
        let semaphore = self.0.borrow_mut().entry(subject.clone()).or_insert_with(new).clone();
        Interest(self.0.clone(), subject, semaphore)
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        // The table's reference, and this one.
        if Arc::strong_count(&self.2) == 2 {
            self.0.borrow_mut().remove(&self.1);
        }
    }
}
