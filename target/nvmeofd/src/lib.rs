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

use std::process::ExitCode;

use clap::Parser;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match commands::run(cli::Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
