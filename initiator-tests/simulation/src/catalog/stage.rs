//! Gives the parts of the running target their turns, moves the clock, and ends the process.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::data_oracle::check_stalled_syncs;
use super::disks::MOUNTS;
use super::host::Host;
use super::operator;
use super::process::Process;
use super::recall::Death;
use super::setup::Setup;
use super::tally::Tally;

const STEP: Duration = Duration::from_micros(1);
/// By then the catalog has tried again to write to a state folder that had failed.
const FOLDER_RETRY: Duration = Duration::from_secs(2);
const PARTS: usize = 6;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Starting,
    Serving,
    Reloading,
    /// With whether a reload was under way.
    Stopping(bool),
    Exited(bool),
}

pub struct Stage {
    pub setup: Rc<Setup>,
    pub rng: Rng,
    pub process: Option<Rc<Process>>,
    pub phase: Rc<Cell<Phase>>,
    pub host: Host,
    /// How often each part is the first to be offered a turn.
    pace: Vec<usize>,
    last_number: u64,
}

impl Stage {
    pub fn new(mut rng: Rng) -> Self {
        let (setup, (process, phase, host, pace)) =
            (Setup::new(rng.fork()).into(), Default::default());
        Self { setup, rng, process, phase, host, pace, last_number: 0 }
    }

    /// Larger each time.
    pub fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn new_path(&mut self, disk: usize) -> PathBuf {
        format!("{}/{}.img", MOUNTS[disk], self.number()).into()
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// The process, if it takes the operator's commands.
    pub fn serving(&self) -> Option<Rc<Process>> {
        self.process
            .clone()
            .filter(|_| matches!(self.phase.get(), Phase::Serving | Phase::Reloading))
    }

    pub fn start(&mut self) {
        let (process, phase) = (Process::new(&self.setup), self.phase.clone());
        phase.set(Phase::Starting);
        self.pace = (0..PARTS).flat_map(|part| vec![part; 1 << self.rng.u32(..4)]).collect();
        self.process = Some(process.clone());
        process.engine.clone().executor.spawn(async move {
            let setup = process.setup.clone();
            let started = operator::start(process).await.is_ok();
            phase.set(if started { Phase::Serving } else { Phase::Exited(false) });
            let sound_since = &setup.folder_sound_since;
            if sound_since.get() == Duration::MAX && !setup.computer.get().folder.failing {
                sound_since.set(setup.computer.now());
            }
        });
    }

    pub fn stop(&mut self) {
        let (Some(process), phase) = (self.serving(), self.phase.clone()) else { return };
        let reloading = phase.get() == Phase::Reloading;
        phase.set(Phase::Stopping(reloading));
        process.engine.clone().executor.spawn(async move {
            operator::stop(process).await;
            phase.set(Phase::Exited(reloading));
        });
    }

    /// Returns whether the state folder must by now hold every fault that is due.
    pub fn settle_recall(&self) -> bool {
        let computer = self.setup.computer.get();
        let since = self.setup.folder_sound_since.get().max(computer.folder.frozen_until);
        let settled = self.is_running() && computer.now.saturating_sub(since) > FOLDER_RETRY;
        if settled {
            self.setup.data.borrow_mut().settle(computer.now);
            self.setup.namespaces.borrow_mut().settle(computer.now);
        }
        settled
    }

    pub fn die(&mut self, death: Death) {
        trace!("the process ends: {death:?}");
        if !self.settle_recall() {
            self.setup.folder_sound_since.set(Duration::MAX);
        }
        let (setup, now) = (&self.setup, self.setup.computer.now());
        setup.heed_confirmations();
        check_stalled_syncs(&mut setup.computer.get());
        setup.computer.get().process += 1;
        if self.process.take().is_some_and(|process| process.engine.executor.end()) {
            setup.count("the process dies between two calls");
        }
        if matches!(
            self.phase.take(),
            Phase::Reloading | Phase::Stopping(true) | Phase::Exited(true)
        ) {
            setup.count("the process dies in a reload");
            setup.namespaces.borrow_mut().abandon_change(setup.wishes.borrow().keys());
            setup.give_up_locked_file();
        }
        self.host = Host::default();
        setup.data.borrow_mut().died(death, now);
        setup.namespaces.borrow_mut().died(death, now);
        let computer = &mut *setup.computer.get();
        computer.disks.handles.clear();
        if death == Death::PowerCut {
            computer.count("the power is cut");
            if computer.folder.cut_power(&mut self.rng) {
                computer.count("a write to the state folder is torn");
            }
            for disk in 0..MOUNTS.len() {
                computer.disks.cut_power(disk, &mut self.rng);
                setup.data.borrow_mut().lose_cache(computer, disk);
            }
        }
    }

    /// One part gets a turn. Returns whether any had something to do.
    fn step(&mut self) -> bool {
        if matches!(self.phase.get(), Phase::Exited(_)) {
            self.die(Death::Stop);
        }
        let Some(process) = self.process.clone() else { return false };
        if self.serving().is_some() {
            self.host.connect(&process);
        }
        self.setup.computer.get().now += STEP;
        let first = self.pace[self.rng.usize(..self.pace.len())];
        // Twice, since the engine's parts may pass each other a message without saying so.
        (first..first + 2 * PARTS).any(|part| match part % PARTS {
            0 => process.engine.executor.run_task(),
            1 => process.engine.executor.run_worker(),
            2 => process.turn_control(),
            3 => process.engine.turn_reactors(),
            4 => process.engine.serve_disk(&process.catalog),
            _ => self.host.listen(&process),
        })
    }

    pub fn run_steps(&mut self, steps: u32) {
        let _ = (0..steps).all(|_| self.step());
    }

    pub fn run_for(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    /// Returns whether `done` held in time. The clock jumps only when nothing else can happen.
    pub fn run_until(&mut self, time: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.setup.computer.now() + time;
        while !done(self) {
            if self.setup.computer.now() >= end {
                return false;
            }
            if !self.step() && !done(self) {
                let next = self.process.as_ref().and_then(|process| process.engine.next_event());
                let next = next.map_or(end, |next| next.min(end));
                let mut computer = self.setup.computer.get();
                computer.now = computer.now.max(next);
            }
        }
        true
    }

    pub fn finish(mut self) -> Tally {
        self.die(Death::Kill);
        self.setup.computer.get().tally.clone()
    }
}
