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
mod topology;
mod world;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use config::{Config, Diagnostic, Loaded};
use engine::{Control, Linux, Snapshot, monotonic};
use slog::Logger;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, oneshot};
use tokio::task::{AbortHandle, LocalSet, spawn_local};

use crate::admin::{Request, Response};
use crate::failure::{Failure, Result};
use world::Catalog;

/// How long to wait after a failed accept, which would otherwise fail again at once.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Threads for blocking work. Each store may use only two, so a stalled one cannot take all.
const MAX_BLOCKING_THREADS: usize = 1024;

struct Daemon {
    config: Rc<Config>,
    /// `None` for `serve PATH`.
    file: Option<PathBuf>,
    log: Logger,
    journal: journal::Journal,
    control: Control<Linux>,
    pools: Vec<reactors::PoolHandle>,
    catalog: Rc<Catalog>,
    /// The openings whose devices have refused their SMART logs.
    smart_refused: HashSet<controller::StoreId>,
    listeners: listeners::Listeners,
    rdma: rdma::Rdma,
    counts: HashMap<u64, oneshot::Sender<Snapshot>>,
    changes: HashMap<u64, oneshot::Sender<bool>>,
    started: Duration,
}

struct Shared {
    daemon: RefCell<Daemon>,
    poke: Notify,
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

    fn catalog(&self) -> Rc<Catalog> {
        self.read(|daemon| daemon.catalog.clone())
    }

    async fn confirm(&self, nqn: &str, nsid: u32) -> Result<Vec<String>> {
        let unknown = || {
            Diagnostic::new(format!("{nqn} has no namespace {nsid}"), "`nvmeofd status` lists them")
        };
        let outcome = self.catalog().confirm(&format!("{nqn} {nsid}")).await.ok_or_else(unknown)?;
        outcome.map_err(|error| Failure::from(error).at_run_time())?;
        Ok(vec![format!("Namespace {nsid} of {nqn} is being served.")])
    }

    async fn answer(&self, request: Request) -> Response {
        let lines = match request {
            Request::Status => return Response::Status(Box::new(status::gather(self).await)),
            Request::Reload { dry_run, force, report } => {
                match reload::reload(self, dry_run, force).await {
                    Ok(whole) if report => return Response::Report(whole),
                    other => other.map(|whole| whole.lines()),
                }
            }
            Request::Drain { listeners, timeout, undo } => {
                drain::drain(self, &listeners, timeout, undo).await
            }
            Request::Confirm { nqn, nsid } => self.confirm(&nqn, nsid).await,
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

pub fn run(loaded: Loaded, file: Option<PathBuf>, log: Logger) -> Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().max_blocking_threads(MAX_BLOCKING_THREADS).thread_name("blocking");
    let runtime = builder.build().map_err(system("start the control plane"))?;
    let tasks = LocalSet::new();
    // No task runs until the start is over, so a host that comes early waits in the backlog.
    let started = {
        let _queueing = tasks.enter();
        runtime.block_on(async { Ok((Signals::new()?, start::start(loaded, file, log).await?)) })
    };
    let result =
        started.and_then(|(signals, started)| tasks.block_on(&runtime, serve(signals, started)));
    // A thread may be stuck on a stalled disk.
    runtime.shutdown_background();
    result
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
    /// A write past the file size limit must fail, not kill.
    _too_large: Signal,
}

impl Signals {
    fn new() -> Result<Self> {
        let listen = |kind| signal(kind).map_err(system("take signals"));
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
            hang_up: listen(SignalKind::hangup())?,
            _too_large: listen(SignalKind::from_raw(libc::SIGXFSZ))?,
        })
    }
}

async fn serve(mut signals: Signals, started: start::Started) -> Result<()> {
    let (handle, _held) = started.announce().await;
    loop {
        tokio::select! {
            _ = signals.terminate.recv() => break,
            _ = signals.interrupt.recv() => break,
            _ = signals.hang_up.recv() => drop(spawn_local(reload::on_signal(handle.clone()))),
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
            while let Some(inspection) = daemon.control.next_inspection() {
                spawn_local(outputs::inspect(handle.clone(), inspection));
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
