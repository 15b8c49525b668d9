//! The start: everything is checked before anything is created.

use std::any::Any;
use std::io::ErrorKind;
use std::time::Instant;

use config::printable;
use controller::Transport;
use engine::Mailbox;
use engine::storage::ProblemKind;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use slog::{info, warn};

use super::*;
use crate::{admin, check, doctor, quick, sizing};

/// How long to wait for what a killed target may still hold.
pub const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_STEP: Duration = Duration::from_millis(50);

/// Also returns what must be held for as long as the target serves.
pub async fn start(
    config: Config,
    file: Option<PathBuf>,
    log: Logger,
) -> Result<(Handle, Vec<Box<dyn Any>>)> {
    let (state, patience, is_quick) =
        (State::new(&config.state_dir), Instant::now() + PATIENCE, file.is_none());
    let sizes = sizing::reactors(&config.engine)?;
    let surveys = check::survey_all(&config, &state, <_>::default());
    // A missing disk does not stop a node that has others to serve.
    check::require(&config, &surveys, |_, problem| match problem.kind {
        ProblemKind::Missing => is_quick,
        kind => kind != ProblemKind::Unconfirmed,
    })?;
    check_machine(&config, &sizes)?;

    let events = Mailbox::new().map_err(system("make a mailbox"))?;
    let (control, pools) = reactors::spawn(&sizes, &events, &log)?;
    let daemon = Daemon {
        config: Rc::new(config),
        file: file.map(|file| std::path::absolute(&file).unwrap_or(file)),
        journal: journal::Journal::new(log.clone()),
        log: log.clone(),
        control,
        pools,
        state: state.clone(),
        volumes: <_>::default(),
        listeners: <_>::default(),
        rdma: <_>::default(),
        counts: HashMap::new(),
        changes: HashMap::new(),
        started: monotonic(),
        stopping: false,
    };
    let handle = Handle(Rc::new(Shared {
        daemon: daemon.into(),
        poke: Notify::new(),
        changing: Mutex::new(()),
    }));
    let config = handle.read(|daemon| daemon.config.clone());

    // Nothing awaits until the topology is applied, so a host that comes early waits in the backlog.
    let listeners =
        patiently(patience, || handle.with(|daemon| daemon.bind_new(&handle, &config, is_quick)))?;
    let metrics = config.metrics.map(|address| prometheus::bind(&handle, address)).transpose()?;
    let lock = patiently(patience, || lock(&state, &config))?;
    let orders = handle.with(|daemon| daemon.volumes.orders(&config, surveys));
    let slots = stores::open_all(orders, &state, sizes.len(), patience)?;
    let socket = admin::server::bind(&state.socket()).map_err(|error| {
        Failure::failed(
            format!("cannot make {}: {error}", state.socket().display()),
            "choose another `state_dir`",
        )
    })?;
    handle.with(|daemon| drop(daemon.adopt(config.clone(), listeners, slots)));

    let bell = readable(events).map_err(system("watch the reactors"))?;
    let own = handle.clone();
    let tasks = [
        Running::new(drive(handle.clone(), bell)),
        Running::new(housekeeping::run(handle.clone())),
        Running::new(admin::server::serve(socket, async move |request| own.answer(request).await)),
    ];
    for subsystem in
        config.subsystems.iter().filter(|subsystem| is_quick && subsystem.hosts.is_none())
    {
        warn!(log, "any host that reaches the address may connect; --allow-host limits that"; "subsystem" => printable(subsystem.nqn.as_str()));
    }
    info!(log, "ready"; "reactors" => sizes.len() - 1, "namespaces" => config.namespaces().count());
    let _ = sd_notify::notify(false, &[sd_notify::NotifyState::Ready]);
    if is_quick {
        // Nobody reading it is no reason to stop serving.
        let _ = crate::commands::print(&quick::connect_lines(&config));
    }
    Ok((handle, vec![Box::new((lock, metrics, tasks))]))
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

fn lock(state: &State, config: &Config) -> std::result::Result<std::fs::File, Refused> {
    let (folder, other) =
        (config.state_dir.display(), "choose another with `state_dir` or --state-dir");
    state.lock().map_err(|error| match error.kind() {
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
