//! The control plane's logic, with no I/O of its own: it joins the [`Target`] to the reactors,
//! and asks its caller for whatever needs the world.

mod barriers;
mod counting;
mod queues;
mod volumes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use controller::*;
use nvme::{Nqn, Nsid};

pub use counting::Snapshot;
pub use queues::RdmaQueue;

use crate::limiter::Limiter;
use crate::message::{Message, Order, Report};
use crate::{Backing, DeviceId, Inspection, Job, JobId, Mailbox, Platform, ReactorHandle};

/// The reactor that has the RDMA admin queues, so that no load of I/O can delay a Keep Alive.
const ADMIN_REACTOR: usize = 0;
/// Reports taken in one turn, so that a flood cannot keep timers and signals waiting.
const REPORTS_PER_TURN: usize = 4096;

/// What the caller must do or know.
pub enum Output {
    /// The reactor is ready for this RDMA connection.
    Accept(QueueId),
    /// Tell the host of this RDMA connection that it has ended.
    HangUp(QueueId),
    /// Nothing of this queue is left.
    Gone(QueueId),
    Task(Task),
    Report(Event),
    Counted(u64, Snapshot),
    /// The change with this number is in force. False if a disk still had commands from before.
    Settled(u64, bool),
    /// No reactor uses the store any more. Dropping it may block.
    Retired(Arc<Backing>),
}

/// Work that may block, and the call that reports its end.
pub enum Task {
    /// [`Control::job_done`].
    Job(JobId, Arc<Backing>, Job),
    /// [`Target::stored`].
    Store { ticket: Ticket, subsystem: Nqn, nsid: Nsid, record: Option<Vec<u8>> },
    /// [`Target::flushed`].
    Flush(Ticket, Vec<Arc<Backing>>),
    /// [`Target::health`], with the logs of these devices added to it.
    Health(Ticket, Health, Vec<(Arc<Backing>, Health)>),
}

struct Served {
    names: (Nqn, Nqn),
    deadline_ns: Arc<AtomicU64>,
    attached: BTreeMap<Nsid, Attachment>,
}

pub struct Control<P: Platform> {
    /// After a direct call, [`turn`](Self::turn) carries out what it asks for.
    pub target: Target,
    reactors: Vec<queues::Lane<P>>,
    events: Arc<Mailbox<crate::Event<P>>>,
    queues: BTreeMap<QueueId, queues::Connection>,
    /// The closed RDMA queues that await their last receive.
    draining: BTreeMap<QueueId, Time>,
    leaving_devices: BTreeSet<DeviceId>,
    controllers: BTreeMap<ControllerId, Served>,
    volumes: BTreeMap<VolumeId, volumes::Volume>,
    /// By subsystem and host.
    limiters: BTreeMap<(Nqn, Nqn), Arc<Limiter>>,
    /// Volumes on which some host has lost or changed rights since this was last cleared.
    touched: BTreeSet<VolumeId>,
    barriers: barriers::Barriers,
    counts: BTreeMap<u64, counting::Count>,
    outputs: VecDeque<Output>,
    inspections: VecDeque<Inspection>,
    now: Time,
    last_number: u64,
}

impl<P: Platform> Control<P> {
    /// The first reactor takes the RDMA admin queues, and the rest all others.
    pub fn new(
        seed: [u8; 32],
        reactors: Vec<ReactorHandle<P>>,
        events: Arc<Mailbox<crate::Event<P>>>,
    ) -> Self {
        assert!(reactors.len() > 1);
        Self {
            target: Target::new(seed),
            reactors: reactors.into_iter().map(queues::Lane::new).collect(),
            events,
            queues: BTreeMap::new(),
            draining: BTreeMap::new(),
            leaving_devices: BTreeSet::new(),
            controllers: BTreeMap::new(),
            volumes: BTreeMap::new(),
            limiters: BTreeMap::new(),
            touched: BTreeSet::new(),
            barriers: barriers::Barriers::default(),
            counts: BTreeMap::new(),
            outputs: VecDeque::new(),
            inspections: VecDeque::new(),
            now: Time::ZERO,
            last_number: 0,
        }
    }

    /// Takes the reactors' reports, expires what is due, and sends what follows from every call
    /// since the last turn.
    pub fn turn(&mut self, now: Time) {
        self.now = now;
        self.carry_out();
        for _ in 0..REPORTS_PER_TURN {
            let Some(crate::Event(report)) = self.events.pop() else { break };
            self.take(report);
            self.carry_out();
        }
        if self.target.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.target.tick(now);
        }
        self.expire_barriers();
        self.expire_draining();
        self.carry_out();
        self.reactors.iter_mut().for_each(queues::Lane::wake);
    }

    /// When a turn is next needed, if the events' descriptor does not signal before.
    pub fn next_deadline(&self) -> Option<Time> {
        let backlog = (self.events.backlog() > 0).then_some(self.now);
        let deadlines = [self.target.next_deadline(), self.barriers.next_deadline(), backlog];
        deadlines.into_iter().flatten().chain(self.draining.values().copied()).min()
    }

    pub fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Only a store that has an [anchor](crate::storage::anchor) is asked about.
    pub fn next_inspection(&mut self) -> Option<Inspection> {
        self.inspections.pop_front()
    }

    pub fn job_done(&mut self, job: JobId, result: Result<(), i32>) {
        self.reactors[job.reactor].send(Message::Order(Order::JobDone(job.request, result)));
    }

    /// Tells the reactors to return.
    pub fn stop(&mut self) {
        for lane in &mut self.reactors {
            lane.send(Message::Stop);
            lane.wake();
        }
    }

    fn take(&mut self, report: Report<P>) {
        match report {
            Report::Command { tag, command, length, data } => {
                self.target.command(tag, &command, length, &data, self.now)
            }
            Report::Failed(queue, command, status) => {
                self.target.command_failed(queue, &command, status)
            }
            Report::Opened(queue) => self.opened(queue),
            Report::Lost(queue, reason) => self.target.queue_closed(queue, &reason, self.now),
            Report::Closed(queue) => self.closed(queue),
            Report::Drained(queue, qp) => {
                drop(qp);
                self.destroyed(queue);
            }
            Report::DeviceRemoved(fabric) => drop(fabric),
            Report::Retired(backing) => self.outputs.push_back(Output::Retired(backing)),
            Report::Reached(barrier, volume) => self.reached(barrier, volume),
            Report::WantBarrier(job, volume, extent) => {
                self.want_barrier(barriers::Owner::Fused(job), volume, extent)
            }
            Report::DoneWithBarrier(volume) => self.lift(volume),
            Report::FencesDown => self.broadcast(Order::Recheck),
            Report::Job(id, backing, job) => {
                self.outputs.push_back(Output::Task(Task::Job(id, backing, job)))
            }
            Report::Inspect(inspection) => self.inspections.push_back(inspection),
            Report::Counted(number, counters, usage) => self.counted(number, counters, usage),
        }
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.target.next_action() {
            self.act(action);
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Complete { tag, status, result, data } => {
                self.order(tag.queue, Order::Complete { tag, status, result, data });
            }
            Action::Connected { queue, qid, entries, sq_flow_control } => {
                self.order(queue, Order::Connected { queue, qid, entries, sq_flow_control });
                self.connected(queue, qid);
            }
            Action::Serve { queue, controller } => self.serve(queue, controller),
            Action::Disconnect { queue } => self.disconnect(queue),
            Action::AddController { controller, host, subsystem } => {
                self.add_controller(controller, (subsystem, host))
            }
            Action::RemoveController { controller } => self.remove_controller(controller),
            Action::Attach { controller, changes } => self.attach(controller, changes),
            Action::KeepAlive { controller, deadline } => {
                let ns = deadline.map_or(u64::MAX, |deadline| deadline.as_nanos() as u64);
                self.controllers
                    .get(&controller)
                    .inspect(|served| served.deadline_ns.store(ns, Relaxed));
            }
            Action::RaiseBarrier { ticket, volume } => {
                self.want_barrier(barriers::Owner::Target(ticket), volume, io::Extent::ALL);
            }
            Action::LiftBarrier { ticket } => self.withdraw(ticket),
            Action::AbortCommands { volume, controllers } => {
                self.broadcast(Order::Abort(volume, controllers.into()))
            }
            Action::StoreReservations { ticket, subsystem, nsid, record } => {
                self.outputs.push_back(Output::Task(Task::Store {
                    ticket,
                    subsystem,
                    nsid,
                    record,
                }));
            }
            Action::Flush { ticket, volumes } => {
                self.outputs
                    .push_back(Output::Task(Task::Flush(ticket, self.backings(volumes).collect())));
            }
            Action::QueryHealth { ticket, volumes } => self.query_health(ticket, volumes),
            Action::Report(event) => self.outputs.push_back(Output::Report(event)),
        }
    }

    /// To every reactor that serves I/O.
    fn broadcast(&mut self, order: Order) {
        for lane in &mut self.reactors[ADMIN_REACTOR + 1..] {
            lane.send(Message::Order(order.clone()));
        }
    }

    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}
