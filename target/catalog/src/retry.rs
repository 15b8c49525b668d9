//! Tries failed namespaces again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use backend::Problem;
use controller::StoreId;
use group::Note;
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::batch::Batcher;
use crate::book::{Entry, Failed, State};
use crate::common::Common;
use crate::examine::overlap;
use crate::finding::{Expectation, Finding};
use crate::membership::permit::Permit;
use crate::opening::{Order, Step, still_closing};
use crate::patience::Patience;
use crate::recording::Recorder;
use crate::registrar::Registrar;
use crate::state::Record;
use crate::survey::{judge, sight};
use crate::wanted::Wanted;
use crate::workers::Crew;
use crate::world::World;

const CLOSING_POLL: Duration = Duration::from_millis(20);
/// Stores come back by the thousand, and a `publish` costs as much for one as for all.
const PUBLISHING_PAUSE: Duration = Duration::from_millis(100);

/// A store that is open and recorded, and waits to be served.
struct Arrival {
    order: Order,
    id: StoreId,
    confirmed: bool,
    /// Dropped if it is not served.
    served: oneshot::Sender<()>,
}

pub struct Retrier<W> {
    common: Rc<Common<W>>,
    recorder: Rc<Recorder<W>>,
    registrar: Rc<Registrar<W>>,
    batcher: Rc<Batcher<W>>,
    arrivals: RefCell<Vec<Arrival>>,
    admitting: Cell<bool>,
}

impl<W: World> Retrier<W> {
    pub fn new(
        common: &Rc<Common<W>>,
        recorder: &Rc<Recorder<W>>,
        registrar: &Rc<Registrar<W>>,
        batcher: &Rc<Batcher<W>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            common: common.clone(),
            recorder: recorder.clone(),
            registrar: registrar.clone(),
            batcher: batcher.clone(),
            arrivals: RefCell::default(),
            admitting: Cell::default(),
        })
    }

    /// Starts a retry of each failed namespace that has none under way.
    pub fn retry_all(self: &Rc<Self>, patience: Duration) -> impl Future<Output = ()> + use<W> {
        let idle = |entry: &&Entry| {
            entry.failed().is_some_and(|failed| failed.retrying.is_none())
                && !entry.wanted.pooled
                && entry.wanted.spec().is_none_or(|spec| !self.common.is_overdue(&spec.path))
        };
        let book = self.common.book.borrow();
        let uuids: Vec<_> =
            book.entries.values().filter(idle).map(|own| own.wanted.uuid()).collect();
        drop(book);
        let retries = uuids.into_iter().filter_map(|uuid| self.retry(uuid, false, patience));
        let retries = self.common.side_by_side(retries);
        async { drop(retries.await) }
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
            book.entries.get_mut(&uuid).filter(|own| !stopping && !own.wanted.pooled)?
        else {
            return None;
        };
        let permit = match wanted.options.grouped {
            true => Some(self.common.standing.sole_permit(uuid)?),
            false => None,
        };
        failed.retrying = Some(id);
        let expectation =
            if confirmed { Expectation::Confirmed } else { failed.expectation.clone() };
        Some(self.clone().attempt((wanted.clone(), permit), id, expectation, patience))
    }

    async fn attempt(
        self: Rc<Self>,
        (wanted, permit): (Wanted, Option<Permit>),
        id: StoreId,
        expectation: Expectation,
        closing_time: Duration,
    ) -> Result<(), Problem> {
        let (uuid, confirmed) = (wanted.uuid(), matches!(expectation, Expectation::Confirmed));
        let patience = if confirmed { Patience::CONFIRM } else { Patience::RETRY };
        let mut finding = sight(self.common.clone(), wanted, patience).await;
        if let Some(permit) = permit.clone() {
            let wanted = finding.wanted.clone();
            match self.common.workers.run(Crew::Group, move || permit.inherit(&wanted)).await {
                Ok(inherited) => finding.inherited = inherited,
                Err(problem) => (finding.verdict, finding.silent) = (Err(problem), true),
            }
        }
        let judged = judge(&self.common, vec![(finding, false)], expectation, patience).await;
        let finding = judged.inspect_err(|_| self.give_up(uuid, id))?.remove(0);
        let step = match &finding.verdict {
            Err(problem) => Step::Leave(problem.clone()),
            Ok(_) => (self.await_vacancy(&finding, closing_time).await)
                .map_or_else(Step::Leave, |()| Step::Open(id)),
        };
        let order = self.carry_out(Order { finding, step, tolerant: true }, id, patience).await;
        let order = self.tell_group(order, permit.clone()).await;
        if let Step::Leave(problem) = &order.step {
            let problem = problem.clone();
            if self.is_current(uuid, id) {
                self.registrar.conclude(order);
            }
            return Err(problem);
        }
        let (served, told) = oneshot::channel();
        self.arrivals.borrow_mut().push(Arrival { order, id, confirmed, served });
        if !self.admitting.replace(true) {
            self.common.world.spawn(self.clone().admit_arrivals());
        }
        told.await.map_err(|_| still_closing())
    }

    /// What the state folder is told of any other namespace. One that had a loss was confirmed.
    async fn tell_group(self: &Rc<Self>, order: Order, permit: Option<Permit>) -> Order {
        let Some((permit, found)) = permit.zip(order.open().and_then(|open| open.found.as_ref()))
        else {
            return order;
        };
        let finding = order.finding.clone();
        let record = Record::of(&finding.wanted.title, found, &self.common.folder.path);
        let had_loss = finding.inherited.loss.is_some();
        if finding.inherited.record.as_ref() == Some(&record) && !had_loss {
            return order;
        }
        let write = move || {
            permit.write(Note::Store, Some(record.encode()))?;
            if had_loss { permit.write(Note::Loss, None) } else { Ok(()) }
        };
        let Err(problem) = self.common.workers.run(Crew::Group, write).await else { return order };
        self.batcher.undo(vec![order]).await;
        Order { finding, step: Step::Leave(problem), tolerant: true }
    }

    async fn admit_arrivals(self: Rc<Self>) {
        while !self.arrivals.borrow().is_empty() {
            let arrivals = self.arrivals.take().into_iter();
            let waiting: Vec<_> = arrivals.filter_map(|arrival| self.admit(arrival)).collect();
            if !waiting.is_empty() {
                let in_force = self.common.world.publish();
                self.common.world.spawn(async {
                    in_force.await;
                    waiting.into_iter().for_each(|served| served.send(()).unwrap_or_default());
                });
            }
            self.common.world.sleep(PUBLISHING_PAUSE).await;
        }
        self.admitting.set(false);
    }

    fn admit(self: &Rc<Self>, arrival: Arrival) -> Option<oneshot::Sender<()>> {
        let Arrival { order, id, confirmed, served } = arrival;
        let (uuid, key) = (order.finding.wanted.uuid(), order.open()?.key());
        if !self.is_current(uuid, id) {
            if let Step::Opened(open, _) = order.step {
                self.common.world.spawn(self.batcher.clone().close(order.finding, *open, None));
            }
            return None;
        }
        if confirmed {
            self.recorder.change_faults(|faults| faults.confirm(uuid, key.as_ref()));
        }
        self.registrar.conclude(order);
        Some(served)
    }

    /// Leaves the namespace as it is, to the next retry.
    fn give_up(&self, uuid: Uuid, id: StoreId) {
        if let Some(Entry { state: State::Failed(failed), .. }) =
            self.common.book.borrow_mut().entries.get_mut(&uuid)
        {
            failed.retrying.take_if(|own| *own == id);
        }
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

    async fn carry_out(self: &Rc<Self>, order: Order, id: StoreId, patience: Patience) -> Order {
        if !matches!(order.step, Step::Open(_)) {
            return order;
        }
        let finding = order.finding.clone();
        let opened = self.open_and_record(order, id, patience).await;
        opened.unwrap_or_else(|problem| Order {
            finding,
            step: Step::Leave(problem),
            tolerant: true,
        })
    }

    async fn open_and_record(
        self: &Rc<Self>,
        order: Order,
        id: StoreId,
        patience: Patience,
    ) -> Result<Order, Problem> {
        let uuid = order.finding.wanted.uuid();
        if !self.is_current(uuid, id) {
            return Err(still_closing());
        }
        let orders = self.batcher.carry_out(vec![order], patience).await;
        let orders = orders.map_err(|(_, problem)| problem)?;
        let recorded = match self.is_current(uuid, id) {
            true => self.registrar.record(&orders, patience).await,
            false => Err(still_closing()),
        };
        if let Err(problem) = recorded {
            self.batcher.undo(orders).await;
            return Err(problem);
        }
        Ok(self.batcher.review(orders).await.remove(0))
    }
}
