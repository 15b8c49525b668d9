//! Carries out orders side by side. They succeed or fail together, but for those whose stores do
//! not answer: each of these is left out, alone.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use backend::{Problem, ProblemKind};
use config::Diagnostic;
use controller::StoreId;

use crate::common::Common;
use crate::finding::{Finding, Loss};
use crate::opening::{LockWait, Open, Opener, Order, Step, adjust};
use crate::patience::{PREALLOCATION_TIME, Patience, SYNC_TIME, folder_stalled, no_answer};
use crate::recording::Recorder;
use crate::state::{Folder, StoreKey};
use crate::wanted::Wanted;
use crate::workers::{ANSWER_TIME, Crew, Question, Subject};
use crate::world::World;

/// With whose it is, if it is one namespace's.
pub type Failure = (Option<Box<Wanted>>, Problem);

pub struct Batcher<W> {
    common: Rc<Common<W>>,
    recorder: Rc<Recorder<W>>,
}

impl<W: World> Batcher<W> {
    pub fn new(common: &Rc<Common<W>>, recorder: &Rc<Recorder<W>>) -> Rc<Self> {
        Rc::new(Self { common: common.clone(), recorder: recorder.clone() })
    }

    /// On failure, it has undone all that can be.
    pub async fn carry_out(
        self: &Rc<Self>,
        orders: Vec<Order>,
        patience: Patience,
    ) -> Result<Vec<Order>, Failure> {
        let (mut done, mut failure, wait) = (Vec::new(), None, LockWait::new(patience.lock));
        // Growth cannot be undone, so it comes last.
        let (growing, others): (Vec<_>, _) = orders.into_iter().partition(Order::grows);
        for round in [others, growing] {
            let round = round.into_iter().filter(|_| failure.is_none());
            let tasks = round.map(|order| self.clone().take(order, patience, wait.clone()));
            for (order, problem) in self.common.side_by_side(tasks).await {
                let blame = |problem| (Some(order.finding.wanted.clone().into()), problem);
                failure = failure.or(problem.map(blame));
                done.push(order);
            }
        }
        if failure.is_none() {
            failure = self.sync(&mut done, patience).await.err().map(|problem| (None, problem));
        }
        let Some(failure) = failure else { return Ok(done) };
        self.undo(done).await;
        Err(failure)
    }

    /// Closes what was opened, and removes what was created. On a stalled disk that goes on apart.
    pub async fn undo(self: &Rc<Self>, orders: Vec<Order>) {
        let closings = orders.into_iter().filter_map(|Order { finding, step, .. }| match step {
            Step::Opened(open, opener) => Some(self.clone().close(finding, *open, Some(opener))),
            _ => None,
        });
        self.common.within(ANSWER_TIME, self.common.side_by_side(closings)).await;
    }

    /// For a store that was never served. Only with its `opener` is a file that it made removed.
    pub async fn close(self: Rc<Self>, finding: Finding, open: Open, opener: Option<Opener>) {
        let (machine, workers) = (self.common.folder.machine.clone(), &self.common.workers);
        let _outstanding = subject(&finding).map(|subject| workers.put(subject));
        let close = move || {
            // While its lock still keeps others from taking it.
            opener.iter().for_each(Opener::remove_created);
            machine.close(open.store);
        };
        workers.run(Crew::Openings(finding.domain), close).await;
    }

    async fn take(
        self: Rc<Self>,
        mut order: Order,
        patience: Patience,
        wait: LockWait,
    ) -> (Order, Option<Problem>) {
        let problem = match &mut order.step {
            Step::Keep(open) => {
                let adjusted = self.adjust(open, &order.finding.wanted, patience).await;
                order.finding.silent = adjusted.is_none();
                adjusted.and_then(Result::err)
            }
            &mut Step::Open(id) => match self.open(&order.finding, id, patience, wait).await {
                Err(problem) if problem.kind != ProblemKind::Missing && !order.tolerant => {
                    Some(problem)
                }
                opened => {
                    order.step = opened.unwrap_or_else(Step::Leave);
                    None
                }
            },
            Step::Opened(..) | Step::Leave(_) => None,
        };
        (order, problem)
    }

    async fn open(
        self: &Rc<Self>,
        finding: &Finding,
        id: StoreId,
        patience: Patience,
        wait: LockWait,
    ) -> Result<Step, Problem> {
        let (crew, time) = match finding.wanted.spec() {
            None => (Crew::StateReads, patience.folder),
            Some(_) if finding.wanted.options.preallocate => {
                (Crew::Jobs(finding.domain), patience.store_and(PREALLOCATION_TIME))
            }
            Some(_) => (Crew::Openings(finding.domain), patience.store_and(patience.lock)),
        };
        let question = Question { crew, subject: subject(finding), patience: time };
        let (key, own) = (finding.found().and_then(StoreKey::of), finding.clone());
        let shared = finding.wanted.namespace.shared;
        let in_doubt = self.common.book.borrow_mut().syncs.begin_opening(id, key, shared);
        let mut opener = Opener::new(self.common.folder.clone(), wait, in_doubt);
        let open = move || (opener.open(&own, id), opener, own);
        // A file that appears late stays: by then its path may hold something else.
        let batcher = self.clone();
        let close = async move |(opened, _, finding): (Result<Open, Problem>, Opener, Finding)| {
            batcher.end_opening(id);
            if let Ok(open) = opened {
                batcher.close(finding, open, None).await;
            }
        };
        let answer = self.common.workers.ask_or_undo(question, open, close).await;
        let (opened, opener, _) = answer.ok_or_else(|| silence(finding))?;
        self.end_opening(id);
        Ok(Step::Opened(opened?.into(), opener))
    }

    /// It may never be served, and the next opening would not hear that its sync had failed.
    fn end_opening(&self, id: StoreId) {
        let Some(failed) = self.common.book.borrow_mut().syncs.end_opening(id) else { return };
        self.recorder.change_faults(|faults| faults.add_flush_failure(None, Some(failed)));
    }

    /// `None` if the store does not answer. It is then served as before, even if it grows later.
    async fn adjust(
        &self,
        open: &mut Open,
        wanted: &Wanted,
        patience: Patience,
    ) -> Option<Result<(), Problem>> {
        open.take_settings(wanted);
        let Some(spec) = wanted.spec() else { return Some(Ok(())) };
        let (id, domain, workers) = (open.store.id, open.domain(), &self.common.workers);
        if self.common.is_stalled(id) {
            return None;
        }
        let question =
            |crew, patience| Question { crew, subject: Some(Subject::Store(id)), patience };
        let (machine, store) = (self.common.folder.machine.clone(), open.store.clone());
        let inspect = move || machine.inspect(&store, None);
        // Growing a file that has shrunk would hide the loss behind zeroes.
        let Ok(reading) =
            workers.ask(question(Crew::Inspections(domain), patience.store), inspect).await?
        else {
            return Some(Ok(()));
        };
        let more = match wanted.options.preallocate {
            true => PREALLOCATION_TIME,
            false if spec.size > Some(reading.bytes) => SYNC_TIME,
            false => {
                open.resize(reading.bytes);
                return Some(Ok(()));
            }
        };
        let (folder, own, wanted) = (self.common.folder.clone(), open.clone(), wanted.clone());
        let question = question(Crew::Jobs(domain), patience.store_and(more));
        let bytes = workers.ask(question, move || adjust(&folder, &own, &wanted)).await?;
        Some(bytes.map(|bytes| open.resize(bytes)))
    }

    async fn sync(
        self: &Rc<Self>,
        orders: &mut [Order],
        patience: Patience,
    ) -> Result<(), Problem> {
        let mut unsynced: BTreeMap<u64, Vec<PathBuf>> = BTreeMap::new();
        for order in orders.iter().filter(|order| !order.unsynced().is_empty()) {
            unsynced.entry(order.finding.domain).or_default().extend_from_slice(order.unsynced());
        }
        let time = patience.store_and(SYNC_TIME);
        let syncs = unsynced.into_iter().map(|own| self.clone().sync_domain(own, time));
        for (domain, synced) in self.common.side_by_side(syncs).await {
            let is_affected =
                |own: &&mut Order| own.finding.domain == domain && !own.unsynced().is_empty();
            match synced {
                Some(synced) => synced?,
                None => {
                    for order in orders.iter_mut().filter(is_affected) {
                        self.leave_out(order, silence(&order.finding));
                    }
                }
            }
        }
        // A namespace's record and identity are not written again if they read right.
        let all_stay = orders.iter().all(|order| matches!(order.step, Step::Keep(_)));
        if all_stay || self.common.folder.is_settled() {
            return Ok(());
        }
        let settled = self.common.ask_folder(Crew::StateWrites, patience, Folder::settle).await?;
        settled.map_err(|error| {
            let cause = format!("cannot sync the state folder: {error}");
            Problem::new(ProblemKind::Missing, cause, "check its disk")
        })
    }

    async fn sync_domain(
        self: Rc<Self>,
        (domain, mut paths): (u64, Vec<PathBuf>),
        patience: Option<Duration>,
    ) -> (u64, Option<Result<(), Problem>>) {
        let machine = self.common.folder.machine.clone();
        let sync = move || {
            paths.sort();
            paths.dedup();
            machine.sync(&paths).map_err(|error| {
                let cause = format!("cannot sync a file that was created or grown: {error}");
                Problem::new(ProblemKind::Missing, cause, "check its disk, and the room on it")
            })
        };
        let question = Question { crew: Crew::Jobs(domain), subject: None, patience };
        (domain, self.common.workers.ask(question, sync).await)
    }

    fn leave_out(self: &Rc<Self>, order: &mut Order, problem: Problem) {
        if let Step::Opened(open, _) = std::mem::replace(&mut order.step, Step::Leave(problem)) {
            self.common.world.spawn(self.clone().close(order.finding.clone(), *open, None));
        }
    }

    /// Leaves out those that were lost after they were opened, since recording may take any time.
    pub async fn review(self: &Rc<Self>, orders: Vec<Order>) -> Vec<Order> {
        let reviews = orders.into_iter().map(|order| self.clone().review_one(order));
        self.common.side_by_side(reviews).await
    }

    async fn review_one(self: Rc<Self>, mut order: Order) -> Order {
        let (Step::Opened(open, _), Some(_)) = (&order.step, order.finding.wanted.spec()) else {
            return order;
        };
        let (machine, store, key) =
            (self.common.folder.machine.clone(), open.store.clone(), open.key());
        let (crew, patience) = (Crew::Inspections(open.domain()), Some(ANSWER_TIME));
        let question = Question { crew, subject: None, patience };
        let inspect = move || machine.inspect(&store, None);
        if let Some(Err(found)) = self.common.workers.ask(question, inspect).await {
            let problem;
            (problem, order.finding.loss) = Loss::of(&order.finding.wanted, key, found);
            self.leave_out(&mut order, problem);
        }
        order
    }

    /// Holds the stores that stay to their new sizes and paths, once nothing else can fail.
    pub async fn anchor_kept(&self, orders: &[Order]) {
        self.common.within(ANSWER_TIME, self.start_anchoring(orders)).await;
    }

    fn start_anchoring(&self, orders: &[Order]) -> impl Future + use<W> {
        let book = self.common.book.borrow();
        let anchorings = orders.iter().filter_map(|Order { finding, step, .. }| {
            let (Step::Keep(open), Some(spec)) = (step, finding.wanted.spec()) else { return None };
            let (before, served) = book.served_by(open.store.id)?;
            if (&before.spec()?.path, served.bytes()) == (&spec.path, open.bytes()) {
                return None;
            }
            let (common, opening) = (self.common.clone(), book.openings[&open.store.id].clone());
            let (machine, open, spec) = (common.folder.machine.clone(), open.clone(), spec.clone());
            Some(async move {
                let (_in_turn, crew) = (opening.anchoring.lock().await, Crew::Jobs(open.domain()));
                // It fails only for a store that has gone, as the next inspection finds.
                let anchor = move || drop(machine.anchor(&open.store, &spec, open.bytes()));
                common.workers.run(crew, anchor).await;
            })
        });
        self.common.side_by_side(anchorings)
    }
}

/// For each store that stays, and did not answer.
pub fn left_as_they_were(orders: &[Order]) -> Vec<Diagnostic> {
    let left = orders.iter().filter(|own| own.finding.silent && matches!(own.step, Step::Keep(_)));
    let explain = |order @ Order { finding, .. }: &Order| {
        let mut problem = silence(finding);
        problem.cause += ", so hosts see the size that it had";
        // Growth that has begun cannot be called back.
        if order.grows() {
            problem.cause += "; the file itself may still grow when it answers";
        }
        problem.cure += "; then reload, if it was to grow or be preallocated";
        finding.wanted.diagnostic(&problem)
    };
    left.map(explain).collect()
}

fn subject(finding: &Finding) -> Option<Subject> {
    Some(Subject::Path(finding.wanted.spec()?.path.clone()))
}

fn silence(finding: &Finding) -> Problem {
    finding.wanted.spec().map_or_else(folder_stalled, |spec| no_answer(&spec.path))
}
