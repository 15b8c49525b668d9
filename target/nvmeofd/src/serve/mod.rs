//! `serve`: the control plane. It is one thread, and whatever may block runs on others.
//!
//! Its state is the `settings`, the `listeners`, the `reactors` and the catalog. Each is shared by
//! the tasks that need it, and lends out nothing that could be held across an await.

mod binder;
mod daemon;
mod drain;
mod group_status;
mod handover;
mod handshakes;
mod journal;
mod keys;
mod listeners;
mod losses;
mod membership;
mod outputs;
mod papers;
mod peers;
mod plan;
mod prometheus;
mod publisher;
mod rdma;
mod reactors;
mod refusals;
mod reload;
mod settings;
mod stalls;
mod start;
mod status;
mod stop;
mod store_work;
mod tally;
mod tcp;
mod threads;
mod watchdog;
pub mod world;

use std::future::poll_fn;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;

use config::{Loaded, printable};
use engine::Closer;
use slog::{Logger, error, info};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use crate::failure::{Failure, Result, system};
use crate::logging::Backlog;
use crate::machine::has_opened_remote_store;
use crate::upgrade::Succession;
use start::Started;
use world::Process;

/// Serves, and then writes the rest of the log. The process must end next.
///
/// A failure has been reported by then, so only `failed` gets its words.
pub fn run(
    loaded: Loaded,
    file: Option<PathBuf>,
    succession: Succession,
    (log, backlog): (Logger, Backlog),
    failed: impl FnOnce(&Failure),
) -> Result<()> {
    start::raise_limits();
    backend::rbd::configure(loaded.ceph.settings());
    let closer = Closer::start().map_err(system("start the closer"));
    let process = Process::new(&log);
    let workers = process.workers.clone();
    let outcome = closer
        .as_ref()
        .map_err(Failure::clone)
        .and_then(|_| live(loaded, file, &succession, process, log));
    backend::rbd::close_all();
    // Standard error may be unread, so a failure is told along with the log.
    let failure = outcome.clone().err().inspect(failed);
    let logged = backlog.finish(move || failure.iter().for_each(|own| _ = own.report()));
    if outcome.is_ok() && logged && workers.are_idle() && !has_opened_remote_store() {
        closer.into_iter().for_each(Closer::dismiss);
    }
    outcome.map_err(|failure| Failure { errors: Vec::new(), ..failure })
}

fn live(
    loaded: Loaded,
    file: Option<PathBuf>,
    succession: &Succession,
    process: Process,
    log: Logger,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(system("start the control plane"))?;
    let tasks = LocalSet::new();
    let life = async {
        let mut signals = Signals::new()?;
        let mut starting =
            pin!(start::start(loaded, file, succession, process.clone(), log.clone()));
        // Only the catalog's tasks run before the start is over, so a host that comes early waits
        // in the backlog.
        let starting = poll_fn(|context| {
            let _queueing = tasks.enter();
            starting.as_mut().poll(context)
        });
        tokio::select! {
            started = starting => {
                let started = started?;
                succession.serving();
                succession.failure().inspect(|failure| error!(log, "{}", printable(failure)));
                tasks.run_until(serve(signals, started)).await
            }
            () = signals.end.asked() => {
                info!(log, "stopped before it was ready");
                Ok(())
            }
        }
    };
    let result = runtime.block_on(process.with_tasks(life));
    // They hold stores, and closing one that has stalled would block.
    std::mem::forget((tasks, process, runtime));
    result
}

/// The signals that end the process.
struct End([Signal; 2]);

impl End {
    async fn asked(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

struct Signals {
    end: End,
    hang_up: Signal,
    /// A write past the file size limit must fail, not kill.
    _too_large: Signal,
}

impl Signals {
    fn new() -> Result<Self> {
        let listen = |kind| signal(kind).map_err(system("take signals"));
        Ok(Self {
            end: End([listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?]),
            hang_up: listen(SignalKind::hangup())?,
            _too_large: listen(SignalKind::from_raw(libc::SIGXFSZ))?,
        })
    }
}

async fn serve(mut signals: Signals, started: Started) -> Result<()> {
    let Started { daemon, socket, tasks: _tasks } = started;
    let daemon = Rc::new(daemon);
    let _answering = daemon.begin(socket).await;
    loop {
        tokio::select! {
            () = signals.end.asked() => break,
            () = daemon.superseded() => return daemon.hand_over().await,
            _ = signals.hang_up.recv() => drop(spawn_local(daemon.clone().reload_on_signal())),
        }
    }
    daemon.stop().await
}
