//! Joins the parts of a running target, and hands each request to the one that it is for.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use catalog::Opened;
use config::{Config, Diagnostic, printable};
use sd_notify::NotifyState;
use slog::{Logger, info, warn};
use tokio::io::unix::AsyncFd;
use tokio::net::UnixListener;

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
use super::status::Observer;
use super::stop::stop;
use super::store_work::StoreWork;
use super::world::{Catalog, Process, Publisher};
use crate::admin::{self, Request, Response};
use crate::failure::{Failure, Refused, Result};
use crate::output::print;
use crate::quick;
use crate::tasks::Running;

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
        let rdma = Rc::new(Rdma::new(&settings, &listeners, &reactors, &journal, &log));
        let binder = Binder::new(&listeners, &rdma, &reactors, &journal);
        let publisher = Rc::new(Publisher::new(&settings, &listeners, &catalog, &reactors));
        let observer = Rc::new(Observer::new(&settings, &listeners, &catalog, &reactors, &journal));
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

    pub fn serve_metrics(&self, address: SocketAddr) -> Result<Running> {
        prometheus::serve(self.observer.clone(), address)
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
    pub async fn begin(self: &Rc<Self>, socket: UnixListener) -> [Running; 2] {
        self.catalog.begin().await;
        let daemon = self.clone();
        let answer = async move |request| daemon.answer(request).await;
        let tasks = [
            Running::new(self.clone().keep_house()),
            Running::new(admin::server::serve(socket, answer)),
        ];
        self.announce();
        tasks
    }

    pub async fn reload_on_signal(self: Rc<Self>) {
        // The outcome is in the log.
        let _ = self.reloader().reload(false, false).await;
    }

    pub async fn stop(&self) -> Result<()> {
        stop(&self.settings, &self.listeners, &self.catalog, &self.reactors, &self.log).await
    }

    fn announce(&self) {
        let (config, is_quick) = (self.settings.config(), self.settings.file().is_none());
        for subsystem in config.subsystems.iter().filter(|own| is_quick && own.hosts.is_none()) {
            warn!(self.log, "any host that reaches the address may connect; --allow-host limits that";
                "subsystem" => printable(subsystem.nqn.as_str()));
        }
        info!(self.log, "ready";
            "reactors" => self.reactors.pools().len() - 1, "namespaces" => config.namespaces().count());
        let _ = sd_notify::notify(false, &[NotifyState::Ready]);
        if is_quick {
            // Nobody reading it is no reason to stop serving.
            let _ = print(&quick::connect_lines(&config));
        }
    }

    async fn keep_house(self: Rc<Self>) {
        let watchdog = sd_notify::watchdog_enabled(false, &mut 0);
        loop {
            self.journal.each_second();
            self.binder.retry_waiting();
            if watchdog {
                // Only once every reactor has answered, so that a stuck one is noticed too.
                self.reactors.count().await;
                let _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
            }
            tokio::time::sleep(HOUSEKEEPING_PERIOD).await;
        }
    }

    async fn answer(&self, request: Request) -> Response {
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
        Ok(vec![format!("Namespace {nsid} of {nqn} is being served.")])
    }

    fn reloader(&self) -> Reloader<'_> {
        let Self { settings, listeners, catalog, reactors, binder, publisher, log, .. } = self;
        Reloader::new(settings, listeners, catalog, reactors, binder, publisher, log)
    }

    fn drainer(&self) -> Drainer<'_> {
        Drainer::new(&self.settings, &self.listeners, &self.reactors, &self.publisher, &self.log)
    }
}
