//! The machines, as their operator sees and handles them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::configuration::Configuration;
use super::machine::Machine;
use super::process::{Process, Processes};
use super::target;
use super::world::World;

pub struct Fleet {
    pub world: Rc<World>,
    pub machines: Vec<Rc<Machine>>,
    pub processes: Processes,
    /// What every machine is to have in the end.
    pub configuration: Cell<Configuration>,
    /// By a machine's position, the client of a process that was killed since its last boot.
    killed: RefCell<BTreeMap<usize, usize>>,
}

impl Fleet {
    pub fn new(world: Rc<World>) -> Self {
        let configuration = Configuration { namespaces: world.below(256) as u8, is_rival: false };
        let machine = |index| Machine::new(&world, format!("target {index}"), configuration).into();
        let machines = (0..2 + world.below(4)).map(machine).collect();
        let (processes, killed) = Default::default();
        Self { world, machines, processes, configuration: configuration.into(), killed }
    }

    pub fn any(&self) -> usize {
        self.world.below(self.machines.len())
    }

    pub fn running(&self) -> Vec<Rc<Process>> {
        self.processes.borrow().clone()
    }

    pub fn process_on(&self, machine: &Rc<Machine>) -> Option<Rc<Process>> {
        self.processes.borrow().iter().find(|own| Rc::ptr_eq(&own.machine, machine)).cloned()
    }

    pub fn process(&self, index: usize) -> Option<Rc<Process>> {
        self.process_on(&self.machines[index])
    }

    /// Unless it runs.
    pub fn start(&self, index: usize) {
        if self.process(index).is_none() {
            let before = self.killed.borrow_mut().remove(&index).filter(|_| !self.world.one_in(3));
            self.world.count(if before.is_some() {
                "a target restarts"
            } else {
                "a machine boots"
            });
            target::start(&self.world, &self.processes, &self.machines[index], before);
        }
    }

    pub fn kill(&self, index: usize) {
        if let Some(process) = self.process(index) {
            process.kill();
            self.killed.borrow_mut().insert(index, process.client);
        }
    }

    pub fn stop(&self, index: usize) {
        self.process(index).inspect(|own| own.change(|state| state.is_leaving = true));
    }

    pub fn drain(&self, index: usize, is_draining: bool) {
        self.machines[index].is_draining.set(is_draining);
        self.process(index).inspect(|own| own.change(|_| ()));
    }

    pub fn reload(&self, index: usize) {
        let configuration = self.configuration.get();
        self.machines[index].configuration.set(configuration);
        self.process(index).inspect(|own| own.change(|state| state.configure(configuration)));
    }

    /// Only the reloads bring it to the machines.
    pub fn edit(&self) {
        let old = self.configuration.get();
        let namespaces = old.namespaces ^ (1 + self.world.below(127) as u8) << 1;
        self.configuration.set(Configuration { namespaces, ..old });
    }

    /// Starts a target on a machine that is not one of these.
    pub fn start_stranger(&self, name: String, configuration: Configuration) -> Rc<Machine> {
        let machine = Rc::new(Machine::new(&self.world, name, configuration));
        target::start(&self.world, &self.processes, &machine, None);
        machine
    }

    /// Ends every fault, and has just these machines run, with one configuration.
    pub fn heal(&self) {
        for process in self.running() {
            if !self.machines.iter().any(|own| Rc::ptr_eq(own, &process.machine)) {
                process.kill();
            }
        }
        for (index, machine) in self.machines.iter().enumerate() {
            machine.heal(&self.world);
            self.reload(index);
            self.start(index);
        }
    }
}
