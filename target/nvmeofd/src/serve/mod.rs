//! `serve`: the control plane. One thread holds a [`Daemon`]; tasks borrow it between awaits, and
//! whatever may block runs on other threads.

mod drain;
mod housekeeping;
mod journal;
mod listeners;
mod outputs;
mod plan;
mod prometheus;
mod rdma;
mod reactors;
mod reload;
mod start;
mod status;
mod stop;
mod stores;
mod volumes;

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use config::Config;
use engine::{Control, Linux, Snapshot, monotonic};
use slog::Logger;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify, oneshot};
use tokio::task::{AbortHandle, LocalSet, spawn_local};

use crate::admin::{Request, Response};
use crate::failure::{Failure, Result};
use crate::state::State;

/// How long to wait after a failed accept, which would otherwise fail again at once.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Threads for blocking work. Each volume may use only two, so a stalled one cannot take all.
const MAX_BLOCKING_THREADS: usize = 1024;

struct Daemon {
    config: Rc<Config>,
    /// `None` for `serve PATH`.
    file: Option<PathBuf>,
    log: Logger,
    journal: journal::Journal,
    control: Control<Linux>,
    pools: Vec<reactors::PoolHandle>,
    state: State,
    volumes: volumes::Volumes,
    listeners: listeners::Listeners,
    rdma: rdma::Rdma,
    counts: HashMap<u64, oneshot::Sender<Snapshot>>,
    changes: HashMap<u64, oneshot::Sender<bool>>,
    started: Duration,
    stopping: bool,
}

struct Shared {
    daemon: RefCell<Daemon>,
    poke: Notify,
    /// Held by whatever changes the configuration in several steps.
    changing: Mutex<()>,
}

#[derive(Clone)]
struct Handle(Rc<Shared>);

impl Handle {
    /// Whatever `act` asks of the engine is sent soon after.
    fn with<T>(&self, act: impl FnOnce(&mut Daemon) -> T) -> T {
        self.0.poke.notify_one();
        act(&mut self.0.daemon.borrow_mut())
    }

    fn read<T>(&self, look: impl FnOnce(&Daemon) -> T) -> T {
        look(&self.0.daemon.borrow())
    }

    async fn answer(&self, request: Request) -> Response {
        let lines = match request {
            Request::Status => return Response::Status(Box::new(status::gather(self).await)),
            Request::Reload { dry_run, force } => reload::reload(self, dry_run, force).await,
            Request::Drain { listeners, timeout, undo } => {
                drain::drain(self, &listeners, timeout, undo).await
            }
            Request::Confirm { nqn, nsid } => housekeeping::confirm(self, &nqn, nsid).await,
        };
        lines.map_or_else(Response::Failure, Response::Lines)
    }
}

/// A task that ends when this is dropped.
struct Running(AbortHandle);

impl Running {
    fn new(task: impl Future<Output = ()> + 'static) -> Self {
        Self(spawn_local(task).abort_handle())
    }

    /// Calls `ready`, which must take all there is, each time that `source` becomes readable.
    fn watch<T: AsRawFd + 'static>(
        source: T,
        mut ready: impl FnMut() + 'static,
    ) -> std::io::Result<Self> {
        let source = readable(source)?;
        Ok(Self::new(async move {
            while let Ok(mut guard) = source.readable().await {
                guard.clear_ready();
                ready();
            }
        }))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// `source` must own its descriptor for as long as it lives.
#[allow(deprecated, reason = "its successor is unsafe only to state that same rule")]
fn readable<T: AsRawFd>(source: T) -> std::io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(source, Interest::READABLE)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("blocking work is not cancelled")
}

fn system(what: &'static str) -> impl Fn(std::io::Error) -> Failure {
    move |error| {
        Failure::failed(
            format!("cannot {what}: {error}"),
            "check the limits on memory, threads and open files",
        )
    }
}

pub fn run(config: Config, file: Option<PathBuf>, log: Logger) -> Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().max_blocking_threads(MAX_BLOCKING_THREADS).thread_name("blocking");
    let runtime = builder.build().map_err(system("start the control plane"))?;
    let result = LocalSet::new().block_on(&runtime, serve(config, file, log));
    // A thread may be stuck on a stalled disk.
    runtime.shutdown_background();
    result
}

async fn serve(config: Config, file: Option<PathBuf>, log: Logger) -> Result<()> {
    let listen = |kind| signal(kind).map_err(system("take signals"));
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let mut hang_up = listen(SignalKind::hangup())?;
    // A write past the file size limit must fail, not kill.
    let _too_large = listen(SignalKind::from_raw(libc::SIGXFSZ))?;
    let (handle, _held) = start::start(config, file, log).await?;
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => drop(spawn_local(reload::on_signal(handle.clone()))),
        }
    }
    stop::stop(&handle).await
}

/// Gives the engine's control its turns.
async fn drive(handle: Handle, events: AsyncFd<impl AsRawFd>) {
    loop {
        let next = {
            let mut daemon = handle.0.daemon.borrow_mut();
            daemon.control.turn(monotonic());
            while let Some(output) = daemon.control.next_output() {
                daemon.carry_out(&handle, output);
            }
            daemon.control.next_deadline()
        };
        let wait = next.map_or(Duration::from_secs(3600), |next| next.saturating_sub(monotonic()));
        if wait.is_zero() {
            tokio::task::yield_now().await;
            continue;
        }
        tokio::select! {
            Ok(mut guard) = events.readable() => guard.clear_ready(),
            () = handle.0.poke.notified() => {}
            () = tokio::time::sleep(wait) => {}
        }
    }
}
