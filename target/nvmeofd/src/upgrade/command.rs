//! `upgrade`: asks for the hand-over, and waits until another process answers.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::admin::{Request, Response, client};
use crate::cli::Instance;
use crate::failure::{Failure, Result};
use crate::output::{pretty, print};
use crate::view::Status;

const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);

pub fn command(instance: &Instance, json: bool) -> Result<()> {
    let outcome = upgrade(instance);
    if let (Err(failure), true) = (&outcome, json) {
        let errors: Vec<_> = failure
            .errors
            .iter()
            .map(|(cause, cure)| json!({"cause": cause, "cure": cure}))
            .collect();
        print(&pretty(&json!({"version": 1, "errors": errors})))?;
    }
    let Status { program_version, process_id, .. } = outcome?;
    print(&match json {
        true => pretty(
            &json!({"version": 1, "program_version": program_version, "process_id": process_id}),
        ),
        false => format!(
            "nvmeofd {} has taken over, as process {process_id}.\n",
            config::printable(&program_version)
        ),
    })
}

fn upgrade(instance: &Instance) -> Result<Status> {
    let old = client::status(instance)?.process_id;
    if old == 0 {
        return Err(Failure::failed(
            "the running target is too old to hand over",
            "drain it, and restart it",
        ));
    }
    // The old process may end before its answer is out.
    if let Ok(Response::Failure(failure)) = client::ask(instance, &Request::Upgrade) {
        return Err(failure.at_run_time());
    }
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        match client::status(instance).ok().filter(|status| status.process_id != old) {
            Some(Status { upgrade_failure: Some(cause), .. }) => {
                return Err(Failure::failed(cause, "correct that, and run this again"));
            }
            Some(status) => return Ok(status),
            None => std::thread::sleep(POLL),
        }
    }
    Err(Failure::failed("no new process has taken over", "see the target's log"))
}
