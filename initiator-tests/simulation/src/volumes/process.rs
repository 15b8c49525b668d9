//! One process of the target, with pools, and a subsystem that host 1 may connect to.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use backend::{Changes, Job, Store};
use catalog::volumes::{Front, Settled, Volumes};
use catalog::{Catalog, Occasion};
use config::{Config, Host, Pool, Subsystem};
use controller::{StoreId, Topology};
use engine::Task;
use nvme::{Nqn, Nsid};
use uuid::Uuid;

use super::machine::{Folders, Machine, POOLS};
use crate::catalog::computer::SharedComputer;
use crate::catalog::disks::{MOUNTS, REACTORS};
use crate::catalog::engine::Engine;
use crate::catalog::folder::STATE;
use crate::catalog::link::{Link, Publishes};
use crate::catalog::machine;
use crate::system::{Settings, topology};

pub struct Process {
    pub engine: Rc<Engine>,
    pub catalog: Rc<Catalog<Link<Self>>>,
    pub volumes: Volumes<Link<Self>>,
    pub has_started: Cell<bool>,
    machine: Arc<Machine>,
    /// With one subsystem, as a pattern.
    topology: Topology,
}

pub fn host() -> Nqn {
    wire::host_nqn(1).parse().unwrap()
}

fn configuration() -> Config {
    let mut subsystem = Subsystem::new(wire::NQN.parse().unwrap(), None);
    subsystem.hosts =
        Some(vec![Host { rights: controller::Host::new(host()), rate: <_>::default() }]);
    let (listeners, referrals, engine, metrics) = Default::default();
    let (subsystems, state_dir) = (vec![subsystem], STATE.into());
    Config { listeners, subsystems, referrals, state_dir, engine, metrics }
}

impl Process {
    pub fn start(computer: &SharedComputer, folders: &Folders) -> Rc<Self> {
        let (engine, process) = (Engine::new(computer), computer.get().process);
        let machine = Arc::new(Machine {
            computer: machine::Machine { computer: computer.clone(), process },
            folders: folders.clone(),
            served: <_>::default(),
        });
        let process = Rc::new_cyclic(|process| {
            let link = Link { engine: engine.clone(), process: process.clone() };
            let log = slog::Logger::root(slog::Discard, slog::o!());
            let catalog = Catalog::new(link, machine.clone(), STATE.as_ref(), REACTORS + 1, log);
            let volumes = Volumes::new(&catalog, machine.clone(), configuration().into());
            let (topology, has_started) = (topology(&Settings::default(), None), false.into());
            Self { engine, catalog, volumes, has_started, machine, topology }
        });
        process.engine.executor.spawn(process.clone().begin());
        process
    }

    async fn begin(self: Rc<Self>) {
        let catalog = &self.catalog;
        catalog.load().await.expect("the state folder is sound");
        let change = catalog.examine(Occasion::Start, || Ok(configuration().into())).await;
        let opened = catalog.prepare(change.expect("it names no store")).await;
        let mut opened = opened.expect("it names no store");
        catalog.adopt(&mut opened);
        let pools =
            POOLS.iter().zip(MOUNTS).map(|(&name, path)| Pool::new(name.into(), path.into()));
        self.volumes.declare(configuration().into(), &Vec::from_iter(pools));
        drop(self.publish());
        self.volumes.await_pools().await;
        drop(opened);
        catalog.begin().await;
        self.has_started.set(true);
    }

    pub fn turn_control(self: &Rc<Self>) -> bool {
        self.engine.turn_control(&self.catalog, |task| {
            let Task::Job(job, store, Job::RecordFlushFailure) = task else {
                unreachable!("no host asks for that")
            };
            let own = self.clone();
            self.engine.executor.spawn(async move {
                own.catalog.record_flush_failure(&store).await;
                own.engine.control.borrow_mut().job_done(job, Ok(()));
            });
        })
    }

    fn describe(&self, subsystem: &Subsystem) -> controller::Subsystem {
        let namespaces = subsystem.namespaces.iter();
        let namespaces: Vec<_> =
            namespaces.map(|own| self.engine.describe(own, self.catalog.view(own.uuid))).collect();
        let stores = namespaces.iter().filter_map(|own| Some(own.volume?.id));
        self.machine.served.lock().unwrap().extend(stores);
        let hosts = subsystem.hosts.as_ref();
        controller::Subsystem {
            nqn: subsystem.nqn.clone(),
            hosts: hosts.map(|hosts| hosts.iter().map(|own| own.rights.clone()).collect()),
            namespaces,
            ..self.topology.subsystems[0].clone()
        }
    }
}

impl Publishes for Process {
    fn publish(&self) -> Settled {
        let subsystems =
            self.volumes.served().subsystems.iter().map(|own| self.describe(own)).collect();
        let (topology, engine) = (Topology { subsystems, ..self.topology.clone() }, &self.engine);
        let change =
            engine.control.borrow_mut().apply(topology, BTreeMap::new(), engine.computer.now());
        Box::pin(engine.settled(change))
    }
}

impl Front for Link<Process> {
    fn new_uuid(&self) -> Uuid {
        Uuid::from_u128(self.engine.computer.get().rng.u128(..))
    }

    fn date(&self) -> u64 {
        self.engine.computer.now().as_secs()
    }

    fn amend(&self, nqn: &Nqn, subsystem: Option<Subsystem>) -> Settled {
        let (subsystem, engine) =
            (subsystem.map(|own| self.process().describe(&own)), &self.engine);
        let change = engine.control.borrow_mut().amend(nqn, subsystem, engine.computer.now());
        Box::pin(engine.settled(change))
    }

    fn hosts_using(&self, nqn: &Nqn, nsid: Nsid) -> Vec<Nqn> {
        self.engine.control.borrow().target.hosts_using(nqn, nsid).into_iter().collect()
    }

    fn track(&self, store: StoreId, changes: Option<Arc<Changes>>) {
        self.engine.control.borrow_mut().track(store, changes);
    }

    fn hold(&self, stores: &[StoreId]) -> (u64, Settled) {
        let number = self.engine.control.borrow_mut().hold(stores, self.engine.computer.now());
        (number, Box::pin(self.engine.settled(number)))
    }

    fn release(&self, hold: u64) {
        self.engine.control.borrow_mut().release(hold);
    }

    fn replace_store(&self, old: StoreId, new: &Arc<Store>) {
        self.engine.control.borrow_mut().replace_store(old, new);
    }
}
