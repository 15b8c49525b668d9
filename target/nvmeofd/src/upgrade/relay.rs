//! The process between the old and the new. It runs the old program, which is known to work.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use sd_notify::NotifyState;

use super::channel::{Channel, Inheritance, Message};
use super::succession::Succession;
use crate::failure::{Failure, Result, system};

const CHECK_PATIENCE: Duration = Duration::from_secs(60);
/// No host can connect meanwhile.
const BIND_PATIENCE: Duration = Duration::from_secs(10);
/// Below the shipped unit's watchdog, and enough to wait for stalled stores.
const START_PATIENCE: Duration = Duration::from_secs(25);

/// As the target was started, so that a link or the search path leads to the new program.
fn program() -> OsString {
    std::env::args_os().next().unwrap_or_default()
}

pub fn start_relay() -> io::Result<(Channel, Child)> {
    // This leads to the running program, even once its file has been replaced.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(program());
    Channel::to_child(command, "relay")
}

/// Returns what to serve as, if the successor has failed too late for the old process to go on.
pub fn relay() -> Result<Option<Succession>> {
    let _ = rustix::thread::set_name(c"nvmeofd");
    let old = Channel::from_parent().map_err(system("reach the old process"))?;
    let (new, mut child) = match Channel::to_child(Command::new(program()), "successor") {
        Ok(started) => started,
        Err(error) => {
            let cause = format!("cannot run {}: {error}", program().display());
            old.send(&Message::Failed(Failure::failed(cause, "install the new program there")));
            return Ok(None);
        }
    };
    let mut inheritance = None;
    let Err(failure) = pass_messages(&old, &new, &mut inheritance) else {
        let _ = sd_notify::notify(false, &[NotifyState::MainPid(child.id())]);
        return Ok(None);
    };
    let _ = child.kill();
    let failure = failure.unwrap_or_else(|| {
        let end = child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let cause = format!("{} did not take over ({end})", program().display());
        Failure::failed(
            cause,
            "see the target's log, and check that the program is a release with `upgrade`",
        )
    });
    if inheritance.is_none() {
        old.send(&Message::Failed(failure.clone()));
    }
    std::thread::spawn(move || child.wait());
    Ok(inheritance.map(|inheritance| Succession::Fallback(inheritance, failure)))
}

/// `inheritance` is set once the old process cannot go back. A successor may fail without a word.
fn pass_messages(
    old: &Channel,
    new: &Channel,
    inheritance: &mut Option<Inheritance>,
) -> std::result::Result<(), Option<Failure>> {
    let hear = |patience| match new.receive(Some(patience)) {
        Some(Message::Failed(failure)) => Err(Some(failure)),
        other => other.ok_or(None),
    };
    old.send(&hear(CHECK_PATIENCE)?);
    new.send(&old.receive(None).ok_or(None)?);
    old.send(&hear(BIND_PATIENCE)?);
    // An old process that has died leaves nothing, as in any crash.
    let left = match old.receive(None) {
        Some(Message::Inheritance(left)) => left,
        _ => Inheritance::default(),
    };
    new.send(&Message::Inheritance(inheritance.insert(left).clone()));
    let _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
    hear(START_PATIENCE).map(drop)
}
