//! Runs this target's [`Member`], one client of the cluster after another.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use backend::{Problem, ProblemKind};
use config::printable;
use group::timing::{PERIOD, SILENCE};
use group::{Board, Entry, Guests, Member, Order, Papers, Roster, Wishes};
use slog::{error, info, warn};
use tokio::sync::Notify;

use super::seats;
use super::standing::Standing;
use crate::catalog::Catalog;
use crate::volumes::{Front, Volumes};
use crate::workers::ANSWER_TIME;

/// While a seat waits for its store to close.
const PASSING_POLL: Duration = Duration::from_millis(10);
const CEPH_CURE: &str = "check `ceph status`, the network to the cluster, and this user's caps";

pub trait Cluster: Send + Sync {
    /// It may block. A client from an earlier call serves nothing from then on.
    fn connect(&self, nudge: Nudge) -> Result<Connection, Problem>;
}

#[non_exhaustive]
pub struct Connection {
    pub board: Arc<dyn Board>,
    /// The address of this target's last process, if that is known to have ended.
    pub predecessor: Option<String>,
}

/// For any thread to say that another member has changed something.
#[derive(Clone)]
pub struct Nudge(Arc<AtomicBool>, Arc<Notify>);

pub struct Group<W> {
    catalog: Rc<Catalog<W>>,
    volumes: Rc<Volumes<W>>,
    name: String,
    nudge: Nudge,
    /// Those that come from outside the catalog.
    wishes: RefCell<Wishes>,
    /// Every image is closed, whatever the book says.
    is_closed: Cell<bool>,
    had_lease: Cell<bool>,
    /// It outlasts the membership, since hosts keep their controllers.
    slot: Cell<Option<u16>>,
    /// The slots and papers of the others, as last published.
    published: RefCell<Vec<(u16, Arc<Papers>)>>,
    unconnected: RefCell<Option<Problem>>,
    logged: RefCell<Option<Problem>>,
}

impl Connection {
    pub fn new(board: Arc<dyn Board>, predecessor: Option<String>) -> Self {
        Self { board, predecessor }
    }
}

impl Nudge {
    pub fn send(&self) {
        self.0.store(true, SeqCst);
        self.1.notify_one();
    }
}

impl<W: Front> Group<W> {
    pub fn new(catalog: &Rc<Catalog<W>>, volumes: &Rc<Volumes<W>>, name: String) -> Rc<Self> {
        let (wishes, is_closed, had_lease, slot, published, unconnected, logged) =
            Default::default();
        let nudge = Nudge(Arc::default(), catalog.common.standing.wake.clone());
        let (catalog, volumes) = (catalog.clone(), volumes.clone());
        Rc::new(Self {
            catalog,
            volumes,
            name,
            nudge,
            wishes,
            is_closed,
            had_lease,
            slot,
            published,
            unconnected,
            logged,
        })
    }

    /// Once the first change has been adopted. It fails if the group refuses this target; if the
    /// cluster does not answer, it goes on trying apart. `was_member` is for an upgrade.
    pub async fn join(
        self: &Rc<Self>,
        cluster: Arc<dyn Cluster>,
        was_member: bool,
    ) -> Result<(), Problem> {
        let (common, standing) = (&self.catalog.common, self.standing());
        common.world.spawn(self.clone().run(cluster, was_member));
        common.world.spawn(self.volumes.follow_group());
        let has_seen = || standing.member().is_some_and(|own| own.roster().generation > 0);
        if common.until(ANSWER_TIME, || has_seen() || self.unconnected.borrow().is_some()).await
            && has_seen()
        {
            // A dead target with this name, or with an old configuration, must first be evicted.
            let is_decided =
                || standing.is_in_touch(common.world.now()) || self.objection().is_some();
            common.until(2 * SILENCE, is_decided).await;
        }
        self.objection().map_or(Ok(()), Err)
    }

    /// Ends once the namespaces that fall to this target at its start are served, or after a while.
    pub async fn await_share(&self) {
        let common = &self.catalog.common;
        let is_settled = || {
            let Some(member) = self.standing().member().filter(|own| own.number().is_some()) else {
                return true;
            };
            let mut wishes = Wishes::default();
            self.volumes.add_wishes(&mut wishes);
            seats::add_wishes(&self.catalog, &mut wishes);
            let owner = |uuid| member.roster().seats.get(uuid).map(|seat| seat.owner);
            let is_due = |uuid| owner(uuid).is_none_or(|own| own == member.number());
            !self.volumes.awaits_group()
                && wishes.wanted.iter().all(|(uuid, own)| own.size.is_some() || !is_due(uuid))
        };
        common.until(ANSWER_TIME, is_settled).await;
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn set_papers(&self, papers: Papers) {
        self.wishes.borrow_mut().papers = papers.into();
        self.standing().wake.notify_one();
    }

    /// A draining target gives its namespaces to any other that takes them.
    pub fn set_reach(&self, guests: Guests, is_draining: bool) {
        let mut wishes = self.wishes.borrow_mut();
        if (&wishes.guests, wishes.draining) != (&guests, is_draining) {
            (wishes.guests, wishes.draining) = (guests, is_draining);
            self.standing().is_draining.set(is_draining);
            self.standing().wake.notify_one();
        }
    }

    /// For a draining target. Returns how many seats it still has once none is passing, or `None`
    /// if that takes too long. One that is out of touch serves nothing.
    pub async fn await_handover(&self, patience: Duration) -> Option<usize> {
        let common = &self.catalog.common;
        let left = || {
            let member = self.standing().member().filter(|own| own.has_lease(common.world.now()));
            let Some(member) = member else { return Some(0) };
            let is_done =
                member.entry()?.standing == group::Standing::Draining && !member.is_passing();
            let seats = member.roster().seats.values();
            is_done.then(|| seats.filter(|seat| seat.owner == member.number()).count())
        };
        common.until(patience, || left().is_some()).await.then(left).flatten()
    }

    /// Once every image is closed. The others then need not wait for this target's silence.
    pub async fn leave(&self) {
        self.is_closed.set(true);
        self.standing().wake.notify_one();
        let common = &self.catalog.common;
        common.until(ANSWER_TIME, || !self.standing().is_in_touch(common.world.now())).await;
    }

    /// Its share of the controller IDs, once it has joined.
    pub fn slot(&self) -> Option<u16> {
        self.slot.get()
    }

    /// The last that was seen.
    pub fn roster(&self) -> Arc<Roster> {
        self.standing().roster()
    }

    /// The live members of a roster, but for this target.
    pub fn others<'a>(&self, roster: &'a Roster) -> impl Iterator<Item = &'a Entry> {
        roster.live().map(|(_, entry)| entry).filter(|entry| entry.name != self.name)
    }

    /// Why this target takes no full part.
    pub fn problem(&self) -> Option<Problem> {
        let out_of_touch = || {
            let failure = self.standing().member().and_then(|own| own.failure().map(String::from));
            let cause = match failure {
                Some(failure) => format!("cannot use the group's object: {failure}"),
                None => "this target is out of touch with its group".into(),
            };
            Problem::new(ProblemKind::Missing, cause, CEPH_CURE)
        };
        let is_in_touch = self.standing().is_in_touch(self.catalog.common.world.now());
        let unconnected = self.unconnected.borrow().clone();
        self.objection().or(unconnected).or_else(|| (!is_in_touch).then(out_of_touch))
    }

    fn objection(&self) -> Option<Problem> {
        let cause = format!(
            "the group refuses `{}`: {}",
            self.name,
            self.standing().member()?.objection()?
        );
        let cure = "give each target its own `ceph.name`, and all the same subsystems and Ceph pools; \
                    to change those, reload the running targets first";
        Some(Problem::new(ProblemKind::Unfit, cause, cure))
    }

    fn standing(&self) -> &Standing {
        &self.catalog.common.standing
    }

    async fn run(self: Rc<Self>, cluster: Arc<dyn Cluster>, was_member: bool) {
        let (common, mut last) = (&self.catalog.common, None::<Member>);
        while !self.is_closed.get() {
            let (cluster, nudge) = (cluster.clone(), self.nudge.clone());
            let connected = common.world.blocking(move || cluster.connect(nudge)).await;
            self.unconnected.replace(connected.as_ref().err().cloned());
            let Ok(Connection { board, predecessor }) = connected else {
                self.log_problem();
                common.world.sleep(2 * PERIOD).await;
                continue;
            };
            let member = match &last {
                Some(last) => last.successor(board.address()),
                None => Member::new(
                    self.name.clone(),
                    board.address(),
                    predecessor.into_iter().collect(),
                )
                .returning(was_member),
            };
            self.standing().member.replace(Some((member, board)));
            while let Some(pause) = self.step() {
                common.within(pause, self.standing().wake.notified()).await;
            }
            warn!(common.log, "this target has been fenced, and will join its group anew");
            last = self.standing().member.take().map(|own| own.0);
            self.standing().calls.borrow_mut().values_mut().for_each(|own| own.is_void = true);
            self.follow_seats();
        }
    }

    /// Returns when the next is due, unless this client is finished.
    fn step(self: &Rc<Self>) -> Option<Duration> {
        let now = self.catalog.common.world.now();
        let mut own = self.standing().member.borrow_mut();
        let (member, board) =
            own.as_mut().filter(|own| !own.0.is_ousted() && !own.1.is_expelled())?;
        if self.nudge.0.swap(false, SeqCst) {
            member.nudge();
        }
        while let Some(order) = member.next(now, || self.wishes()) {
            self.catalog.common.world.spawn(self.clone().carry_out(order, board.clone()));
        }
        let is_passing = member.is_passing() && member.has_lease(now);
        let pause =
            (member.deadline(now) - now).min(if is_passing { PASSING_POLL } else { PERIOD });
        let (roster, slot) = (member.roster().clone(), member.entry().map(|own| own.slot));
        drop(own);
        self.follow_seats();
        self.follow_roster(roster, slot);
        self.log_problem();
        Some(pause)
    }

    async fn carry_out(self: Rc<Self>, order: Order, board: Arc<dyn Board>) {
        let (world, own) = (&self.catalog.common.world, board.clone());
        let outcome = world.blocking(move || order.carry_out(&*own)).await;
        let mut member = self.standing().member.borrow_mut();
        if let Some((member, _)) = member.as_mut().filter(|own| Arc::ptr_eq(&own.1, &board)) {
            member.take_in(world.now(), outcome);
            self.standing().wake.notify_one();
        }
    }

    fn wishes(&self) -> Wishes {
        let (mut wishes, standing) = (self.wishes.borrow().clone(), self.standing());
        (wishes.date, wishes.announcements) =
            (self.catalog.common.world.date(), standing.announcements());
        wishes.leaving = self.is_closed.get();
        if wishes.leaving {
            return wishes;
        }
        self.volumes.add_wishes(&mut wishes);
        for (&number, needs) in standing.calls.borrow().iter().filter(|own| !own.1.is_void) {
            wishes.calls.insert(number, needs.names.clone());
            wishes.claims.extend(needs.claims.keys());
            wishes.wanted.extend(needs.claims.clone());
        }
        wishes.busy = standing.permits_out();
        seats::add_wishes(&self.catalog, &mut wishes);
        wishes
    }

    fn follow_seats(&self) {
        let (world, (lost, gained)) = (&self.catalog.common.world, self.standing().renew_permits());
        let has_lease = self.standing().is_in_touch(world.now());
        if self.catalog.is_stopping() {
            return;
        }
        if self.had_lease.replace(has_lease) && !has_lease {
            seats::give_up_all(&self.catalog);
        }
        lost.iter().for_each(|&uuid| seats::vacate(&self.catalog, uuid, has_lease));
        if !lost.is_empty() {
            drop(world.publish());
        }
        seats::hand_over_losses(&self.catalog);
        gained.iter().for_each(|&uuid| seats::occupy(&self.catalog, uuid));
        self.volumes.heed_group(has_lease, !gained.is_empty());
        seats::note_growth(&self.catalog);
    }

    fn follow_roster(&self, roster: Arc<Roster>, slot: Option<u16>) {
        let common = &self.catalog.common;
        let mut is_news = seats::follow_sizes(&self.catalog, &roster);
        if roster.generation > 0 && !Arc::ptr_eq(&roster, &self.roster()) {
            let before = self.standing().roster.replace(roster.clone());
            self.log_members(&before, &roster);
            let others: Vec<_> =
                self.others(&roster).map(|own| (own.slot, own.papers.clone())).collect();
            is_news |= self.published.replace(others.clone()) != others;
            is_news |= slot.is_some() && self.slot.replace(slot) != slot;
        }
        if is_news {
            drop(common.world.publish());
        }
    }

    fn log_members(&self, before: &Roster, now: &Roster) {
        let log = &self.catalog.common.log;
        for (_, entry) in now.members.iter().filter(|own| !before.members.contains_key(own.0)) {
            info!(log, "a target is in the group"; "target" => printable(&entry.name));
        }
        for (_, entry) in before.members.iter().filter(|own| !now.members.contains_key(own.0)) {
            info!(log, "a target has left the group"; "target" => printable(&entry.name));
        }
        let failover = now.last_failover.as_ref();
        if let Some(own) = failover
            .filter(|&own| before.generation > 0 && Some(own) != before.last_failover.as_ref())
        {
            warn!(log, "a target has been fenced, and its namespaces fail over";
                "target" => printable(&own.from), "namespaces" => own.namespaces);
        }
    }

    /// Being out of touch is no news before the first lease, nor after leaving.
    fn log_problem(&self) {
        let is_joining =
            |own: Ref<Member>| !own.has_had_lease() && own.objection().or(own.failure()).is_none();
        let problem = self.problem();
        if self.is_closed.get()
            || self.standing().member().is_some_and(is_joining)
            || self.logged.replace(problem.clone()) == problem
        {
            return;
        }
        match problem {
            Some(own) => {
                error!(self.catalog.common.log, "this target takes no full part in its group";
                "reason" => printable(&own.cause), "cure" => printable(&own.cure))
            }
            None => info!(self.catalog.common.log, "this target takes part in its group again"),
        }
    }
}
