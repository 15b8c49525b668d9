//! Tries failed namespaces again.

use std::rc::Rc;
use std::time::Duration;

use backend::Problem;
use controller::StoreId;
use uuid::Uuid;

use crate::book::{Entry, Failed, State};
use crate::common::Common;
use crate::examine::overlap;
use crate::finding::{Expectation, Finding};
use crate::opening::{Batch, Order, Step, still_closing};
use crate::recording::Recorder;
use crate::registrar::Registrar;
use crate::wanted::Wanted;
use crate::world::World;

const CLOSING_POLL: Duration = Duration::from_millis(20);

pub struct Retrier<W> {
    common: Rc<Common<W>>,
    recorder: Rc<Recorder<W>>,
    registrar: Rc<Registrar<W>>,
}

impl<W: World> Retrier<W> {
    pub fn new(
        common: &Rc<Common<W>>,
        recorder: &Rc<Recorder<W>>,
        registrar: &Rc<Registrar<W>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            common: common.clone(),
            recorder: recorder.clone(),
            registrar: registrar.clone(),
        })
    }

    /// Starts a retry of each failed namespace that has none under way.
    pub fn retry_all(self: &Rc<Self>, patience: Duration) -> impl Future<Output = ()> + use<W> {
        let idle = |entry: &&Entry| entry.failed().is_some_and(|failed| failed.retrying.is_none());
        let uuids: Vec<_> = self
            .common
            .book
            .borrow()
            .entries
            .values()
            .filter(idle)
            .map(|own| own.wanted.uuid())
            .collect();
        let retries = uuids.into_iter().filter_map(|uuid| self.retry(uuid, false, patience));
        let retries: Vec<_> = retries.map(|retry| self.common.apart(retry)).collect();
        async {
            for retry in retries {
                retry.await;
            }
        }
    }

    /// Takes the place of any retry that is under way. `patience` is for a store that is closing.
    pub fn retry(
        self: &Rc<Self>,
        uuid: Uuid,
        confirmed: bool,
        patience: Duration,
    ) -> Option<impl Future<Output = Result<(), Problem>> + use<W>> {
        let mut book = self.common.book.borrow_mut();
        let (id, stopping) = (book.next_id(), book.stopping);
        let Entry { wanted, state: State::Failed(failed) } =
            book.entries.get_mut(&uuid).filter(|_| !stopping)?
        else {
            return None;
        };
        failed.retrying = Some(id);
        let expectation =
            if confirmed { Expectation::Confirmed } else { failed.expectation.clone() };
        Some(self.clone().attempt(wanted.clone(), id, expectation, patience))
    }

    async fn attempt(
        self: Rc<Self>,
        wanted: Wanted,
        id: StoreId,
        expectation: Expectation,
        patience: Duration,
    ) -> Result<(), Problem> {
        let (uuid, confirmed) = (wanted.uuid(), matches!(expectation, Expectation::Confirmed));
        let knowledge = self.common.knowledge();
        let examine = move || knowledge.examiner().examine(wanted, &expectation);
        let finding = self.common.world.blocking(examine).await;
        let step = match &finding.verdict {
            Err(problem) => Step::Leave(problem.clone()),
            Ok(_) => self
                .await_vacancy(&finding, patience)
                .await
                .map_or_else(Step::Leave, |()| Step::Open(id)),
        };
        let order = self.carry_out(Order { finding, step, tolerant: true }, id).await;
        let (problem, key) = match &order.step {
            Step::Opened(open) => (None, open.key()),
            Step::Leave(problem) => (Some(problem.clone()), None),
            Step::Keep(_) | Step::Open(_) => unreachable!("the order was carried out"),
        };
        if !self.is_current(uuid, id) {
            if let Step::Opened(open) = order.step {
                self.common.in_folder(move |folder| folder.machine.close(open.store)).await;
            }
            return Err(still_closing());
        }
        if confirmed && problem.is_none() {
            self.recorder.change_faults(|faults| faults.confirm(uuid, key.as_ref()));
        }
        self.registrar.conclude(order);
        if problem.is_none() {
            self.common.world.publish().await;
        }
        problem.map_or(Ok(()), Err)
    }

    /// A reload, a `confirm` or a stop may have taken over meanwhile.
    fn is_current(&self, uuid: Uuid, id: StoreId) -> bool {
        let book = self.common.book.borrow();
        let failed = book.entries.get(&uuid).and_then(Entry::failed);
        !book.stopping && matches!(failed, Some(Failed { retrying, .. }) if *retrying == Some(id))
    }

    /// Its last opening may yet find that a flush fails, and may hold the store's lock.
    async fn await_vacancy(&self, finding: &Finding, patience: Duration) -> Result<(), Problem> {
        let Some(found) = finding.found() else { return Ok(()) };
        let deadline = self.common.world.now() + patience;
        let in_the_way = || {
            let book = self.common.book.borrow();
            book.closing().any(|old| {
                old.found.as_ref().is_some_and(|old| overlap(&old.description, &found.description))
            })
        };
        while in_the_way() {
            if self.common.world.now() >= deadline {
                return Err(still_closing());
            }
            self.common.world.sleep(CLOSING_POLL).await;
        }
        Ok(())
    }

    async fn carry_out(self: &Rc<Self>, order: Order, id: StoreId) -> Order {
        if !matches!(order.step, Step::Open(_)) {
            return order;
        }
        let (finding, uuid) = (order.finding.clone(), order.finding.wanted.uuid());
        let batch = Batch::new(vec![order], self.common.folder.clone(), Duration::ZERO);
        let batch = match self.common.world.blocking(move || batch.carry_out()).await {
            Ok(batch) if self.is_current(uuid, id) => self.registrar.record(batch).await,
            Ok(batch) => {
                Err((self.common.world.blocking(move || batch.undo()).await, still_closing()).1)
            }
            Err((_, problem)) => Err(problem),
        };
        match batch {
            Ok(mut batch) => batch.orders.remove(0),
            Err(problem) => Order { finding, step: Step::Leave(problem), tolerant: true },
        }
    }
}
