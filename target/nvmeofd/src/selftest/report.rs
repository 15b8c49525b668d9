//! What the test found, as text to paste into a bug, or as JSON.

use std::fmt::{self, Write};
use std::net::IpAddr;
use std::path::Path;

use config::{format_size, printable, transport_name};
use serde::Serialize;

use super::load::{Lanes, Tally};
use super::places::Place;
use super::versions::{Device, Software};
use crate::doctor::Finding;
use crate::failure::{Failure, Result};
use crate::view::{Notice, table};

/// Fields are added, never changed or removed.
#[derive(Serialize)]
pub struct Report {
    version: u32,
    passed: bool,
    #[serde(flatten)]
    software: Software,
    /// Its disk is part of each rate.
    folder: String,
    findings: Vec<Finding>,
    tests: Vec<Trial>,
    errors: Vec<Notice>,
}

/// The test of one address.
#[derive(Serialize)]
pub struct Trial {
    transport: &'static str,
    address: IpAddr,
    device: Option<Device>,
    passed: bool,
    /// Those that passed.
    steps: Vec<String>,
    rates: Vec<Rate>,
    findings: Vec<Finding>,
    target_log: Vec<String>,
}

/// What the host tells as it goes, so that a failure loses none of it.
pub enum Progress {
    Passed(String),
    Measured(Rate),
    Found(Finding),
}

#[derive(Serialize)]
pub struct Rate {
    command: &'static str,
    bytes: u32,
    depth: u16,
    iops: f64,
    bytes_per_second: f64,
    median_ns: u64,
    p99_ns: u64,
}

impl Rate {
    pub fn new(command: &'static str, lanes: &Lanes, mut tally: Tally) -> Self {
        tally.latencies.sort_unstable();
        let percentile =
            |rank: usize| tally.latencies[tally.latencies.len() * rank / 100].as_nanos() as u64;
        let iops = tally.commands as f64 / tally.elapsed.as_secs_f64();
        Self {
            command,
            bytes: lanes.bytes,
            depth: lanes.depth(),
            iops,
            bytes_per_second: iops * f64::from(lanes.bytes),
            median_ns: percentile(50),
            p99_ns: percentile(99),
        }
    }

    fn row(&self) -> Vec<String> {
        let microseconds = |ns| format!("{:.1} µs", ns as f64 / 1e3);
        vec![
            self.command.into(),
            format_size(self.bytes.into()),
            self.depth.to_string(),
            format!("{:.0}", self.iops),
            format!("{:.1}", self.bytes_per_second / 1e6),
            microseconds(self.median_ns),
            microseconds(self.p99_ns),
        ]
    }
}

impl Trial {
    pub fn new(place: &Place) -> Self {
        Self {
            transport: transport_name(place.transport),
            address: place.address,
            device: place.device.as_deref().map(Device::named),
            passed: false,
            steps: Vec::new(),
            rates: Vec::new(),
            findings: Vec::new(),
            target_log: Vec::new(),
        }
    }

    pub fn name(&self) -> String {
        let device = self.device.as_ref().map(|device| format!(" on {}", device.name));
        printable(&format!("{} {}{}", self.transport, self.address, device.unwrap_or_default()))
    }

    pub fn add(&mut self, progress: Progress) {
        match progress {
            Progress::Passed(text) => self.steps.push(text),
            Progress::Measured(rate) => self.rates.push(rate),
            Progress::Found(finding) => self.findings.push(finding),
        }
    }

    pub fn set_log(&mut self, lines: Vec<String>) {
        self.target_log = lines;
    }

    fn details(&self) -> std::result::Result<String, fmt::Error> {
        let mut text = String::new();
        if let Some(Device { driver, pci_id, board, firmware, .. }) = &self.device {
            let facts =
                [("driver", driver), ("PCI ID", pci_id), ("board", board), ("firmware", firmware)];
            for (name, value) in facts {
                value.iter().try_for_each(|own| writeln!(text, "{name}: {}", printable(own)))?;
            }
        }
        self.steps.iter().try_for_each(|step| writeln!(text, "ok: {step}"))?;
        self.findings.iter().try_for_each(|finding| writeln!(text, "{finding}"))?;
        if !self.rates.is_empty() {
            let header = ["COMMAND", "SIZE", "DEPTH", "IOPS", "MB/S", "MEDIAN", "P99"];
            text += &table(&header, self.rates.iter().map(Rate::row));
        }
        self.target_log.iter().try_for_each(|line| writeln!(text, "log: {}", printable(line)))?;
        Ok(text)
    }
}

impl Report {
    pub fn new(folder: &Path, findings: Vec<Finding>) -> Self {
        let (software, tests, errors) = (Software::this(), Vec::new(), Vec::new());
        Self {
            version: 1,
            passed: true,
            software,
            folder: folder.display().to_string(),
            findings,
            tests,
            errors,
        }
    }

    pub fn add(&mut self, trial: Trial, outcome: Result<()>) {
        let passed = outcome.is_ok();
        for (cause, cure) in outcome.err().into_iter().flat_map(|failure| failure.errors) {
            self.fail(format!("{}: {cause}", trial.name()), cure);
        }
        self.passed &= passed;
        self.tests.push(Trial { passed, ..trial });
    }

    pub fn fail(&mut self, cause: String, cure: String) {
        self.passed = false;
        self.errors.push(Notice { cause, cure });
    }

    pub fn verdict(self) -> Result<()> {
        let errors = self.errors.into_iter().map(|own| (own.cause, own.cure)).collect();
        if self.passed { Ok(()) } else { Err(Failure { status: 1, errors }) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Software { program_version, kernel, architecture, distribution, libraries } =
            &self.software;
        let system = [format!("Linux {kernel} {architecture}")].into_iter();
        let system: Vec<_> = system.chain(distribution.clone()).chain(libraries.clone()).collect();
        writeln!(f, "nvmeofd {program_version}\n{}", printable(&system.join(", ")))?;
        writeln!(f, "scratch file in {}\n", printable(&self.folder))?;
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        let verdict = |passed| if passed { "passed" } else { "FAILED" };
        for trial in &self.tests {
            writeln!(f, "\n{}: {}", trial.name(), verdict(trial.passed))?;
            trial.details()?.lines().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        writeln!(f, "\nselftest {}", verdict(self.passed))?;
        self.errors.iter().try_for_each(|error| writeln!(f, "  {}", printable(&error.cause)))
    }
}
