//! One process of the target: the shipped catalog and engine, joined as the daemon joins them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use backend::Job;
use catalog::Catalog;
use catalog::volumes::Settled;
use config::Namespace;
use controller::Topology;
use engine::Task;

use super::disks::REACTORS;
use super::engine::Engine;
use super::folder::STATE;
use super::link::{Link, Publishes};
use super::machine::Machine;
use super::namespace_oracle::Published;
use super::setup::Setup;
use crate::system::{Settings, topology};

pub struct Process {
    pub setup: Rc<Setup>,
    pub engine: Rc<Engine>,
    pub catalog: Rc<Catalog<Link<Self>>>,
    /// As last adopted.
    pub namespaces: RefCell<Vec<Namespace>>,
    /// With no namespace.
    topology: Topology,
}

impl Publishes for Process {
    fn publish(&self) -> Settled {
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
        let now = self.setup.computer.now();
        let change = self.engine.control.borrow_mut().apply(topology, BTreeMap::new(), now);
        let settled = self.engine.settled(change);
        // So a command that is sent from now on meets what the oracles were just told.
        self.engine.turn_reactors();
        Box::pin(settled)
    }
}

impl Process {
    pub fn new(setup: &Rc<Setup>) -> Rc<Self> {
        let engine = Engine::new(&setup.computer);
        let machine =
            Machine { computer: setup.computer.clone(), process: setup.computer.get().process };
        let mut topology = topology(&Settings::default(), None);
        topology.subsystems[0].hosts = None;
        Rc::new_cyclic(|process| {
            let link = Link { engine: engine.clone(), process: process.clone() };
            let log = slog::Logger::root(slog::Discard, slog::o!());
            let catalog = Catalog::new(link, Arc::new(machine), STATE.as_ref(), REACTORS + 1, log);
            Self { setup: setup.clone(), engine, catalog, namespaces: RefCell::default(), topology }
        })
    }

    fn describe(&self, namespace: &Namespace) -> (controller::Namespace, Published) {
        let described = self.engine.describe(namespace, self.catalog.view(namespace.uuid));
        let config::Store::Path(spec) = &namespace.store else { unreachable!("each has a file") };
        let published = Published {
            nsid: namespace.id.get(),
            uuid: namespace.uuid,
            path: spec.path.clone(),
            store: described.volume.map(|volume| (volume.id, volume.geometry.blocks)),
            has_reservations: described.stored_reservations.is_some(),
        };
        (described, published)
    }

    pub fn turn_control(self: &Rc<Self>) -> bool {
        let begin = |task| self.engine.executor.spawn(self.clone().carry_out(task));
        self.engine.turn_control(&self.catalog, begin)
    }

    async fn carry_out(self: Rc<Self>, task: Task) {
        match task {
            Task::Job(job, store, Job::RecordFlushFailure) => {
                self.catalog.record_flush_failure(&store).await;
                self.engine.control.borrow_mut().job_done(job, Ok(()));
            }
            Task::Store { ticket, nsid, record, .. } => {
                let uuid =
                    self.namespaces.borrow().iter().find(|own| own.id == nsid).map(|own| own.uuid);
                let Some(uuid) = uuid else { return };
                let stored = self.catalog.store_reservations(uuid, record).await;
                self.engine.control.borrow_mut().target.stored(ticket, stored);
            }
            Task::Flush(ticket, stores) => {
                let success = self.catalog.flush_all(stores).await;
                self.engine.control.borrow_mut().target.flushed(ticket, success);
            }
            _ => unreachable!("no host asks for that"),
        }
    }
}
