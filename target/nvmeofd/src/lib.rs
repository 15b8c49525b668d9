//! The nvmeofd program: its command line, and the control plane around the engine.
#![forbid(unsafe_code)]

mod admin;
mod api;
mod cgroup;
mod check;
mod cli;
mod commands;
pub mod doctor;
mod failure;
mod logging;
mod machine;
mod nic;
mod output;
mod quick;
mod selftest;
mod serve;
mod shortage;
mod sizing;
mod state;
mod tasks;
mod upgrade;
mod view;
mod volume_commands;
mod workers;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = commands::run(cli::Cli::parse());
    let code = outcome.as_ref().map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS);
    let _ = std::io::stdout().flush();
    backend::rbd::exit_if_loaded(outcome.map_or_else(|failure| failure.status, |()| 0));
    code
}
