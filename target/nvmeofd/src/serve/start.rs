//! The start: everything is checked before anything is created.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use catalog::Occasion;
use config::{Config, Loaded};
use controller::Transport;
use engine::{Closer, Mailbox};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use slog::{Logger, warn};
use tokio::io::Interest;
use tokio::net::UnixListener;
use tokio::time::{sleep, timeout};

use super::daemon::Daemon;
use super::settings::Settings;
use super::threads;
use super::world::{self, Catalog, Process};
use crate::failure::{Failure, Refused, Result, system};
use crate::machine::{Local, Mark, Watches};
use crate::tasks::{Running, register};
use crate::workers::Workers;
use crate::{admin, doctor, sizing, state};

/// How long to wait for what a killed target may still hold.
const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_STEP: Duration = Duration::from_millis(50);
/// Longer, so that the wait for its lock does not pass for a stall.
const FOLDER_PATIENCE: Duration = Duration::from_secs(6);

/// A target that has all that it needs, and whose tasks have yet to run. They must be held
/// for as long as it serves.
pub struct Started {
    pub daemon: Daemon,
    pub socket: UnixListener,
    pub tasks: Vec<Running>,
}

pub async fn start(
    mut loaded: Loaded,
    file: Option<PathBuf>,
    process: Process,
    log: Logger,
) -> Result<Started> {
    sizing::fit_limits(&mut loaded);
    let (is_quick, workers) = (file.is_none(), &process.workers);
    let (config, folder) = (&loaded.config, &loaded.config.state_dir);
    let sizes = sizing::reactors(&config.engine)?;
    let machine = Arc::new(Local::new(sizes.len(), watches(&log)));
    let catalog = Catalog::new(process.clone(), machine.clone(), folder, sizes.len(), log.clone());
    let occasion = if is_quick { Occasion::QuickStart } else { Occasion::Start };
    let examine = async |loaded: Loaded| catalog.examine(occasion, move || Ok(loaded)).await;
    in_state_folder(&log, catalog.load()).await?;
    let mut change = examine(loaded.clone()).await?;
    check_machine(config, &sizes)?;

    let events = Mailbox::new().map_err(system("make a mailbox"))?;
    let reactors = threads::spawn(&sizes, &config.listeners, &events, &log)?;
    let settings = Settings::new(&change.examination().loaded, file);
    let daemon = Daemon::new(settings, catalog.clone(), &process, reactors, log.clone());
    let deadline = Instant::now() + PATIENCE;
    let listeners = patiently(deadline, async || daemon.bind_listeners(config, is_quick)).await?;
    let metrics = async || config.metrics.map(|address| daemon.serve_metrics(address)).transpose();
    let metrics = patiently(deadline, metrics).await?;
    let locking = patiently(deadline, async || lock(workers, folder.clone()).await);
    machine.set_mark(in_state_folder(&log, locking).await?);
    // The last target may have been writing until the lock was had.
    if catalog.load().await? {
        drop(change);
        change = examine(loaded.clone()).await?;
    }

    let socket = in_state_folder(&log, admin_socket(workers, folder)).await?;
    let mut tasks = watch(&catalog, machine).map_err(system("watch for events"))?;
    let events = register(events, Interest::READABLE).map_err(system("watch for events"))?;
    tasks.extend(metrics.into_iter().chain([daemon.drive(events)]));
    let mut opened =
        catalog.prepare(change).await.map_err(|error| Failure::from(error).at_run_time())?;
    daemon.adopt_first(&mut opened, listeners);
    Ok(Started { daemon, socket, tasks })
}

fn watches(log: &Logger) -> Option<Arc<Watches>> {
    let watches = Watches::new(log.clone()).inspect_err(|error| {
        warn!(log, "cannot use inotify, so stores are checked at most once a second";
            "reason" => error.to_string(), "cure" => "raise fs.inotify.max_user_instances, and restart");
    });
    watches.ok().map(Arc::new)
}

fn watch(catalog: &Rc<Catalog>, machine: Arc<Local>) -> io::Result<Vec<Running>> {
    let stores =
        machine.watches.clone().map(|watches| world::watch_stores(catalog.clone(), watches));
    stores.into_iter().chain([world::watch_mounts(catalog.clone(), machine)]).collect()
}

pub fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
}

fn check_machine(config: &Config, sizes: &[sizing::Size]) -> Result<()> {
    let rdma = config.listeners.iter().any(|listener| listener.transport == Transport::Rdma);
    let device = rdma.then(|| doctor::Machine::this().lacks_device()).flatten();
    let findings =
        device.into_iter().chain([doctor::io_uring(), doctor::locked_memory(sizes, rdma)]);
    let errors: Vec<_> = findings.filter_map(doctor::Finding::into_error).collect();
    if errors.is_empty() { Ok(()) } else { Err(Failure::from(errors).at_run_time()) }
}

/// Nothing can be served without the state folder, so the start waits for it, and says so.
async fn in_state_folder<T>(log: &Logger, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Ok(result) = timeout(FOLDER_PATIENCE, &mut work).await {
        return result;
    }
    warn!(log, "waiting for the state folder, which does not answer";
        "cure" => "thaw its file system, or check its disk");
    work.await
}

async fn patiently<T>(
    deadline: Instant,
    mut attempt: impl AsyncFnMut() -> std::result::Result<T, Refused>,
) -> Result<T> {
    loop {
        match attempt().await {
            Err(refused) if refused.in_use && Instant::now() < deadline => {
                sleep(PATIENCE_STEP).await;
            }
            other => return other.map_err(|refused| refused.failure),
        }
    }
}

async fn lock(workers: &Workers, path: PathBuf) -> std::result::Result<Mark, Refused> {
    let (folder, other) =
        (path.display().to_string(), "choose another with `state_dir` or --state-dir");
    let lock = move || Mark::of(state::lock(&path)?);
    workers.blocking(lock).await.map_err(|error| {
        let in_use = error.kind() == ErrorKind::WouldBlock;
        let failure = match in_use {
            true => Failure::failed(
                format!("another nvmeofd is using the state folder {folder}"),
                format!("stop it, or {other}"),
            ),
            false => Failure::failed(
                format!("cannot use the state folder {folder}: {error}"),
                format!("create it for this user, or {other}"),
            ),
        };
        Refused { failure, in_use }
    })
}

async fn admin_socket(workers: &Workers, folder: &Path) -> Result<UnixListener> {
    let (path, own) = (state::socket(folder), state::socket(folder));
    let bound =
        workers.blocking(move || Closer::changing_folder(|| admin::server::bind(&own))).await;
    bound.and_then(UnixListener::from_std).map_err(|error| {
        let cause = format!("cannot make {}: {error}", path.display());
        Failure::failed(cause, "choose another `state_dir`")
    })
}
