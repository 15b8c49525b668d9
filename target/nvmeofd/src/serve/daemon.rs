//! Joins the parts of a running target, and hands each request to the one that it is for.

use std::cell::{OnceCell, RefCell};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use catalog::Opened;
use config::{Config, Diagnostic, Loaded, printable};
use nvme::Nsid;
use slog::{Logger, info, warn};
use tokio::io::unix::AsyncFd;
use tokio::net::UnixListener;
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::spawn_local;
use uuid::Uuid;

use super::binder::Binder;
use super::drain::Drainer;
use super::handover::{Handover, Heir};
use super::journal::Journal;
use super::listeners::{Bound, Listener, Listeners};
use super::membership::Membership;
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
use super::world::{Catalog, Process, Publisher, Volumes};
use crate::admin::{self, Request, Response};
use crate::api::{self, server::Credentials, service::Service};
use crate::failure::{Failure, Refused, Result, system};
use crate::machine::Local;
use crate::output::print;
use crate::quick;
use crate::tasks::Running;
use crate::upgrade::{Inheritance, Succession};
use crate::workers::Workers;

const HOUSEKEEPING_PERIOD: Duration = Duration::from_secs(1);

pub struct Daemon {
    settings: Rc<Settings>,
    listeners: Rc<Listeners>,
    catalog: Rc<Catalog>,
    volumes: Rc<Volumes>,
    reactors: Rc<Reactors>,
    membership: Option<Rc<Membership>>,
    journal: Rc<Journal>,
    rdma: Rc<Rdma>,
    binder: Binder,
    publisher: Rc<Publisher>,
    observer: Rc<Observer>,
    workers: Workers,
    log: Logger,
    credentials: OnceCell<watch::Sender<Credentials>>,
    /// Held while an upgrade is being prepared.
    upgrading: Mutex<()>,
    heir: RefCell<Option<Heir>>,
    has_heir: Notify,
}

impl Daemon {
    /// `process` is the catalog's.
    pub fn new(
        (loaded, file): (&Loaded, Option<PathBuf>),
        (catalog, machine): (Rc<Catalog>, Arc<Local>),
        process: &Process,
        reactors: Reactors,
        succession: &Succession,
        log: Logger,
    ) -> Self {
        let (settings, reactors) = (Rc::new(Settings::new(loaded, file)), Rc::new(reactors));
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
        let binder = Binder::new(&listeners, &rdma, &reactors, &journal, &workers);
        let volumes = Rc::new(Volumes::new(&catalog, machine, settings.config()));
        let membership = Membership::new(loaded, (&catalog, &volumes), &listeners, &reactors);
        let group = membership.as_ref().map(|own| own.group.clone());
        let publisher =
            Rc::new(Publisher::new(&settings, &listeners, &catalog, &volumes, &reactors, group));
        let observer = Rc::new(Observer::new(
            (&settings, &volumes, &membership),
            &listeners,
            &catalog,
            &reactors,
            &journal,
            &workers,
            succession.failure(),
        ));
        process.join(&publisher, &reactors);
        let (credentials, upgrading, heir, has_heir) = Default::default();
        Self {
            credentials,
            upgrading,
            heir,
            has_heir,
            volumes,
            settings,
            listeners,
            catalog,
            reactors,
            membership,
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
        let work = StoreWork::new(settings, catalog, &self.volumes, reactors, log);
        Running::new(Outputs::new(reactors, rdma, catalog, journal, work).run(events))
    }

    pub fn serve_api(
        &self,
        socket: std::os::unix::net::UnixListener,
        tcp: Option<(TcpListener, Credentials)>,
    ) -> Result<Running> {
        let tcp = tcp.map(|(listener, own)| {
            (listener, self.credentials.get_or_init(|| watch::Sender::new(own)).subscribe())
        });
        let (service, calls) = Service::new(self.log.clone());
        api::server::start(service, socket, tcp).map_err(system("start the API"))?;
        Ok(Running::new(calls.answer(self.volumes.clone())))
    }

    /// Returns once the pools' volumes are served too.
    pub async fn adopt_first(
        &self,
        mut opened: Opened,
        mut listeners: Vec<(Listener, Bound)>,
        inheritance: Inheritance,
        is_upgrade: bool,
    ) -> Result<()> {
        let drained =
            opened.config().listeners.iter().filter(|own| inheritance.drained.contains(&own.name));
        let drained: Vec<_> = drained.map(config::Listener::key).collect();
        listeners.iter_mut().for_each(|(own, _)| own.drained = drained.contains(&own.key));
        self.publisher.inherit(inheritance.reservations);
        // No command is at a disk yet, so there is nothing to wait for.
        drop(self.publisher.adopt(&mut opened, listeners));
        // The catalog retries nothing while a change is held.
        drop(opened);
        if let Some(membership) = &self.membership {
            membership.join(is_upgrade).await?;
        }
        self.volumes.await_pools().await;
        if let Some(membership) = &self.membership {
            membership.group.await_share().await;
        }
        Ok(())
    }

    /// The tasks must be held for as long as the target serves.
    pub async fn begin(self: &Rc<Self>, socket: UnixListener) -> Vec<Running> {
        self.catalog.begin().await;
        let daemon = self.clone();
        let answer = async move |request| daemon.clone().answer(request).await;
        let mut tasks = vec![
            Running::new(self.clone().keep_house()),
            Running::new(admin::server::serve(socket, self.workers.clone(), answer)),
            Running::new(watchdog::reassure(self.reactors.clone(), self.workers.clone())),
        ];
        tasks.extend(self.membership.clone().map(|own| Running::new(own.keep_telling())));
        self.announce();
        tasks
    }

    pub async fn reload_on_signal(self: Rc<Self>) {
        // The outcome is in the log.
        let _ = self.reloader().reload(false, false).await;
    }

    /// Ends once an upgrade has a successor that waits for this process to stop.
    pub async fn superseded(&self) {
        self.has_heir.notified().await;
    }

    pub async fn hand_over(&self) -> Result<()> {
        let heir = self.heir.take().expect("it has been superseded");
        let inheritance = self.handover().dismiss_hosts().await;
        // A failed flush is in the state folder, and for the successor to report.
        let stopped = self.stop_serving().await;
        self.workers.blocking(heir.bequeath(inheritance)).await;
        stopped
    }

    pub async fn stop(&self) -> Result<()> {
        drop(self.workers.apart(|| sd_notify::notify(false, &[sd_notify::NotifyState::Stopping])));
        self.retire().await;
        self.stop_serving().await
    }

    async fn retire(&self) {
        if let Some(membership) = &self.membership {
            membership.retire().await;
        }
    }

    async fn stop_serving(&self) -> Result<()> {
        let Self { settings, listeners, catalog, reactors, workers, log, .. } = self;
        let stopped = stop(settings, listeners, catalog, reactors, workers, log).await;
        if let Some(membership) = &self.membership {
            membership.leave(workers).await;
        }
        stopped
    }

    async fn upgrade(&self) -> Result<Vec<String>> {
        let busy = |_| Failure::failed("an upgrade is under way", "wait for it");
        let upgrading = self.upgrading.try_lock().map_err(busy)?;
        // First, since no store closes once the upgrade has examined it.
        self.retire().await;
        let heir = self.handover().prepare(self.reloader()).await;
        let resume = |_: &Failure| self.membership.iter().for_each(|own| own.resume());
        self.heir.replace(Some(heir.inspect_err(resume)?));
        std::mem::forget(upgrading);
        self.has_heir.notify_one();
        Ok(vec!["Handing over.".into()])
    }

    fn announce(&self) {
        let (config, is_quick) = (self.settings.config(), self.settings.file().is_none());
        for subsystem in config.subsystems.iter().filter(|own| is_quick && own.hosts.is_none()) {
            warn!(self.log, "any host that reaches the address may connect; --allow-host limits that";
                "subsystem" => printable(subsystem.nqn.as_str()));
        }
        info!(self.log, "ready";
            "reactors" => self.reactors.pools().len() - 1, "namespaces" => self.volumes.served().namespaces().count());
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
            Request::Upgrade => self.upgrade().await,
            Request::Confirm { nqn, nsid } => self.confirm(&nqn, nsid).await,
        };
        lines.map_or_else(Response::Failure, Response::Lines)
    }

    async fn confirm(&self, nqn: &str, nsid: u32) -> Result<Vec<String>> {
        let unknown = || {
            Diagnostic::new(format!("{nqn} has no namespace {nsid}"), "`nvmeofd status` lists them")
        };
        self.check_owner(nqn, nsid)?;
        let place = nqn.parse().ok().zip(Nsid::new(nsid));
        if let Some(volume) = place.and_then(|(nqn, nsid)| self.volumes.at(&nqn, nsid)) {
            self.volumes
                .confirm(&volume)
                .await
                .map_err(|own| Failure::failed(own.cause, own.cure))?;
        }
        let outcome = self.catalog.confirm(&format!("{nqn} {nsid}")).await.ok_or_else(unknown)?;
        outcome.map_err(|error| Failure::from(error).at_run_time())?;
        // A store that stalls only writes, as a frozen file system does, answers the catalog.
        if self.has_stalled(nqn, nsid) {
            let cause = "the namespace is confirmed, but its store has stalled";
            return Err(Failure::failed(cause, stalls::CURE));
        }
        Ok(vec![format!("Namespace {nsid} of {nqn} is being served.")])
    }

    /// What waits for `confirm` is known only to the target that has found it.
    fn check_owner(&self, nqn: &str, nsid: u32) -> Result<()> {
        let Some((own, uuid)) = self.membership.as_ref().zip(self.uuid(nqn, nsid)) else {
            return Ok(());
        };
        match own.group.roster().owner(uuid).filter(|owner| owner.name != own.group.name()) {
            Some(owner) => Err(Failure::failed(
                format!("`{}` owns that namespace", owner.name),
                "run this there",
            )),
            None => Ok(()),
        }
    }

    fn has_stalled(&self, nqn: &str, nsid: u32) -> bool {
        let open = self.uuid(nqn, nsid).and_then(|uuid| self.catalog.open(uuid));
        open.is_some_and(|open| self.reactors.stall(open.store.id).is_some())
    }

    fn uuid(&self, nqn: &str, nsid: u32) -> Option<Uuid> {
        let config = self.volumes.served();
        let named = config.namespaces().find(|(subsystem, namespace)| {
            (subsystem.nqn.as_str(), namespace.id.get()) == (nqn, nsid)
        });
        named.map(|(_, namespace)| namespace.uuid)
    }

    fn reloader(&self) -> Reloader<'_> {
        let Self {
            settings, listeners, catalog, volumes, reactors, binder, publisher, log, ..
        } = self;
        let credentials = self.credentials.get();
        Reloader {
            settings,
            listeners,
            catalog,
            volumes,
            reactors,
            binder,
            publisher,
            membership: self.membership.as_deref(),
            credentials,
            log,
        }
    }

    fn handover(&self) -> Handover<'_> {
        let Self { settings, listeners, catalog, volumes, reactors, binder, workers, log, .. } =
            self;
        Handover { settings, listeners, catalog, volumes, reactors, binder, workers, log }
    }

    fn drainer(&self) -> Drainer<'_> {
        let Self { volumes, listeners, reactors, publisher, membership, log, .. } = self;
        Drainer { volumes, listeners, reactors, publisher, membership: membership.as_deref(), log }
    }
}
