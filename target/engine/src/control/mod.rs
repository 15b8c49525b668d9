//! The control plane's logic, with no I/O of its own: it joins the [`Target`] to the reactors,
//! and asks its caller for whatever needs the world.

mod barriers;
mod connections;
mod controllers;
mod counting;
pub mod output;
mod pairs;
mod reactors;
mod stalls;
mod stores;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use backend::{Changes, Store};
use controller::io::Extent;
use controller::{Action, Geometry, QueueId, StoreId, Subsystem, Target, Time, Topology};
use nvme::{Nqn, Qid};

use self::barriers::{Barriers, Purpose, Verdict};
use self::connections::Connections;
use self::controllers::Controllers;
use self::counting::Counting;
use self::output::{Output, Task};
use self::reactors::Reactors;
use self::stalls::Stalls;
use self::stores::{Stores, writable};
use crate::fabric::{Chore, Fabric};
use crate::limiter::Rate;
use crate::limits::EAGER_NAMESPACES;
use crate::mailbox::Mailbox;
use crate::message::{
    DeviceId, Event, Inspection, JobId, Message, Order, RdmaQueue, ReactorHandle, Report, Stall,
};
use crate::platform::Platform;
use crate::ring::{Ring, Tls};

/// Reports taken in one turn, so that a flood cannot keep timers and signals waiting.
const REPORTS_PER_TURN: usize = 4096;

pub struct Control<P: Platform> {
    /// After a direct call, [`turn`](Self::turn) carries out what it asks for.
    pub target: Target,
    reactors: Reactors<P>,
    events: Arc<Mailbox<Event<P>>>,
    connections: Connections<P>,
    controllers: Controllers,
    stores: Stores,
    barriers: Barriers,
    counting: Counting,
    stalls: Stalls,
    /// For each store that was replaced: by which, and the reactors that may still name it.
    successors: BTreeMap<StoreId, (StoreId, usize)>,
    /// For each job that is out, whether it has been cancelled.
    jobs: BTreeMap<JobId, Arc<AtomicBool>>,
    outputs: VecDeque<Output>,
    inspections: VecDeque<Inspection>,
    now: Time,
}

impl<P: Platform> Control<P> {
    /// The first reactor takes the RDMA admin queues, and the rest all others.
    pub fn new(
        seed: [u8; 32],
        reactors: Vec<ReactorHandle<P>>,
        events: Arc<Mailbox<Event<P>>>,
    ) -> Self {
        let mut target = Target::new(seed);
        target.attach_on_demand(EAGER_NAMESPACES);
        Self {
            target,
            reactors: Reactors::new(reactors),
            events,
            connections: Connections::new(),
            controllers: Controllers::default(),
            stores: Stores::default(),
            barriers: Barriers::default(),
            counting: Counting::default(),
            stalls: Stalls::default(),
            successors: BTreeMap::new(),
            jobs: BTreeMap::new(),
            outputs: VecDeque::new(),
            inspections: VecDeque::new(),
            now: Time::ZERO,
        }
    }

    /// Takes the reactors' reports, expires what is due, and sends what follows from every call
    /// since the last turn.
    pub fn turn(&mut self, now: Time) {
        self.now = now;
        self.carry_out();
        for _ in 0..REPORTS_PER_TURN {
            let Some(Event(report)) = self.events.pop() else { break };
            self.take(report);
            self.carry_out();
        }
        self.act_on_stalls();
        if self.target.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.target.tick(now);
        }
        while let Some(verdict) = self.barriers.expire(&mut self.reactors, now) {
            self.pass_on(verdict);
        }
        self.connections.pairs.expire(&mut self.reactors, now);
        self.carry_out();
        self.counting.start_queries(&mut self.reactors, now);
        self.reactors.wake();
    }

    /// When a turn is next needed, if the events' descriptor does not signal before.
    pub fn next_deadline(&self) -> Option<Time> {
        let backlog = (self.events.backlog() > 0).then_some(self.now);
        let own = [
            self.barriers.next_deadline(),
            self.connections.pairs.next_deadline(),
            self.counting.next_deadline(),
            backlog,
        ];
        own.into_iter().flatten().chain(self.target.next_deadline()).min()
    }

    pub fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Only a store that has an [anchor](Store::anchor) is asked about.
    pub fn next_inspection(&mut self) -> Option<Inspection> {
        self.inspections.pop_front()
    }

    /// It is set once the job's host has gone. One that has not begun then ends with `ECANCELED`.
    pub fn cancellation(&self, job: JobId) -> Arc<AtomicBool> {
        self.jobs.get(&job).cloned().unwrap_or_default()
    }

    /// After this long, a stalled store's commands get a path error. By default they never do.
    pub fn set_stall_deadline(&mut self, deadline: Option<Duration>) {
        let deadline_ns = deadline.map_or(u64::MAX, |own| own.as_nanos().max(1) as u64);
        self.reactors.send_all(|| Message::StallDeadline(deadline_ns));
    }

    pub fn stall(&self, store: StoreId) -> Option<Stall> {
        self.stalls.of(store)
    }

    /// A store whose [`stall`](Self::stall) has changed.
    pub fn next_stall(&mut self) -> Option<(StoreId, Option<Stall>)> {
        self.stalls.next()
    }

    /// Ends a store's commands with a path error now, as its stall deadline would.
    pub fn give_up(&mut self, store: StoreId) {
        self.reactors.broadcast(Order::GiveUp(store));
    }

    pub fn job_done(&mut self, job: JobId, result: Result<(), i32>) {
        self.jobs.remove(&job);
        self.reactors.order(job.reactor, Order::JobDone(job.request, result));
    }

    /// Adds a store, or changes its size or limit. It must come before a topology that names it.
    pub fn set_store(&mut self, store: &Arc<Store>, geometry: Geometry, rate: Rate) {
        store.protection().inspect(|&own| self.target.set_protection(store.id, own));
        if let Some(order) = self.stores.set(store, geometry, rate) {
            self.reactors.broadcast(order);
        }
    }

    /// Serves `topology`, and retires the stores that it does not name. `rates` are by subsystem
    /// and host. Returns the number that [`Output::Settled`] will have.
    pub fn apply(
        &mut self,
        topology: Topology,
        rates: BTreeMap<(Nqn, Nqn), Rate>,
        now: Time,
    ) -> u64 {
        self.begin_change(now);
        let writable = writable(&topology.subsystems);
        self.target.apply(topology, now);
        self.carry_out();
        self.controllers.set_rates(&mut self.reactors, rates);
        self.settle(self.stores.ids(), &writable)
    }

    /// As [`apply`](Self::apply), for [`Target::amend`](controller::Target::amend). The limits of
    /// hosts stay as they are.
    pub fn amend(&mut self, nqn: &Nqn, subsystem: Option<Subsystem>, now: Time) -> u64 {
        self.begin_change(now);
        let (writable, mut stores) = (writable(subsystem.as_slice()), self.target.stores_of(nqn));
        stores.extend(writable.keys());
        self.target.amend(nqn, subsystem, now);
        self.carry_out();
        self.settle(stores, &writable)
    }

    /// From the next barrier on, every write to the store is marked there.
    pub fn track(&mut self, store: StoreId, changes: Option<Arc<Changes>>) {
        self.reactors.broadcast(Order::Track(store, changes));
    }

    /// Keeps commands from these stores until [`release`](Self::release), which must follow.
    /// Returns the number that [`Output::Settled`] will have once none is left at any of them.
    pub fn hold(&mut self, stores: &[StoreId], now: Time) -> u64 {
        self.barriers.hold(&mut self.reactors, stores.iter().copied().collect(), now)
    }

    pub fn release(&mut self, hold: u64) {
        if self.barriers.release(&mut self.reactors, hold) {
            self.outputs.push_back(Output::Settled(hold, false));
        }
    }

    /// Under a hold that has settled, sends a store's waiting and later commands to another with the
    /// same contents, and retires it. A topology that names the new one must follow at once.
    pub fn replace_store(&mut self, id: StoreId, new: &Arc<Store>) {
        let Some(old) = self.stores.replace(id, new) else { return };
        self.reactors.broadcast(Order::ReplaceStore(id, new.clone()));
        self.barriers.pass_line_on(id, new.id);
        self.successors.insert(id, (new.id, self.reactors.for_io().len()));
        self.stalls.forget(id);
        self.outputs.push_back(Output::Retired(old));
    }

    /// Returns the number that [`Output::Counted`] will have.
    pub fn count(&mut self) -> u64 {
        self.counting.start(&mut self.reactors, None)
    }

    /// As [`count`](Self::count), but of no flow: it shows that every reactor turns.
    pub fn ping(&mut self) -> u64 {
        self.counting.start(&mut self.reactors, Some([].into()))
    }

    /// Tells the reactors to return.
    pub fn stop(&mut self) {
        self.reactors.send_all(|| Message::Stop);
        self.reactors.wake();
    }

    /// Gives one reactor its share of a device.
    pub fn add_device(&mut self, reactor: usize, id: DeviceId, fabric: P::Fabric) {
        self.reactors.add_device(reactor, id, fabric);
    }

    /// Closes the device's queues, and then drops all that the reactors have of it.
    pub fn remove_device(&mut self, id: DeviceId, reason: &str, now: Time) {
        let pairs = &mut self.connections.pairs;
        pairs.on(id).for_each(|queue| self.target.queue_closed(queue, reason, now));
        pairs.remove_device(&mut self.reactors, id);
    }

    /// The reactor for an RDMA queue: the least loaded, and of those a `near` one. `None` if no
    /// completion queue has room for its `claim` of sends and receives, since a full one loses
    /// completions.
    pub fn place(
        &self,
        device: DeviceId,
        qid: Qid,
        claim: u32,
        near: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        self.reactors.place_rdma(device, qid, claim, near)
    }

    /// Holds a [`place`](Self::place) while the queue's pair is made on another thread. Then comes
    /// [`open_rdma`](Self::open_rdma), even if the queue has closed by then, or else
    /// [`pair_destroyed`](Self::pair_destroyed).
    pub fn reserve_rdma(&mut self, queue: QueueId, reactor: usize, device: DeviceId, claim: u32) {
        self.connections.reserve_rdma(&mut self.reactors, queue, reactor, (device, claim));
    }

    /// `queue` comes from [`Target::admit`], and `reactor` from [`place`](Self::place).
    pub fn open_rdma(&mut self, queue: QueueId, reactor: usize, rdma: RdmaQueue<P>) {
        self.outputs.extend(self.connections.open_rdma(&mut self.reactors, queue, reactor, rdma));
    }

    /// Leaves what waits for a device's firmware to the caller, who takes each
    /// [`next_chore`](Self::next_chore) to another thread. By default a reactor fails its pairs,
    /// and [`turn`](Self::turn) destroys them. It must come before the first RDMA queue.
    pub fn delegate_chores(&mut self) {
        self.connections.pairs.delegate();
    }

    pub fn next_chore(&mut self) -> Option<Chore<P::Fabric>> {
        self.connections.pairs.next_chore()
    }

    pub fn pair_failed(&mut self, queue: QueueId, qp: <P::Fabric as Fabric>::Qp, now: Time) {
        self.connections.pairs.failed(&mut self.reactors, queue, qp, now);
    }

    /// Or it could not be made.
    pub fn pair_destroyed(&mut self, queue: QueueId) {
        self.outputs.extend(self.connections.forget(&mut self.reactors, queue));
    }

    pub fn open_tcp(&mut self, queue: QueueId, socket: <P::Ring as Ring>::Socket) {
        self.connections.open_tcp(&mut self.reactors, queue, socket, None);
    }

    /// For a socket that the kernel encrypts, after [`Target::secure`].
    pub fn open_tls(
        &mut self,
        queue: QueueId,
        socket: <P::Ring as Ring>::Socket,
        tls: Box<dyn Tls>,
    ) {
        self.connections.open_tcp(&mut self.reactors, queue, socket, Some(tls));
    }

    /// The device will complete no more shared receives for this pair.
    pub fn last_wqe_reached(&mut self, queue: QueueId) {
        self.connections.pairs.last_wqe_reached(&mut self.reactors, queue);
    }

    /// Queues of which anything is left.
    pub fn queue_count(&self) -> usize {
        self.connections.count()
    }

    /// Whether a queue that is gone has left a socket, which waits a moment for its host to close.
    pub fn has_lingering_sockets(&self) -> bool {
        self.reactors.has_lingering_sockets()
    }

    fn retired(&mut self, store: Arc<Store>) {
        if let Some((_, left)) = self.successors.get_mut(&store.id) {
            *left -= 1;
            self.successors.retain(|_, (_, left)| *left > 0);
        }
        self.outputs.push_back(Output::Retired(store));
    }

    fn begin_change(&mut self, now: Time) {
        self.now = now;
        self.carry_out();
        self.controllers.take_touched();
    }

    /// Of `stores`, those that `writable` does not name are retired.
    fn settle(&mut self, stores: Vec<StoreId>, writable: &BTreeMap<StoreId, bool>) -> u64 {
        let mut touched = self.controllers.take_touched();
        // Even with no host attached, one that has gone may have writes at the store.
        let closes =
            |id: &&StoreId| self.stores.set_writable(**id, writable.get(id) == Some(&true));
        touched.extend(stores.iter().filter(closes));
        let number = self.barriers.settle(&mut self.reactors, touched, self.now);
        for &id in stores.iter().filter(|id| !writable.contains_key(id)) {
            let Some(store) = self.stores.remove(id) else { continue };
            self.reactors.broadcast(Order::RemoveStore(id));
            self.stalls.forget(id);
            self.outputs.push_back(Output::Retired(store));
        }
        number
    }

    fn take(&mut self, report: Report<P>) {
        let Self { target, reactors, connections, barriers, outputs, now, .. } = self;
        match report {
            Report::Command { tag, command, length, data } => {
                target.command(tag, &command, length, &data, *now)
            }
            Report::Failed(queue, command, status) => {
                target.command_failed(queue, &command, status)
            }
            Report::Opened(queue) => {
                outputs.extend(connections.is_open(queue).then_some(Output::Accept(queue)))
            }
            Report::Lost(queue, reason) => target.queue_closed(queue, &reason, *now),
            Report::Closed(queue) => outputs.extend(connections.closed(reactors, queue, *now)),
            Report::FailPair(queue, qp) => _ = connections.pairs.add_chore(Chore::Fail(queue, qp)),
            Report::Drained(queue, qp) => outputs.extend(connections.drained(reactors, queue, qp)),
            Report::DeviceRemoved(fabric) => _ = connections.pairs.add_chore(Chore::Close(fabric)),
            Report::Retired(store) => self.retired(store),
            Report::Reached(barrier, store) => {
                barriers.reached(reactors, barrier, store).inspect(|&own| self.pass_on(own));
            }
            Report::WantBarrier(job, store, extent) => {
                let store = self.successors.get(&store).map_or(store, |&(own, _)| own);
                barriers.want(reactors, Purpose::Fused(job), (store, extent), *now)
            }
            Report::DoneWithBarrier(store) => barriers.lift(reactors, store),
            Report::FencesDown(store) => reactors.broadcast(Order::Recheck([store].into())),
            Report::WantFlow(queue, nsid) => {
                connections.controller(queue).inspect(|&own| target.attach(own, nsid));
                self.carry_out();
                self.connections.order(&mut self.reactors, queue, Order::Resume(queue));
            }
            Report::Stall(reactor, store, stall) => {
                self.stores.get([store]).iter().for_each(|_| self.stalls.set(reactor, store, stall))
            }
            Report::CancelJob(id) => {
                self.jobs.get(&id).iter().for_each(|own| own.store(true, Relaxed))
            }
            Report::Job(id, store, job) => {
                self.jobs.insert(id, Arc::default());
                outputs.push_back(Output::Task(Task::Job(id, store, job)))
            }
            Report::Inspect(inspection) => self.inspections.push_back(inspection),
            Report::Counted(number, counts, usage) => {
                outputs.extend(self.counting.add((number, counts, usage), &self.stores, *now))
            }
        }
    }

    /// All at once, since each round tells every controller.
    fn act_on_stalls(&mut self) {
        let verdicts = self.stalls.take_verdicts();
        // First, so that no new command takes the place of one that is given up.
        verdicts.iter().for_each(|(&store, &overdue)| self.target.set_stalled(store, overdue));
        self.carry_out();
        for (store, _) in verdicts.into_iter().filter(|&(_, overdue)| overdue) {
            self.reactors.broadcast(Order::GiveUp(store));
        }
    }

    fn pass_on(&mut self, (purpose, in_time): Verdict) {
        match purpose {
            Purpose::Reservation(ticket) => self.target.barrier_reached(ticket, in_time),
            Purpose::Fused(job) => {
                self.reactors.order(job.reactor, Order::Grant(job.request, in_time))
            }
            Purpose::Change(number) | Purpose::Hold(number) => {
                self.outputs.push_back(Output::Settled(number, in_time))
            }
        }
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.target.next_action() {
            self.act(action);
        }
    }

    fn act(&mut self, action: Action) {
        let Self { reactors, connections, controllers, stores, barriers, outputs, .. } = self;
        match action {
            Action::Complete { tag, status, result, data } => connections.order(
                reactors,
                tag.queue,
                Order::Complete { tag, status, result, data },
            ),
            Action::Connected { queue, qid, entries, sq_flow_control } => {
                let order = Order::Connected { queue, qid, entries, sq_flow_control };
                connections.order(reactors, queue, order);
                if qid == Qid::ADMIN {
                    connections.became_admin(reactors, queue);
                }
            }
            Action::Serve { queue, controller } => connections.serve(reactors, queue, controller),
            Action::Disconnect { queue } => {
                let written = stores.get(controllers.stores(connections.controller(queue)));
                outputs.extend(connections.close(reactors, queue, written));
            }
            Action::AddController { controller, host, subsystem } => {
                controllers.add(reactors, controller, (subsystem, host))
            }
            Action::RemoveController { controller } => controllers.remove(reactors, controller),
            Action::Attach { controller, changes } => {
                controllers.attach(reactors, controller, changes)
            }
            Action::KeepAlive { controller, deadline } => {
                controllers.keep_alive(controller, deadline)
            }
            Action::RaiseBarrier { ticket, volume: store } => barriers.want(
                reactors,
                Purpose::Reservation(ticket),
                (store, Extent::ALL),
                self.now,
            ),
            Action::LiftBarrier { ticket } => {
                barriers.withdraw(reactors, Purpose::Reservation(ticket));
            }
            Action::AbortCommands { volume: store, controllers } => {
                reactors.broadcast(Order::Abort(store, controllers.into()))
            }
            Action::StoreReservations { ticket, subsystem, nsid, record } => {
                outputs.push_back(Output::Task(Task::Store { ticket, subsystem, nsid, record }))
            }
            Action::Flush { ticket, volumes: ids } => {
                outputs.push_back(Output::Task(Task::Flush(ticket, stores.get(ids))))
            }
            Action::QueryHealth { ticket, volumes: ids } => self.counting.query(ticket, ids),
            Action::Report(event) => outputs.push_back(Output::Report(event)),
        }
    }
}
