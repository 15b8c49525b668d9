//! Asks a running target.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Request, Response, by_short_name};
use crate::cli::Instance;
use crate::failure::{Failure, Result};
use crate::state;
use crate::view::{Report, Status};

const STATUS_PATIENCE: Duration = Duration::from_secs(30);

pub fn status(instance: &Instance) -> Result<Status> {
    match ask(instance, &Request::Status)? {
        Response::Status(status) => Ok(*status),
        other => Err(unexpected(other)),
    }
}

pub fn lines(instance: &Instance, request: &Request) -> Result<Vec<String>> {
    match ask(instance, request)? {
        Response::Lines(lines) => Ok(lines),
        other => Err(unexpected(other)),
    }
}

pub fn reload(instance: &Instance, dry_run: bool, force: bool) -> Result<Report> {
    match ask(instance, &Request::Reload { dry_run, force, report: true })? {
        Response::Report(report) => Ok(report),
        // From a target that was started before this program was installed.
        Response::Lines(changes) => Ok(Report { applied: !dry_run, changes, ..Report::new() }),
        other => Err(unexpected(other)),
    }
}

fn unexpected(response: Response) -> Failure {
    match response {
        Response::Failure(failure) => failure,
        _ => Failure::failed(
            "the target gave the wrong kind of answer",
            "use the same version as the target",
        ),
    }
}

pub fn socket(instance: &Instance) -> PathBuf {
    let own = Some(state::socket(&crate::quick::own_state_dir())).filter(|own| own.exists());
    let path = instance.socket.clone().or(own).unwrap_or(config::DEFAULT_STATE_DIR.into());
    if path.is_dir() || path == Path::new(config::DEFAULT_STATE_DIR) {
        state::socket(&path)
    } else {
        path
    }
}

pub fn ask(instance: &Instance, request: &Request) -> Result<Response> {
    let path = socket(instance);
    let exchange = || -> io::Result<Response> {
        let mut stream = by_short_name(&path, |path| UnixStream::connect(path))?;
        stream.set_read_timeout(matches!(request, Request::Status).then_some(STATUS_PATIENCE))?;
        stream.write_all(&[serde_json::to_vec(request)?, b"\n".into()].concat())?;
        Ok(serde_json::from_reader(BufReader::new(stream))?)
    };
    exchange().map_err(|error| {
        let cause = format!("no answer from a target at {}: {error}", path.display());
        Failure::failed(cause, cure(&error))
    })
}

pub fn cure(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "run this as root, or as the target's user",
        _ => "start the target, or name its socket with --socket: admin.sock in its state folder",
    }
}
