//! Joins the parts of a running target, and hands each request to the one that it is for.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use catalog::Opened;
use config::{Config, Diagnostic, printable};
use slog::{Logger, info, warn};
use tokio::io::unix::AsyncFd;
use tokio::net::UnixListener;
use tokio::task::spawn_local;

use super::binder::Binder;
use super::drain::Drainer;
use super::journal::Journal;
use super::listeners::{Bound, Listener, Listeners};
use super::outputs::Outputs;
use super::prometheus;
use super::rdma::Rdma;
use super::reactors::Reactors;
use super::reload::Reloader;
use super::settings::Settings;
use super::stalls::{self, StallLog};
use super::status::Observer;
use super::stop::stop;
use super::store_work::StoreWork;
use super::watchdog;
use super::world::{Catalog, Process, Publisher};
use crate::admin::{self, Request, Response};
use crate::failure::{Failure, Refused, Result};
use crate::output::print;
use crate::quick;
use crate::tasks::Running;
use crate::workers::Workers;

const HOUSEKEEPING_PERIOD: Duration = Duration::from_secs(1);

pub struct Daemon {
    settings: Rc<Settings>,
    listeners: Rc<Listeners>,
    catalog: Rc<Catalog>,
    reactors: Rc<Reactors>,
    journal: Rc<Journal>,
    rdma: Rc<Rdma>,
    binder: Binder,
    publisher: Rc<Publisher>,
    observer: Rc<Observer>,
    workers: Workers,
    log: Logger,
}

impl Daemon {
    /// `process` is the catalog's.
    pub fn new(
        settings: Settings,
        catalog: Rc<Catalog>,
        process: &Process,
        reactors: Reactors,
        log: Logger,
    ) -> Self {
        let (settings, reactors) = (Rc::new(settings), Rc::new(reactors));
        let journal = Rc::new(Journal::new(log.clone()));
        let listeners = Rc::new(Listeners::new(&reactors, &log));
        let workers = process.workers.clone();
        let rdma = Rc::new(Rdma::new(
            &settings,
            &listeners,
            &reactors,
            &journal,
            workers.shortages(),
            &log,
        ));
        let binder = Binder::new(&listeners, &rdma, &reactors, &journal, workers.shortages());
        let publisher = Rc::new(Publisher::new(&settings, &listeners, &catalog, &reactors));
        let observer =
            Rc::new(Observer::new(&settings, &listeners, &catalog, &reactors, &journal, &workers));
        process.join(&publisher, &reactors);
        Self {
            settings,
            listeners,
            catalog,
            reactors,
            journal,
            rdma,
            binder,
            publisher,
            observer,
            workers,
            log,
        }
    }

    pub fn bind_listeners(
        &self,
        config: &Config,
        strict: bool,
    ) -> std::result::Result<Vec<(Listener, Bound)>, Refused> {
        self.binder.bind_new(config, strict)
    }

    pub fn serve_metrics(&self, address: SocketAddr) -> std::result::Result<Running, Refused> {
        prometheus::serve(self.observer.clone(), self.workers.clone(), address)
    }

    /// `events` is the mailbox that the reactors report to.
    pub fn drive(&self, events: AsyncFd<impl AsRawFd + 'static>) -> Running {
        let Self { settings, catalog, reactors, journal, rdma, log, .. } = self;
        let work = StoreWork::new(settings, catalog, reactors, log);
        Running::new(Outputs::new(reactors, rdma, catalog, journal, work).run(events))
    }

    /// No command is at a disk yet, so there is nothing to wait for.
    pub fn adopt_first(&self, opened: &mut Opened, listeners: Vec<(Listener, Bound)>) {
        drop(self.publisher.adopt(opened, listeners));
    }

    /// The tasks must be held for as long as the target serves.
    pub async fn begin(self: &Rc<Self>, socket: UnixListener) -> [Running; 3] {
        self.catalog.begin().await;
        let daemon = self.clone();
        let answer = async move |request| daemon.clone().answer(request).await;
        let tasks = [
            Running::new(self.clone().keep_house()),
            Running::new(admin::server::serve(socket, self.workers.clone(), answer)),
            Running::new(watchdog::reassure(self.reactors.clone(), self.workers.clone())),
        ];
        self.announce();
        tasks
    }

    pub async fn reload_on_signal(self: Rc<Self>) {
        // The outcome is in the log.
        let _ = self.reloader().reload(false, false).await;
    }

    pub async fn stop(&self) -> Result<()> {
        let Self { settings, listeners, catalog, reactors, workers, log, .. } = self;
        stop(settings, listeners, catalog, reactors, workers, log).await
    }

    fn announce(&self) {
        let (config, is_quick) = (self.settings.config(), self.settings.file().is_none());
        for subsystem in config.subsystems.iter().filter(|own| is_quick && own.hosts.is_none()) {
            warn!(self.log, "any host that reaches the address may connect; --allow-host limits that";
                "subsystem" => printable(subsystem.nqn.as_str()));
        }
        info!(self.log, "ready";
            "reactors" => self.reactors.pools().len() - 1, "namespaces" => config.namespaces().count());
        if is_quick {
            // Nobody reading it is no reason to stop serving.
            let lines = quick::connect_lines(&config);
            drop(self.workers.apart(move || print(&lines)));
        }
    }

    async fn keep_house(self: Rc<Self>) {
        let mut stalls = StallLog::new(&self.catalog, &self.reactors, &self.log);
        loop {
            self.journal.each_second();
            self.binder.retry_waiting();
            self.workers.shortages().each_second();
            stalls.each_second();
            tokio::time::sleep(HOUSEKEEPING_PERIOD).await;
        }
    }

    async fn answer(self: Rc<Self>, request: Request) -> Response {
        let changes = matches!(request, Request::Reload { .. } | Request::Confirm { .. });
        let catalog = self.catalog.clone();
        // Apart, since a change must go on even if its client is told not to wait.
        let response = spawn_local(async move { self.carry_out(request).await });
        tokio::select! {
            biased;
            response = response => response.expect("a panic ends the process"),
            error = catalog.held_up(), if changes => {
                Response::Failure(Failure::from(error).at_run_time())
            }
        }
    }

    async fn carry_out(&self, request: Request) -> Response {
        let lines = match request {
            Request::Status => return Response::Status(Box::new(self.observer.status().await)),
            Request::Reload { dry_run, force, report } => {
                match self.reloader().reload(dry_run, force).await {
                    Ok(whole) if report => return Response::Report(whole),
                    other => other.map(|whole| whole.lines()),
                }
            }
            Request::Drain { listeners, timeout, undo } => {
                self.drainer().drain(&listeners, timeout, undo).await
            }
            Request::Confirm { nqn, nsid } => self.confirm(&nqn, nsid).await,
        };
        lines.map_or_else(Response::Failure, Response::Lines)
    }

    async fn confirm(&self, nqn: &str, nsid: u32) -> Result<Vec<String>> {
        let unknown = || {
            Diagnostic::new(format!("{nqn} has no namespace {nsid}"), "`nvmeofd status` lists them")
        };
        let outcome = self.catalog.confirm(&format!("{nqn} {nsid}")).await.ok_or_else(unknown)?;
        outcome.map_err(|error| Failure::from(error).at_run_time())?;
        // A store that stalls only writes, as a frozen file system does, answers the catalog.
        if self.has_stalled(nqn, nsid) {
            let cause = "the namespace is confirmed, but its store has stalled";
            return Err(Failure::failed(cause, stalls::CURE));
        }
        Ok(vec![format!("Namespace {nsid} of {nqn} is being served.")])
    }

    fn has_stalled(&self, nqn: &str, nsid: u32) -> bool {
        let config = self.settings.config();
        let named = config.namespaces().find(|(subsystem, namespace)| {
            (subsystem.nqn.as_str(), namespace.id.get()) == (nqn, nsid)
        });
        let open = named.and_then(|(_, namespace)| self.catalog.open(namespace.uuid));
        open.is_some_and(|open| self.reactors.stall(open.store.id).is_some())
    }

    fn reloader(&self) -> Reloader<'_> {
        let Self { settings, listeners, catalog, reactors, binder, publisher, log, .. } = self;
        Reloader::new(settings, listeners, catalog, reactors, binder, publisher, log)
    }

    fn drainer(&self) -> Drainer<'_> {
        Drainer::new(&self.settings, &self.listeners, &self.reactors, &self.publisher, &self.log)
    }
}
