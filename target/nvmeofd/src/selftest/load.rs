//! Reads and writes of one size, several at once. Every block that is read is checked.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use config::{Diagnostic, format_size};
use nvme::Command;
use nvme::nvm::{BlockDword12, Opcode};

use super::contents::Contents;
use super::host::{Carriage, Controller, Queue, SLOTS, stray};
use super::plan::{BLOCK_BYTES, NSID, Plan, SCRATCH_BYTES};

pub const REPORT_IT: &str = "cure the report's warnings, look at `dmesg`, and update the NIC's \
                             firmware; if it still fails, file a bug with the report";
/// The latest ones are kept.
const MAX_SAMPLES: usize = 1 << 20;
/// What a buffer holds before a read, so that data which never arrives cannot pass.
const POISON: u8 = 0xee;

/// Each slot has a lane of the file to itself, so no two commands overlap.
pub struct Lanes {
    pub bytes: u32,
    /// The writes that each has sent.
    writes: Vec<u64>,
}

impl Lanes {
    pub fn new(bytes: u32, depth: u16) -> Self {
        Self { bytes, writes: vec![0; depth.into()] }
    }

    pub fn depth(&self) -> u16 {
        self.writes.len() as u16
    }

    fn lane_bytes(&self) -> u64 {
        SCRATCH_BYTES / u64::from(self.depth())
    }

    /// The places of a lane that have been written.
    fn reach(&self, slot: u16) -> u64 {
        self.writes[usize::from(slot)].min(self.lane_bytes() / u64::from(self.bytes))
    }

    fn offset(&self, slot: u16, place: u64) -> u64 {
        u64::from(slot) * self.lane_bytes() + place % self.reach(slot) * u64::from(self.bytes)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// In their capsules if they fit, as Linux sends them.
    Writes,
    FetchedWrites,
    /// Of what the lanes have written.
    Reads,
    /// Each write is read back. Odd slots are out of step with even ones.
    Both,
}

#[derive(Clone, Copy)]
pub enum Until {
    /// This many commands in each lane.
    Each(u64),
    /// Each written place has been visited.
    Covered,
    Elapsed(Duration),
    /// This many have ended. It leaves a command running in every slot.
    Cut(u64),
}

pub struct Tally {
    pub commands: u64,
    pub elapsed: Duration,
    pub latencies: Vec<Duration>,
}

#[derive(Clone, Copy)]
struct Running {
    offset: u64,
    carriage: Carriage,
    since: Instant,
}

pub struct Load<'a> {
    pub plan: &'a Plan,
    pub controller: &'a mut Controller,
    pub contents: &'a mut Contents,
    pub lanes: &'a mut Lanes,
}

impl Load<'_> {
    pub fn run(&mut self, work: Work, until: Until) -> Result<Tally, Diagnostic> {
        let mut tally = Tally { commands: 0, elapsed: Duration::ZERO, latencies: Vec::new() };
        let (mut running, mut sent) = ([None; SLOTS as usize], [0; SLOTS as usize]);
        let (start, mut idle) = (Instant::now(), Vec::from_iter(0..self.lanes.depth()));
        loop {
            for slot in idle.drain(..) {
                let count = sent[usize::from(slot)];
                let goes_on = match until {
                    Until::Each(each) => count < each,
                    Until::Covered => count < self.lanes.reach(slot),
                    Until::Elapsed(time) => count == 0 || start.elapsed() < time,
                    Until::Cut(_) => true,
                };
                if goes_on {
                    running[usize::from(slot)] = Some(self.send(work, slot, count)?);
                    sent[usize::from(slot)] += 1;
                }
            }
            let is_cut = matches!(until, Until::Cut(after) if tally.commands >= after);
            if is_cut || running.iter().all(Option::is_none) {
                return Ok(Tally { elapsed: start.elapsed(), ..tally });
            }
            let (slot, latency) = self.receive(&mut running)?;
            match tally.latencies.get_mut(tally.commands as usize % MAX_SAMPLES) {
                Some(oldest) => *oldest = latency,
                None => tally.latencies.push(latency),
            }
            tally.commands += 1;
            idle.push(slot);
        }
    }

    fn send(&mut self, work: Work, slot: u16, count: u64) -> Result<Running, Diagnostic> {
        let (bytes, written) = (self.lanes.bytes, self.lanes.writes[usize::from(slot)]);
        let (carriage, place) = match work {
            Work::Reads => (Carriage::ToHost, count),
            Work::Both if count > 0 && (count + u64::from(slot)) % 2 == 1 => {
                (Carriage::ToHost, written - 1)
            }
            Work::Writes | Work::Both if bytes <= self.controller.in_capsule_bytes => {
                (Carriage::InCapsule, written)
            }
            _ => (Carriage::Fetched, written),
        };
        self.lanes.writes[usize::from(slot)] += u64::from(carriage != Carriage::ToHost);
        let (offset, buffer) = (self.lanes.offset(slot, place), Queue::buffer(slot, bytes));
        let queue = &mut self.controller.io;
        let opcode = if carriage == Carriage::ToHost {
            queue.memory.bytes_mut(buffer).fill(POISON);
            Opcode::READ
        } else {
            self.contents.fill(offset, &mut queue.memory.bytes_mut(buffer));
            Opcode::WRITE
        };
        let blocks = BlockDword12::new().with_nlb_0based((bytes / BLOCK_BYTES - 1) as u16);
        let mut command = Command {
            opcode: opcode.0,
            nsid: NSID.into(),
            cdw12: blocks.into_bits().into(),
            ..Command::default()
        };
        command.set_slba(offset / u64::from(BLOCK_BYTES));
        let since = Instant::now();
        queue.send(slot, command, buffer, carriage).map_err(|error| self.broken(&error))?;
        Ok(Running { offset, carriage, since })
    }

    /// Returns the slot and the latency.
    fn receive(&mut self, running: &mut [Option<Running>]) -> Result<(u16, Duration), Diagnostic> {
        let completion = self.controller.io.receive().map_err(|error| self.broken(&error))?;
        let (slot, status, bytes) = (completion.cid.get(), completion.status(), self.lanes.bytes);
        let command = running.get_mut(usize::from(slot)).and_then(Option::take);
        let Running { offset, carriage, since } = command.ok_or_else(|| self.broken(&stray()))?;
        let latency = since.elapsed();
        if !status.is_success() {
            let kind = if carriage == Carriage::ToHost { "read" } else { "write" };
            let cause = format!("a {kind} of {} ended with {status:?}", format_size(bytes.into()));
            let cure = "look at the target's log in the report, and try another --folder";
            return Err(Diagnostic::new(cause, cure));
        }
        if carriage == Carriage::ToHost {
            let data = self.controller.io.memory.bytes(Queue::buffer(slot, bytes));
            let checked = self.contents.check(offset, &data);
            drop(data);
            checked.map_err(|wrong| self.damaged(wrong))?;
        } else {
            self.contents.acknowledge(offset, bytes);
        }
        Ok((slot, latency))
    }

    /// Looks into the file itself, where a write and a read that both go astray cannot agree.
    pub fn check_file(&mut self) -> Result<(), Diagnostic> {
        for slot in 0..self.lanes.depth() {
            let bytes = self.lanes.reach(slot) * u64::from(self.lanes.bytes);
            let offset = self.lanes.offset(slot, 0);
            let data = self.stored(offset, bytes as usize)?;
            self.contents.check(offset, &data).map_err(|wrong| self.damaged(wrong))?;
        }
        Ok(())
    }

    fn stored(&self, offset: u64, bytes: usize) -> Result<Vec<u8>, Diagnostic> {
        let mut data = vec![0; bytes];
        let read = File::open(self.plan.scratch_file())
            .and_then(|file| file.read_exact_at(&mut data, offset));
        read.map(|()| data).map_err(|error| {
            Diagnostic::new(
                format!("cannot read the scratch file: {error}"),
                "try another --folder",
            )
        })
    }

    fn damaged(&mut self, offset: u64) -> Diagnostic {
        let stored = self.stored(offset, BLOCK_BYTES as usize);
        let (blame, cure) = match stored.map(|data| self.contents.check(offset, &data)) {
            Ok(Ok(())) => ("the scratch file is right, so the read damaged it", ""),
            _ => (
                "the scratch file is wrong, so a write or the disk did it",
                "try another --folder, ",
            ),
        };
        let size = format_size(self.lanes.bytes.into());
        Diagnostic::new(
            format!("wrong data at byte {offset}, in commands of {size}: {blame}"),
            format!("serve no data this way; {cure}{REPORT_IT}"),
        )
    }

    fn broken(&self, error: &std::io::Error) -> Diagnostic {
        let size = format_size(self.lanes.bytes.into());
        Diagnostic::new(format!("commands of {size} failed: {error}"), REPORT_IT)
    }
}
