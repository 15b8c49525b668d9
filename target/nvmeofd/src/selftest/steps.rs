//! The test itself, as the host runs it.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use config::{Diagnostic, format_size};
use nvme::Command;
use nvme::nvm::Opcode;

use super::contents::Contents;
use super::host::{Controller, PATIENCE};
use super::load::{Lanes, Load, REPORT_IT, Until, Work};
use super::plan::{NSID, Plan};
use super::report::{Progress, Rate};
use crate::admin::client;
use crate::cli::Instance;
use crate::doctor::Machine;
use crate::state;
use crate::view::Reactor;

const KIB: u32 = 1024;
const MIB: u32 = 1024 * KIB;
/// Each power of two is tried, and these: one block past a page, a capsule and a pool's buffer.
const ODD_SIZES: [u32; 4] = [4 * KIB + 512, 8 * KIB + 512, 128 * KIB + 512, MIB - 512];
/// The size of the commands, and how many run at once.
const MEASURED: [(u32, u16); 4] = [(4 * KIB, 1), (4 * KIB, 32), (128 * KIB, 8), (MIB, 4)];
const TORN_DOWN: [(u32, u16); 4] = [(4 * KIB, 32), (16 * KIB, 32), (128 * KIB, 16), (MIB, 4)];
const STATUS_POLL: Duration = Duration::from_millis(10);

type Result<T = ()> = std::result::Result<T, Diagnostic>;

struct Test<'a> {
    plan: &'a Plan,
    contents: Contents,
    progress: &'a Sender<Progress>,
}

pub fn run(plan: &Plan, each: Duration, progress: &Sender<Progress>) -> Result {
    let mut test = Test { plan, contents: Contents::new(), progress };
    // It answers once the target is ready.
    test.await_release()?;
    let mut controller = test.connect()?;
    test.passed("connected an admin queue and an I/O queue".into());
    // Not around the teardowns, which lose packets on purpose.
    let mut outcome = None;
    let mut verify =
        || test.sizes(&mut controller).and_then(|()| test.rates(&mut controller, each));
    let risen = Machine::this().counters(|| outcome = Some(verify()));
    let outcome = outcome.unwrap_or_else(verify);
    risen.into_iter().for_each(|finding| test.tell(Progress::Found(finding)));
    outcome?;
    test.teardowns(controller)
}

impl Test<'_> {
    fn connect(&self) -> Result<Controller> {
        Controller::connect(self.plan).map_err(|error| {
            let cure = match error.raw_os_error() {
                Some(libc::ENOMEM) => "raise the locked-memory limit, with `ulimit -l`",
                _ => REPORT_IT,
            };
            Diagnostic::new(format!("cannot connect: {error}"), cure)
        })
    }

    fn sizes(&mut self, controller: &mut Controller) -> Result {
        let mut sizes: Vec<_> = (9..=MIB.ilog2()).map(|bits| 1 << bits).chain(ODD_SIZES).collect();
        sizes.sort_unstable();
        for &bytes in &sizes {
            let mut lanes = Lanes::new(bytes, 2);
            let mut load = self.load(controller, &mut lanes);
            load.run(Work::Writes, Until::Each(1))?;
            load.run(Work::FetchedWrites, Until::Each(1))?;
            load.check_file()?;
            load.run(Work::Reads, Until::Covered)?;
        }
        let flush = Command { opcode: Opcode::FLUSH.0, nsid: NSID.into(), ..Command::default() };
        let flushed = controller.io.run_without_data("Flush", flush);
        flushed.map_err(|error| Diagnostic::new(error.to_string(), "try another --folder"))?;
        let (count, [least, most]) =
            (sizes.len(), [sizes[0], MIB].map(|own| format_size(own.into())));
        self.passed(format!("verified writes and reads of {count} sizes, from {least} to {most}"));
        Ok(())
    }

    fn rates(&mut self, controller: &mut Controller, each: Duration) -> Result {
        for (bytes, depth) in MEASURED {
            let mut lanes = Lanes::new(bytes, depth);
            for (name, work) in [("write", Work::Writes), ("read", Work::Reads)] {
                let tally = self.load(controller, &mut lanes).run(work, Until::Elapsed(each))?;
                self.tell(Progress::Measured(Rate::new(name, &lanes, tally)));
            }
        }
        Ok(())
    }

    fn teardowns(&mut self, mut controller: Controller) -> Result {
        for (bytes, depth) in TORN_DOWN {
            let mut lanes = Lanes::new(bytes, depth);
            self.load(&mut controller, &mut lanes)
                .run(Work::Both, Until::Cut(2 * u64::from(depth)))?;
            drop(controller);
            // Until then a write that has no answer may still land.
            self.await_release()?;
            controller = self.connect()?;
            self.load(&mut controller, &mut lanes).run(Work::Reads, Until::Covered)?;
        }
        drop(controller);
        self.await_release()?;
        let count = TORN_DOWN.len();
        self.passed(format!("tore down under load {count} times: nothing was lost or left behind"));
        Ok(())
    }

    /// Waits until the target holds nothing for any host.
    fn await_release(&self) -> Result {
        let instance = Instance { socket: Some(state::socket(&self.plan.state_dir())) };
        let add = |[queues, commands, buffers]: [u64; 3], own: &Reactor| {
            [queues + own.queues, commands + own.commands, buffers + own.buffers_in_use]
        };
        let start = Instant::now();
        let cause = loop {
            match client::status(&instance).map(|status| status.reactors.iter().fold([0; 3], add)) {
                Ok([0, 0, 0]) => return Ok(()),
                _ if start.elapsed() < PATIENCE => std::thread::sleep(STATUS_POLL),
                Ok([queues, commands, buffers]) => {
                    break format!(
                        "{PATIENCE:?} after a teardown the target still has {queues} queues, \
                         {commands} commands and {buffers} buffers"
                    );
                }
                Err(_) => break "the target does not answer `status`".into(),
            }
        };
        Err(Diagnostic::new(cause, REPORT_IT))
    }

    fn load<'a>(&'a mut self, controller: &'a mut Controller, lanes: &'a mut Lanes) -> Load<'a> {
        Load { plan: self.plan, controller, contents: &mut self.contents, lanes }
    }

    fn passed(&self, text: String) {
        self.tell(Progress::Passed(text));
    }

    fn tell(&self, progress: Progress) {
        // Nobody listens after an interruption.
        let _ = self.progress.send(progress);
    }
}
