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
mod stalls;
mod start;
mod status;
mod stop;
mod store_work;
mod tally;
mod tcp;
mod threads;
mod watchdog;
mod world;

use std::future::poll_fn;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;

use config::Loaded;
use slog::{Logger, info};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use crate::failure::{Result, system};
use start::Started;
use world::Process;

pub fn run(loaded: Loaded, file: Option<PathBuf>, log: Logger) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(system("start the control plane"))?;
    let (process, tasks) = (Process::new(&log), LocalSet::new());
    let life = async {
        let mut signals = Signals::new()?;
        let mut starting = pin!(start::start(loaded, file, process.clone(), log.clone()));
        // Only the catalog's tasks run before the start is over, so a host that comes early waits
        // in the backlog.
        let starting = poll_fn(|context| {
            let _queueing = tasks.enter();
            starting.as_mut().poll(context)
        });
        tokio::select! {
            started = starting => tasks.run_until(serve(signals, started?)).await,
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
    let Started { daemon, socket, lock: _lock, tasks: _tasks } = started;
    let daemon = Rc::new(daemon);
    let _answering = daemon.begin(socket).await;
    loop {
        tokio::select! {
            () = signals.end.asked() => break,
            _ = signals.hang_up.recv() => drop(spawn_local(daemon.clone().reload_on_signal())),
        }
    }
    daemon.stop().await
}
