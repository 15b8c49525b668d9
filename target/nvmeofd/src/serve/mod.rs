//! `serve`: the control plane. It is one thread, and whatever may block runs on others.
//!
//! Its state is the `settings`, the `listeners`, the `reactors` and the catalog. Each is shared by
//! the tasks that need it, and lends out nothing that could be held across an await.

mod binder;
mod daemon;
mod drain;
mod journal;
mod listeners;
mod losses;
mod outputs;
mod plan;
mod prometheus;
mod publisher;
mod rdma;
mod reactors;
mod reload;
mod settings;
mod start;
mod status;
mod stop;
mod store_work;
mod tcp;
mod threads;
mod world;

use std::path::PathBuf;
use std::rc::Rc;

use config::Loaded;
use slog::Logger;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use crate::failure::{Result, system};
use start::Started;

/// Threads for blocking work. Each store may use only two, so a stalled one cannot take all.
const MAX_BLOCKING_THREADS: usize = 1024;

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

async fn serve(mut signals: Signals, started: Started) -> Result<()> {
    let Started { daemon, socket, lock: _lock, tasks: _tasks } = started;
    let daemon = Rc::new(daemon);
    let _answering = daemon.begin(socket).await;
    loop {
        tokio::select! {
            _ = signals.terminate.recv() => break,
            _ = signals.interrupt.recv() => break,
            _ = signals.hang_up.recv() => drop(spawn_local(daemon.clone().reload_on_signal())),
        }
    }
    daemon.stop().await
}
