//! One process of the target: the shipped catalog, control and reactors, joined as the daemon
//! joins them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use backend::Job;
use catalog::Catalog;
use config::Namespace;
use controller::{StoreId, Topology};
use engine::{Control, Mailbox, Output, Reactor, ReactorHandle, Task};
use memory::Pool;
use tokio::sync::oneshot;

use super::disks::REACTORS;
use super::executor::Executor;
use super::folder::STATE;
use super::machine::Machine;
use super::namespace_oracle::Published;
use super::ring::{OnStores, Operation, StoreRing};
use super::setup::Setup;
use crate::ring::SimRing;
use crate::system::{Settings, topology};
use crate::world::{Node, Shared, World};

pub struct Process {
    pub setup: Rc<Setup>,
    pub executor: Rc<Executor>,
    pub catalog: Rc<Catalog<Link>>,
    pub control: RefCell<Control<OnStores>>,
    /// Of it, only the sockets and the reactors' memory are used.
    pub network: Shared,
    /// As last adopted.
    pub namespaces: RefCell<Vec<Namespace>>,
    reactors: RefCell<Vec<Reactor<OnStores>>>,
    submitted: Rc<RefCell<Vec<Operation>>>,
    changes: RefCell<BTreeMap<u64, oneshot::Sender<bool>>>,
    /// With no namespace.
    topology: Topology,
}

/// The catalog's way back to the process that owns it.
pub struct Link {
    setup: Rc<Setup>,
    executor: Rc<Executor>,
    process: Weak<Process>,
}

impl catalog::World for Link {
    fn now(&self) -> Duration {
        self.setup.computer.now()
    }

    fn sleep(&self, time: Duration) -> impl Future<Output = ()> {
        self.executor.sleep(time)
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.executor.spawn(task);
    }

    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> {
        self.executor.blocking(work)
    }

    fn publish(&self) -> impl Future<Output = bool> + 'static {
        let settled = self.process.upgrade().expect("its tasks end with it").publish();
        async { settled.await.unwrap_or(false) }
    }

    fn set_allocated(&self, _: StoreId, _: u64) {}
}

impl Process {
    pub fn new(setup: &Rc<Setup>) -> Rc<Self> {
        let (network, submitted) = (Rc::new(RefCell::new(World::new(0))), Rc::default());
        let events = Mailbox::new().unwrap();
        let handles: Vec<_> = (0..=REACTORS).map(|_| ReactorHandle::new().unwrap()).collect();
        let control = Control::new([7; 32], handles.clone(), events.clone()).into();
        let reactors = handles.into_iter().enumerate().map(|(node, handle)| {
            let pool = Pool::with_counts([64, 2, 1]).unwrap();
            network.borrow_mut().nodes.push(Node::new(pool.memory().clone()));
            let sockets = SimRing {
                world: network.clone(),
                node,
                sockets: BTreeMap::new(),
                stuck: <_>::default(),
            };
            let ring =
                StoreRing { sockets, stores: BTreeMap::new(), submitted: Rc::clone(&submitted) };
            Reactor::new(node, ring, pool, handle, events.clone())
        });
        let reactors = RefCell::new(reactors.collect());
        let executor = Rc::new(Executor::new(setup.computer.clone()));
        let machine =
            Machine { computer: setup.computer.clone(), process: setup.computer.get().process };
        let mut topology = topology(&Settings::default(), None);
        topology.subsystems[0].hosts = None;
        Rc::new_cyclic(|process| {
            let link =
                Link { setup: setup.clone(), executor: executor.clone(), process: process.clone() };
            let log = slog::Logger::root(slog::Discard, slog::o!());
            let catalog = Catalog::new(link, Arc::new(machine), STATE.as_ref(), REACTORS + 1, log);
            let (setup, (namespaces, changes)) = (setup.clone(), Default::default());
            Self {
                setup,
                executor,
                catalog,
                control,
                network,
                namespaces,
                reactors,
                submitted,
                changes,
                topology,
            }
        })
    }

    /// The receiver tells when the change is in force.
    pub fn publish(&self) -> oneshot::Receiver<bool> {
        let mut topology = Topology::default();
        if !self.catalog.is_stopping() {
            let namespaces = self.namespaces.borrow();
            let (namespaces, published): (_, Vec<_>) =
                namespaces.iter().map(|own| self.describe(own)).unzip();
            topology = self.topology.clone();
            topology.subsystems[0].namespaces = namespaces;
            self.setup.namespaces.borrow_mut().publish(&mut self.setup.computer.get(), &published);
            self.setup.heed_confirmations();
        }
        let ((tell, told), now) = (oneshot::channel(), self.setup.computer.now());
        let change = self.control.borrow_mut().apply(topology, BTreeMap::new(), now);
        self.changes.borrow_mut().insert(change, tell);
        // So a command that is sent from now on meets what the oracles were just told.
        self.turn_reactors();
        told
    }

    fn describe(&self, namespace: &Namespace) -> (controller::Namespace, Published) {
        let (view, mut control) = (self.catalog.view(namespace.uuid), self.control.borrow_mut());
        let uuid = namespace.uuid.into_bytes();
        view.last_geometry.inspect(|&last| control.target.set_last_geometry(uuid, last));
        let volume = view.open.as_ref().map(|open| {
            control.set_store(&open.store, open.geometry, namespace.rate);
            controller::Store { id: open.store.id, geometry: open.geometry }
        });
        let stored_reservations = view.open.and_then(|open| open.reservations);
        let config::Store::Path(spec) = &namespace.store else { unreachable!("each has a file") };
        let published = Published {
            nsid: namespace.id.get(),
            uuid: namespace.uuid,
            path: spec.path.clone(),
            store: volume.map(|volume| (volume.id, volume.geometry.blocks)),
            has_reservations: stored_reservations.is_some(),
        };
        let &Namespace { id, nguid, eui64, ana_group, read_only, shared, .. } = namespace;
        let namespace = controller::Namespace {
            id,
            uuid,
            nguid,
            eui64,
            ana_group,
            read_only,
            shared,
            volume,
            stored_reservations,
        };
        (namespace, published)
    }

    /// This and the next two return whether anything happened.
    pub fn turn_reactors(&self) -> bool {
        let mut network = self.network.borrow_mut();
        network.now_ns = self.setup.computer.now().as_nanos() as u64;
        let queues: Vec<_> = network.sockets.keys().copied().collect();
        let moved = queues.into_iter().filter(|&queue| network.serve_socket(queue)).count();
        drop(network);
        self.reactors.borrow_mut().iter_mut().fold(moved > 0, |any, reactor| reactor.turn() | any)
    }

    pub fn turn_control(self: &Rc<Self>) -> bool {
        let mut control = self.control.borrow_mut();
        control.turn(self.setup.computer.now());
        let outputs: Vec<_> = std::iter::from_fn(|| control.next_output()).collect();
        drop(control);
        let any = !outputs.is_empty();
        for output in outputs {
            match output {
                Output::Settled(change, in_time) => {
                    let _ =
                        self.changes.borrow_mut().remove(&change).map(|tell| tell.send(in_time));
                }
                Output::Task(task) => self.executor.spawn(self.clone().carry_out(task)),
                Output::Retired(store) => self.catalog.retired(store),
                _ => {}
            }
        }
        any
    }

    pub fn serve_disk(self: &Rc<Self>) -> bool {
        let (mut submitted, mut computer) =
            (self.submitted.borrow_mut(), self.setup.computer.get());
        let is_free = |index: &usize| {
            computer.end_of(computer.wait_for(submitted[*index].store)) <= computer.now
        };
        let free: Vec<_> = (0..submitted.len()).filter(is_free).collect();
        let Some(index) = computer.rng.choice(free) else { return false };
        let operation = submitted.swap_remove(index);
        let done = operation
            .carry_out(&mut computer, &self.network.borrow().nodes[operation.reactor].memory);
        let (process, inspects) = (self.clone(), operation.needs_inspection(&computer, &done));
        self.executor.spawn(async move {
            if inspects {
                process
                    .catalog
                    .inspect(operation.store, (done.result < 0).then_some(-done.result))
                    .await;
            }
            process.network.borrow_mut().nodes[operation.reactor].done.push_back(done);
        });
        true
    }

    async fn carry_out(self: Rc<Self>, task: Task) {
        match task {
            Task::Job(job, store, Job::RecordFlushFailure) => {
                self.catalog.record_flush_failure(&store).await;
                self.control.borrow_mut().job_done(job, Ok(()));
            }
            Task::Store { ticket, nsid, record, .. } => {
                let uuid =
                    self.namespaces.borrow().iter().find(|own| own.id == nsid).map(|own| own.uuid);
                let Some(uuid) = uuid else { return };
                let stored = self.catalog.store_reservations(uuid, record).await;
                self.control.borrow_mut().target.stored(ticket, stored);
            }
            Task::Flush(ticket, stores) => {
                let success = self.catalog.flush_all(stores).await;
                self.control.borrow_mut().target.flushed(ticket, success);
            }
            _ => unreachable!("no host asks for that"),
        }
    }
}
