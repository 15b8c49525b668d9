//! The control thread's way to the reactors. A turn follows whatever is asked of them, and each
//! answer goes to the task that waits for it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::os::fd::AsRawFd;
use std::time::Duration;

use controller::{ControllerId, ControllerView, KeysUsed, QueueId, StoreId, Subsystem, Topology};
use engine::{Chore, Control, Inspection, Linux, Output, Rate, Snapshot, Stall, Verbs, monotonic};
use memory::Memory;
use nvme::{Nqn, Nsid};
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, oneshot};

const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// What the control plane needs of a reactor's pool, to register it with a device.
pub struct PoolHandle {
    pub memory: Memory,
    pub small_buffers: u32,
    pub numa_node: Option<u32>,
}

pub struct Reactors {
    control: RefCell<Control<Linux>>,
    pools: Vec<PoolHandle>,
    turn_wanted: Notify,
    counts: Answers<Snapshot>,
    changes: Answers<bool>,
}

impl Reactors {
    pub fn new(control: Control<Linux>, pools: Vec<PoolHandle>) -> Self {
        let (turn_wanted, counts, changes) = Default::default();
        Self { control: control.into(), pools, turn_wanted, counts, changes }
    }

    /// By reactor. The first is for admin queues.
    pub fn pools(&self) -> &[PoolHandle] {
        &self.pools
    }

    pub fn controllers(&self) -> Vec<ControllerView> {
        self.control.borrow().target.controllers()
    }

    pub fn keys_used(&self, controller: ControllerId) -> KeysUsed {
        self.control.borrow().target.keys_used(controller)
    }

    pub fn is_open(&self, queue: QueueId) -> bool {
        self.control.borrow().target.is_open(queue)
    }

    pub fn shows(&self, controller: ControllerId, nsid: Nsid) -> bool {
        self.control.borrow().target.shows(controller, nsid)
    }

    pub fn queue_count(&self) -> usize {
        self.control.borrow().queue_count()
    }

    pub fn has_lingering_sockets(&self) -> bool {
        self.control.borrow().has_lingering_sockets()
    }

    /// Whatever `act` asks of the engine is sent soon after.
    pub fn ask<T>(&self, act: impl FnOnce(&mut Control<Linux>) -> T) -> T {
        self.turn_wanted.notify_one();
        act(&mut self.control.borrow_mut())
    }

    pub fn queue_closed(&self, queue: QueueId, reason: &str) {
        self.ask(|control| control.target.queue_closed(queue, reason, monotonic()));
    }

    /// Only Identify reads this, so it needs no turn.
    pub fn set_allocated(&self, store: StoreId, bytes: u64) {
        self.control.borrow_mut().target.set_allocated(store, bytes);
    }

    /// Ends once every reactor has answered.
    pub async fn count(&self) -> Snapshot {
        self.counts.expect(self.ask(Control::count)).await
    }

    /// Ends once every reactor has answered, and costs them nothing.
    pub async fn ping(&self) {
        self.counts.expect(self.ask(Control::ping)).await;
    }

    pub fn stall(&self, store: StoreId) -> Option<Stall> {
        self.control.borrow().stall(store)
    }

    /// A store whose [`stall`](Self::stall) has changed.
    pub fn next_stall(&self) -> Option<StoreId> {
        Some(self.control.borrow_mut().next_stall()?.0)
    }

    /// Asks at once. The future ends when the topology is in force, with false if a stalled disk
    /// still has commands from before.
    pub fn apply(
        &self,
        topology: Topology,
        rates: BTreeMap<(Nqn, Nqn), Rate>,
    ) -> impl Future<Output = bool> + use<> {
        self.changes.expect(self.ask(|control| control.apply(topology, rates, monotonic())))
    }

    /// As [`apply`](Self::apply), for one subsystem.
    pub fn amend(
        &self,
        nqn: &Nqn,
        subsystem: Option<Subsystem>,
    ) -> impl Future<Output = bool> + use<> {
        self.changes.expect(self.ask(|control| control.amend(nqn, subsystem, monotonic())))
    }

    /// The future ends once the stores have no command left, with false if that took too long.
    pub fn hold(&self, stores: &[StoreId]) -> (u64, impl Future<Output = bool> + use<>) {
        let number = self.ask(|control| control.hold(stores, monotonic()));
        (number, self.changes.expect(number))
    }

    pub fn hosts_using(&self, nqn: &Nqn, nsid: Nsid) -> Vec<Nqn> {
        self.control.borrow().target.hosts_using(nqn, nsid).into_iter().collect()
    }

    pub fn turn(&self) {
        self.control.borrow_mut().turn(monotonic());
    }

    pub fn next_output(&self) -> Option<Output> {
        self.control.borrow_mut().next_output()
    }

    pub fn next_chore(&self) -> Option<Chore<Verbs>> {
        self.control.borrow_mut().next_chore()
    }

    pub fn next_inspection(&self) -> Option<Inspection> {
        self.control.borrow_mut().next_inspection()
    }

    pub fn counted(&self, number: u64, snapshot: Snapshot) {
        self.counts.give(number, snapshot);
    }

    pub fn settled(&self, number: u64, in_time: bool) {
        self.changes.give(number, in_time);
    }

    /// Ends when a turn is due. `events` is the mailbox that the reactors report to.
    pub async fn next_turn(&self, events: &AsyncFd<impl AsRawFd>) {
        let deadline = self.control.borrow().next_deadline();
        let wait = deadline.map_or(LONGEST_SLEEP, |deadline| deadline.saturating_sub(monotonic()));
        if wait.is_zero() {
            return tokio::task::yield_now().await;
        }
        tokio::select! {
            Ok(mut guard) = events.readable() => guard.clear_ready(),
            () = self.turn_wanted.notified() => {}
            () = tokio::time::sleep(wait) => {}
        }
    }
}

/// The tasks that wait for the engine, by the number that it gave their question.
#[derive(Default)]
struct Answers<T>(RefCell<HashMap<u64, oneshot::Sender<T>>>);

impl<T: Default> Answers<T> {
    fn expect(&self, number: u64) -> impl Future<Output = T> + use<T> {
        let (tell, told) = oneshot::channel();
        self.0.borrow_mut().insert(number, tell);
        async { told.await.unwrap_or_default() }
    }

    fn give(&self, number: u64, answer: T) {
        // Not every asker stays for the answer.
        let _ = self.0.borrow_mut().remove(&number).map(|tell| tell.send(answer));
    }
}
