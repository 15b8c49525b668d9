//! The start: everything is checked before anything is created.

use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use catalog::Occasion;
use config::{Api, Loaded};
use controller::Transport;
use engine::{Closer, Mailbox};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use slog::{Logger, warn};
use tokio::io::Interest;
use tokio::net::UnixListener;
use tokio::time::{sleep, timeout};

use super::daemon::Daemon;
use super::threads;
use super::world::{self, Catalog, Process};
use crate::api::server::Credentials;
use crate::failure::{Failure, Refused, Result, system};
use crate::machine::{Local, Mark, Watches};
use crate::tasks::{Running, register};
use crate::upgrade::Succession;
use crate::workers::Workers;
use crate::{admin, doctor, sizing, state};

/// How long to wait for what a killed target may still hold.
const PATIENCE: Duration = Duration::from_secs(5);
/// For an old process that is known to be ending.
const SUCCESSION_PATIENCE: Duration = Duration::from_secs(20);
const PATIENCE_STEP: Duration = Duration::from_millis(10);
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
    succession: &Succession,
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
    check_machine(&loaded, &sizes)?;
    let api = loaded.api.clone();
    let credentials =
        workers.blocking(move || api.as_ref().map(Credentials::read).transpose()).await?;

    let events = Mailbox::new().map_err(system("make a mailbox"))?;
    let reactors = threads::spawn(&sizes, &config.listeners, &events, &log)?;
    let daemon = Daemon::new(
        (&change.examination().loaded, file),
        (catalog.clone(), machine.clone()),
        &process,
        reactors,
        succession,
        log.clone(),
    );
    succession.checked(workers).await?;
    let deadline = Instant::now() + PATIENCE;
    let listeners = patiently(deadline, async || daemon.bind_listeners(config, is_quick)).await?;
    let inheritance = succession.bound(workers).await?;
    let deadline = match succession {
        Succession::None => deadline,
        _ => Instant::now() + SUCCESSION_PATIENCE,
    };
    let metrics = async || config.metrics.map(|address| daemon.serve_metrics(address)).transpose();
    let metrics = patiently(deadline, metrics).await?;
    let api = patiently(deadline, async || loaded.api.as_ref().map(bind_api).transpose()).await?;
    let locking = patiently(deadline, async || lock(workers, folder.clone()).await);
    machine.set_mark(in_state_folder(&log, locking).await?);
    // The last target may have been writing until the lock was had.
    if catalog.load().await? {
        drop(change);
        change = examine(loaded.clone()).await?;
    }

    let socket = in_state_folder(&log, bind_socket(workers, state::socket(folder))).await?;
    let socket = UnixListener::from_std(socket).map_err(system("watch for events"))?;
    let api_socket = in_state_folder(&log, bind_socket(workers, state::api_socket(folder))).await?;
    let mut tasks = watch(&catalog, machine).map_err(system("watch for events"))?;
    let events = register(events, Interest::READABLE).map_err(system("watch for events"))?;
    tasks.extend(metrics.into_iter().chain([daemon.drive(events)]));
    let opened =
        catalog.prepare(change).await.map_err(|error| Failure::from(error).at_run_time())?;
    daemon
        .adopt_first(opened, listeners, inheritance, !matches!(succession, Succession::None))
        .await?;
    tasks.push(daemon.serve_api(api_socket, api.zip(credentials))?);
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

fn check_machine(loaded @ Loaded { config, .. }: &Loaded, sizes: &[sizing::Size]) -> Result<()> {
    let rdma = config.listeners.iter().any(|listener| listener.transport == Transport::Rdma);
    let device = rdma.then(|| doctor::Machine::this().lacks_device()).flatten();
    let findings =
        device.into_iter().chain([doctor::io_uring(), doctor::locked_memory(sizes, rdma)]);
    let errors: Vec<_> =
        findings.chain(doctor::tls(loaded)).filter_map(doctor::Finding::into_error).collect();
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
    let lock = move || {
        let folder = state::lock(&path)?;
        backend::rbd::succeed(&path, folder)?;
        Mark::of(folder)
    };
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

async fn bind_socket(workers: &Workers, path: PathBuf) -> Result<std::os::unix::net::UnixListener> {
    let own = path.clone();
    let bound = workers.blocking(move || Closer::changing_folder(|| admin::server::bind(&own)));
    bound.await.map_err(|error| {
        let cause = format!("cannot make {}: {error}", path.display());
        Failure::failed(cause, "choose another `state_dir`")
    })
}

fn bind_api(api: &Api) -> std::result::Result<TcpListener, Refused> {
    TcpListener::bind(api.address).map_err(|error| Refused {
        failure: Failure::failed(
            format!("cannot serve the API on {}: {error}", api.address),
            "correct api.listen",
        ),
        in_use: error.kind() == ErrorKind::AddrInUse,
    })
}
