//! The start: everything is checked before anything is created.

use std::any::Any;
use std::cell::OnceCell;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use catalog::Occasion;
use config::printable;
use controller::Transport;
use engine::Mailbox;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use slog::{info, warn};

use super::world::Process;
use super::*;
use crate::machine::{Local, Watches};
use crate::{admin, doctor, quick, sizing, state};

/// How long to wait for what a killed target may still hold.
const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_STEP: Duration = Duration::from_millis(50);

/// A target that has all that it needs, and whose tasks have yet to run.
pub struct Started {
    handle: Handle,
    socket: tokio::net::UnixListener,
    /// For as long as the target serves.
    held: Vec<Box<dyn Any>>,
}

pub async fn start(loaded: Loaded, file: Option<PathBuf>, log: Logger) -> Result<Started> {
    let (patience, is_quick, folder) =
        (Instant::now() + PATIENCE, file.is_none(), loaded.config.state_dir.clone());
    let sizes = sizing::reactors(&loaded.config.engine)?;
    let watches = Watches::new(log.clone()).map(Arc::new).inspect_err(|error| {
        warn!(log, "cannot use inotify, so stores are checked only once a second";
            "reason" => error.to_string(), "cure" => "raise fs.inotify.max_user_instances, and restart");
    });
    let watches = watches.ok();
    let machine = Arc::new(Local { reactors: sizes.len(), watches: watches.clone() });
    let daemon = Rc::new(OnceCell::new());
    let catalog = Catalog::new(Process(daemon.clone()), machine, &folder, sizes.len(), log.clone());
    let examine = async || {
        let (occasion, own) =
            (if is_quick { Occasion::QuickStart } else { Occasion::Start }, loaded.clone());
        catalog.examine(occasion, move || Ok(own)).await
    };
    catalog.load().await?;
    let mut change = examine().await?;
    check_machine(&loaded.config, &sizes)?;

    let events = Mailbox::new().map_err(system("make a mailbox"))?;
    let (control, pools) = reactors::spawn(&sizes, &events, &log)?;
    let own = Daemon {
        config: Rc::new(change.config().clone()),
        file: file.map(|file| std::path::absolute(&file).unwrap_or(file)),
        journal: journal::Journal::new(log.clone()),
        log,
        control,
        pools,
        catalog: catalog.clone(),
        smart_refused: HashSet::new(),
        listeners: <_>::default(),
        rdma: <_>::default(),
        counts: HashMap::new(),
        changes: HashMap::new(),
        started: monotonic(),
    };
    let handle = Handle(Rc::new(Shared { daemon: own.into(), poke: Notify::new() }));
    daemon.get_or_init(|| Rc::downgrade(&handle.0));

    let config = &loaded.config;
    let listeners =
        patiently(patience, || handle.with(|daemon| daemon.bind_new(&handle, config, is_quick)))?;
    let metrics = config.metrics.map(|address| prometheus::bind(&handle, address)).transpose()?;
    let lock = patiently(patience, || lock(&folder))?;
    // The last target may have been writing until the lock was had.
    if catalog.load().await? {
        drop(change);
        change = examine().await?;
    }
    let socket = state::socket(&folder);
    let socket = admin::server::bind(&socket).map_err(|error| {
        Failure::failed(
            format!("cannot make {}: {error}", socket.display()),
            "choose another `state_dir`",
        )
    })?;
    let tasks = [
        watches.clone().map(|watches| world::watch_stores(catalog.clone(), watches)),
        Some(world::watch_mounts(catalog.clone(), watches)),
        Some(readable(events).map(|bell| Running::new(drive(handle.clone(), bell)))),
    ];
    let tasks: std::io::Result<Vec<_>> = tasks.into_iter().flatten().collect();
    let tasks = tasks.map_err(system("watch for events"))?;
    let mut opened =
        catalog.prepare(change).await.map_err(|error| Failure::from(error).at_run_time())?;
    drop(handle.adopt(&mut opened, listeners));
    Ok(Started { handle, socket, held: vec![Box::new((lock, metrics, tasks))] })
}

impl Started {
    /// Also returns what must be held for as long as the target serves.
    pub async fn announce(self) -> (Handle, Vec<Box<dyn Any>>) {
        let Self { handle, socket, mut held } = self;
        handle.catalog().begin().await;
        let own = handle.clone();
        held.push(Box::new([
            Running::new(housekeeping::run(handle.clone())),
            Running::new(admin::server::serve(socket, async move |request| {
                own.answer(request).await
            })),
        ]));
        handle.read(|Daemon { config, file, log, pools, .. }| {
            for subsystem in config.subsystems.iter().filter(|own| file.is_none() && own.hosts.is_none()) {
                warn!(log, "any host that reaches the address may connect; --allow-host limits that"; "subsystem" => printable(subsystem.nqn.as_str()));
            }
            info!(log, "ready"; "reactors" => pools.len() - 1, "namespaces" => config.namespaces().count());
            let _ = sd_notify::notify(false, &[sd_notify::NotifyState::Ready]);
            if file.is_none() {
                // Nobody reading it is no reason to stop serving.
                let _ = crate::commands::print(&quick::connect_lines(config));
            }
        });
        (handle, held)
    }
}

fn check_machine(config: &Config, sizes: &[sizing::Size]) -> Result<()> {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
    let rdma = config.listeners.iter().any(|listener| listener.transport == Transport::Rdma);
    let device = rdma.then(|| doctor::Machine::this().lacks_device()).flatten();
    let findings =
        device.into_iter().chain([doctor::io_uring(), doctor::locked_memory(sizes, rdma)]);
    let errors: Vec<_> = findings.filter_map(doctor::Finding::into_error).collect();
    if errors.is_empty() { Ok(()) } else { Err(Failure::from(errors).at_run_time()) }
}

/// A failure, and whether it is of the kind that a dying target causes.
pub struct Refused(pub Failure, pub bool);

fn patiently<T>(
    until: Instant,
    mut attempt: impl FnMut() -> std::result::Result<T, Refused>,
) -> Result<T> {
    loop {
        match attempt() {
            Err(Refused(_, true)) if Instant::now() < until => std::thread::sleep(PATIENCE_STEP),
            other => return other.map_err(|refused| refused.0),
        }
    }
}

fn lock(path: &Path) -> std::result::Result<std::fs::File, Refused> {
    let (folder, other) = (path.display(), "choose another with `state_dir` or --state-dir");
    state::lock(path).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => Refused(
            Failure::failed(
                format!("another nvmeofd is using the state folder {folder}"),
                format!("stop it, or {other}"),
            ),
            true,
        ),
        _ => Refused(
            Failure::failed(
                format!("cannot use the state folder {folder}: {error}"),
                format!("create it for this user, or {other}"),
            ),
            false,
        ),
    })
}
