//! The test's target, from outside: its folder and its process. Both go when this is dropped.

use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use controller::Transport;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::places::Place;
use super::plan::Plan;
use crate::cli::Selftest;
use crate::failure::{Failure, Result, system};
use crate::state;

const PATIENCE: Duration = Duration::from_secs(60);
/// The kernel keeps a process for as long as a driver or a disk does.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// A host learns of a failure before the process has ended, or has written its log.
const LAST_WORDS: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(10);
const LOG_LINES: usize = 20;
const SEE_LOG: &str = "look at the target's log in the report, and at `dmesg`";

pub struct Target {
    process: Child,
    plan: Plan,
    _folder: TempDir,
}

impl Target {
    pub fn spawn(place: &Place, arguments: &Selftest) -> Result<Self> {
        let base = arguments.folder();
        let unusable = |error: io::Error| {
            let cause = format!("cannot write in {}: {}", base.display(), error.kind());
            Failure::failed(cause, "choose another with --folder")
        };
        let mut builder = tempfile::Builder::new();
        builder.prefix("nvmeofd-selftest.").permissions(PermissionsExt::from_mode(0o700));
        let folder = builder.tempdir_in(&base).map_err(unusable)?;
        let log = File::create(folder.path().join("log")).map_err(unusable)?;
        let port = place.free_port().map_err(|error| {
            let cause = format!("cannot find a free port on {}: {error}", place.address);
            Failure::failed(cause, "check that its interface is up")
        })?;
        let mut host_id = [0; 16];
        rustix::rand::getrandom(&mut host_id, rustix::rand::GetRandomFlags::empty())
            .map_err(|error| system("draw a name for the host")(error.into()))?;
        let plan = Plan {
            parent: std::process::id(),
            file: arguments.file.clone(),
            folder: folder.path().into(),
            rdma: place.transport == Transport::Rdma,
            address: (place.address, port).into(),
            tos: place.tos,
            host_id,
        };
        // In a group of its own, Ctrl-C does not reach it.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("nvmeofd").arg("selftest-target").process_group(0);
        command.env_remove("NOTIFY_SOCKET").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        let process = command.spawn().map_err(system("start the target"))?;
        let mut target = Self { process, plan, _folder: folder };
        let input = target.process.stdin.take().expect("it is piped");
        serde_json::to_writer(input, &target.plan).map_err(|error| {
            Failure::failed(format!("cannot instruct the target: {error}"), "use paths in UTF-8")
        })?;
        Ok(target)
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// It makes its socket after it has bound its listener, so that port is no other program's.
    pub async fn ready(&mut self) -> Result<()> {
        let socket = state::socket(&self.plan.state_dir());
        match self.until("start", |ended| ended.is_some() || socket.exists()).await? {
            None => Ok(()),
            Some(status) => Err(ended(status)),
        }
    }

    pub async fn death(&mut self) -> Failure {
        loop {
            match self.status() {
                Some(status) => return ended(status),
                None => tokio::time::sleep(LAST_WORDS).await,
            }
        }
    }

    pub async fn stop(&mut self) -> Result<()> {
        if self.status().is_none() {
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        }
        let status = self.until("stop", |ended| ended.is_some()).await?;
        status.filter(|status| !status.success()).map_or(Ok(()), |status| Err(ended(status)))
    }

    /// Why it has ended, if it has. That explains whatever the host saw.
    pub async fn own_failure(&mut self) -> Option<Failure> {
        tokio::time::sleep(LAST_WORDS).await;
        let status = self.status().filter(|status| !status.success())?;
        let told = std::fs::read(self.plan.failure_file()).unwrap_or_default();
        Some(serde_json::from_slice(&told).unwrap_or_else(|_| ended(status)))
    }

    /// Its last warnings and errors.
    pub fn log(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.plan.folder.join("log")).unwrap_or_default();
        let older = log.lines().count().saturating_sub(LOG_LINES);
        log.lines().skip(older).map(Into::into).collect()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().ok().flatten()
    }

    async fn until(
        &mut self,
        verb: &str,
        done: impl Fn(Option<ExitStatus>) -> bool,
    ) -> Result<Option<ExitStatus>> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            let status = self.status();
            if done(status) {
                return Ok(status);
            }
            tokio::time::sleep(POLL).await;
        }
        Err(Failure::failed(format!("the target did not {verb} within {PATIENCE:?}"), SEE_LOG))
    }
}

fn ended(status: ExitStatus) -> Failure {
    Failure::failed(format!("the target ended with {status}"), SEE_LOG)
}

impl Drop for Target {
    fn drop(&mut self) {
        let (_, start) = (self.process.kill(), Instant::now());
        while self.status().is_none() && start.elapsed() < KILL_PATIENCE {
            std::thread::sleep(POLL);
        }
    }
}
