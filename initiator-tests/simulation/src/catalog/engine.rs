//! The shipped control and reactors of one process, on the computer's stores.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use catalog::{Catalog, View};
use config::Namespace;
use engine::{Control, Mailbox, Output, Reactor, ReactorHandle, Task};
use memory::Pool;
use tokio::sync::oneshot;

use super::computer::{SharedComputer, Wait};
use super::disks::{MOUNTS, REACTORS};
use super::executor::Executor;
use super::ring::{OnStores, Operation, StoreRing};
use crate::ring::SimRing;
use crate::world::{Node, Shared, World};

pub struct Engine {
    pub computer: SharedComputer,
    pub executor: Executor,
    pub control: RefCell<Control<OnStores>>,
    /// Of it, only the sockets and the reactors' memory are used.
    pub network: Shared,
    reactors: RefCell<Vec<Reactor<OnStores>>>,
    submitted: Rc<RefCell<Vec<Operation>>>,
    changes: RefCell<BTreeMap<u64, oneshot::Sender<bool>>>,
}

impl Engine {
    pub fn new(computer: &SharedComputer) -> Rc<Self> {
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
        let (computer, executor) = (computer.clone(), Executor::new(computer.clone()));
        let changes = RefCell::default();
        Rc::new(Self { computer, executor, control, network, reactors, submitted, changes })
    }

    /// Tells when a change or a hold with this number is in force.
    pub fn settled(&self, number: u64) -> impl Future<Output = bool> + use<> {
        let (tell, told) = oneshot::channel();
        self.changes.borrow_mut().insert(number, tell);
        async { told.await.unwrap_or(false) }
    }

    /// Also tells the control of its store.
    pub fn describe(&self, namespace: &Namespace, view: View) -> controller::Namespace {
        let (mut control, uuid) = (self.control.borrow_mut(), namespace.uuid.into_bytes());
        view.last_geometry.inspect(|&last| control.target.set_last_geometry(uuid, last));
        let volume = view.open.as_ref().map(|open| {
            control.set_store(&open.store, open.geometry, namespace.rate);
            controller::Store { id: open.store.id, geometry: open.geometry }
        });
        let stored_reservations = view.open.and_then(|open| open.reservations);
        let &Namespace { id, nguid, eui64, ana_group, read_only, shared, .. } = namespace;
        controller::Namespace {
            id,
            uuid,
            nguid,
            eui64,
            ana_group,
            read_only,
            shared,
            volume,
            stored_reservations,
        }
    }

    /// This and the next two return whether anything happened.
    pub fn turn_reactors(&self) -> bool {
        let mut network = self.network.borrow_mut();
        network.now_ns = self.computer.now().as_nanos() as u64;
        let queues: Vec<_> = network.sockets.keys().copied().collect();
        let moved = queues.into_iter().filter(|&queue| network.serve_socket(queue)).count();
        drop(network);
        self.reactors.borrow_mut().iter_mut().fold(moved > 0, |any, reactor| reactor.turn() | any)
    }

    pub fn turn_control(
        &self,
        catalog: &Catalog<impl catalog::World>,
        begin: impl Fn(Task),
    ) -> bool {
        let mut control = self.control.borrow_mut();
        control.turn(self.computer.now());
        let outputs: Vec<_> = std::iter::from_fn(|| control.next_output()).collect();
        drop(control);
        let any = !outputs.is_empty();
        for output in outputs {
            match output {
                Output::Settled(change, in_time) => {
                    let _ =
                        self.changes.borrow_mut().remove(&change).map(|tell| tell.send(in_time));
                }
                Output::Task(task) => begin(task),
                Output::Retired(store) => catalog.retired(store),
                _ => {}
            }
        }
        any
    }

    pub fn serve_disk(&self, catalog: &Rc<Catalog<impl catalog::World>>) -> bool {
        let (mut submitted, mut computer) = (self.submitted.borrow_mut(), self.computer.get());
        let is_free = |index: &usize| {
            computer.end_of(computer.wait_for(submitted[*index].store)) <= computer.now
        };
        let free: Vec<_> = (0..submitted.len()).filter(is_free).collect();
        let Some(index) = computer.rng.choice(free) else { return false };
        let operation = submitted.swap_remove(index);
        let done = operation
            .carry_out(&mut computer, &self.network.borrow().nodes[operation.reactor].memory);
        let inspects = operation.needs_inspection(&computer, &done);
        let (catalog, network) = (catalog.clone(), self.network.clone());
        self.executor.spawn(async move {
            if inspects {
                catalog.inspect(operation.store, (done.result < 0).then_some(-done.result)).await;
            }
            network.borrow_mut().nodes[operation.reactor].done.push_back(done);
        });
        true
    }

    pub fn next_event(&self) -> Option<Duration> {
        let computer = self.computer.get();
        let waits = (0..MOUNTS.len()).map(Wait::Disk).chain([Wait::Thaw]);
        let ends = waits.map(|wait| computer.end_of(wait)).filter(|&end| end > computer.now);
        ends.chain(self.executor.next_timer()).chain(self.control.borrow().next_deadline()).min()
    }
}
