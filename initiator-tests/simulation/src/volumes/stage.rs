//! Gives the parts of the running target their turns, moves the clock, and ends the process.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::call::{Action, Call};
use super::host::Host;
use super::machine::Folders;
use super::oracle::Oracle;
use super::process::Process;
use crate::catalog::computer::SharedComputer;

const STEP: Duration = Duration::from_micros(1);
const PARTS: usize = 7;

pub struct Stage {
    pub rng: Rng,
    pub computer: SharedComputer,
    pub folders: Folders,
    pub oracle: Rc<RefCell<Oracle>>,
    pub process: Option<Rc<Process>>,
    pub host: Host,
    /// The commands that the host has yet to try.
    pub appetite: u32,
    /// How often each part is the first to be offered a turn.
    pace: Vec<usize>,
    last_number: u64,
}

impl Stage {
    pub fn new(mut rng: Rng) -> Self {
        let (folders, oracle, process, host, appetite, pace, last_number) = Default::default();
        let computer = SharedComputer::new(rng.fork());
        Self { rng, computer, folders, oracle, process, host, appetite, pace, last_number }
    }

    /// Larger each time.
    pub fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn serving(&self) -> Option<Rc<Process>> {
        self.process.clone().filter(|own| own.has_started.get())
    }

    pub fn start(&mut self) {
        trace!("start");
        self.pace = (0..PARTS).flat_map(|part| vec![part; 1 << self.rng.u32(..4)]).collect();
        self.process = Some(Process::start(&self.computer, &self.folders));
    }

    /// Begins it, unless its outcome could not be judged.
    pub fn call(&mut self, call: Call) {
        let Some(process) = self.serving().filter(|_| self.can_judge(&call)) else { return };
        trace!("{call:?}");
        if matches!(call.action, Action::Grant(_) | Action::Delete) {
            self.host.doubt_rights(&call.name);
        }
        let (number, oracle) = (self.number(), self.oracle.clone());
        oracle.borrow_mut().begin(number, call.clone());
        process.engine.clone().executor.spawn(async move {
            let outcome = call.make(&process).await;
            oracle.borrow_mut().end(&process, number, outcome);
        });
    }

    /// A command on its way must not meet new rights, or new contents.
    fn can_judge(&mut self, call: &Call) -> bool {
        let oracle = self.oracle.borrow();
        let opens = matches!(call.action, Action::Grant(true) | Action::Restore(_));
        let nsid =
            oracle.volumes.get(&call.name).and_then(|own| own.settings.nsid).filter(|_| opens);
        let holders = oracle.volumes.values().filter(|own| own.settings.nsid == nsid).count();
        oracle.can_judge(call) && nsid.is_none_or(|nsid| holders == 1 && !self.host.uses(nsid))
    }

    /// Returns whether all pools could be seen.
    pub fn look(&self) -> bool {
        self.serving().is_some_and(|process| self.oracle.borrow_mut().look(&process))
    }

    pub fn kill(&mut self) {
        self.computer.get().process += 1;
        if self.process.take().is_some_and(|process| process.engine.executor.end()) {
            self.computer.get().count("the process dies between two calls");
        }
        self.computer.get().disks.handles.clear();
        self.host.connection = <_>::default();
        self.oracle.borrow_mut().pending.values_mut().for_each(|own| own.is_in_doubt = true);
    }

    pub fn cut_power(&mut self) {
        self.kill();
        let computer = &mut *self.computer.get();
        computer.count("the power is cut");
        computer.folder.cut_power(&mut self.rng);
        for (disk, folder) in self.folders.get().iter_mut().enumerate() {
            folder.cut_power(&mut self.rng);
            computer.disks.cut_power(disk, &mut self.rng);
        }
        self.oracle.borrow_mut().volumes.values_mut().for_each(|own| own.contents.cut_power());
    }

    /// One part gets a turn. Returns whether any had something to do.
    fn step(&mut self) -> bool {
        let Some(process) = self.process.clone() else { return false };
        let Process { engine, catalog, has_started, .. } = &*process;
        if has_started.get() {
            self.host.connection.connect(engine);
        }
        self.computer.get().now += STEP;
        let first = self.pace[self.rng.usize(..self.pace.len())];
        // Twice, since the engine's parts may pass each other a message without saying so.
        (first..first + 2 * PARTS).any(|part| match part % PARTS {
            0 => engine.executor.run_task(),
            1 => engine.executor.run_worker(),
            2 => process.turn_control(),
            3 => engine.turn_reactors(),
            4 => engine.serve_disk(catalog),
            5 => self.host.listen(engine, &mut self.oracle.borrow_mut()),
            _ if self.appetite == 0 => false,
            _ => {
                let sent = self.host.work(engine, &mut self.oracle.borrow_mut(), &mut self.rng);
                self.appetite -= u32::from(sent);
                sent
            }
        })
    }

    pub fn run_steps(&mut self, steps: u32) {
        let _ = (0..steps).all(|_| self.step());
    }

    /// The clock jumps only when nothing else can happen.
    pub fn run_for(&mut self, time: Duration) {
        let end = self.computer.now() + time;
        while self.computer.now() < end {
            if !self.step() {
                let next = self.process.as_ref().and_then(|process| process.engine.next_event());
                let mut computer = self.computer.get();
                computer.now = computer.now.max(next.map_or(end, |next| next.min(end)));
            }
        }
    }
}
