//! Gathers the status of the running target, giving way to other tasks as it goes.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use config::{Config, Diagnostic, Store};
use controller::{ControllerView, StoreId, TlsMode};
use engine::{Rate, Stall, monotonic};
use nvme::{Nqn, Nsid, Secret, TlsKey};
use tokio::task::coop::consume_budget;
use uuid::Uuid;

use super::group_status::group_status;
use super::journal::Journal;
use super::keys::{Review, tls_keys};
use super::listeners::Listeners;
use super::membership::Membership;
use super::reactors::Reactors;
use super::settings::Settings;
use super::stalls;
use super::tally::{Places, add_counters};
use super::world::{Catalog, Volumes};
use crate::logging;
use crate::view::{self, Status};
use crate::workers::Workers;

pub struct Observer {
    settings: Rc<Settings>,
    volumes: Rc<Volumes>,
    membership: Option<Rc<Membership>>,
    listeners: Rc<Listeners>,
    catalog: Rc<Catalog>,
    reactors: Rc<Reactors>,
    journal: Rc<Journal>,
    workers: Workers,
    started: Duration,
    upgrade_failure: Option<String>,
}

impl Observer {
    pub fn new(
        (settings, volumes, membership): (&Rc<Settings>, &Rc<Volumes>, &Option<Rc<Membership>>),
        listeners: &Rc<Listeners>,
        catalog: &Rc<Catalog>,
        reactors: &Rc<Reactors>,
        journal: &Rc<Journal>,
        workers: &Workers,
        upgrade_failure: Option<String>,
    ) -> Self {
        Self {
            settings: settings.clone(),
            volumes: volumes.clone(),
            membership: membership.clone(),
            listeners: listeners.clone(),
            catalog: catalog.clone(),
            reactors: reactors.clone(),
            journal: journal.clone(),
            workers: workers.clone(),
            started: monotonic(),
            upgrade_failure,
        }
    }

    /// How many things the target should serve and cannot. It ends only once every reactor has
    /// answered, so that a stuck one fails a health check too.
    pub async fn count_problems(&self) -> usize {
        self.reactors.ping().await;
        let (config, mut namespaces) = (self.volumes.served(), 0);
        for (subsystem, namespace) in config.namespaces() {
            namespaces += usize::from(self.namespace(subsystem, namespace).0.problem.is_some());
            consume_budget().await;
        }
        let (waiting, skipped) = (self.listeners.waiting(), self.catalog.skipped());
        let outside = self.membership.as_ref().and_then(|own| own.group.problem());
        let unserved = skipped.len() + self.volumes.problems().len() + outside.iter().len();
        waiting.len() + namespaces + unserved + usize::from(self.catalog.is_stopping())
    }

    pub async fn status(&self) -> Status {
        let (snapshot, uptime) = (self.reactors.count().await, monotonic() - self.started);
        let config = self.volumes.served();
        let mut controllers: HashMap<Nqn, Vec<_>> = HashMap::new();
        for controller in self.reactors.controllers() {
            controllers.entry(controller.subsystem.clone()).or_default().push(controller);
        }
        let (mut subsystems, mut places) = (Vec::new(), Places::default());
        for (position, subsystem) in config.subsystems.iter().enumerate() {
            let own = controllers.remove(&subsystem.nqn).unwrap_or_default();
            subsystems
                .push(self.subsystem(&config, (position, subsystem), &own, &mut places).await);
        }
        let reactors = snapshot.reactors.iter().map(|own| view::Reactor {
            pool_bytes: own.pool_bytes,
            buffers_in_use: own.buffers_in_use,
            receives_posted: own.receives_posted,
            queues: own.queues,
            commands: own.commands,
        });
        let skipped = self.catalog.skipped().into_iter().map(|own| view::SkippedFile {
            path: own.file.display().to_string(),
            problem: words(own.reason),
        });
        let review = Review::new(
            (&config, &self.settings.tls(), &self.volumes),
            &self.listeners,
            &self.reactors,
        );
        let status = Status {
            version: 1,
            program_version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: uptime.as_secs_f64(),
            listeners: config.listeners.iter().filter_map(|own| self.listener(own)).collect(),
            subsystems,
            discovery_controllers: controllers.values().map(|left| left.len() as u64).sum(),
            connections: self.journal.connections(),
            reactors: reactors.collect(),
            skipped_files: skipped.collect(),
            warnings: self
                .catalog
                .warnings()
                .into_iter()
                .chain(review.warnings)
                .map(words)
                .collect(),
            refused_hosts: self.journal.refused_hosts(),
            dropped_log_lines: logging::dropped_lines(),
            pools: self.volumes.pools().into_iter().map(Into::into).collect(),
            volume_problems: self.volumes.problems().into_iter().map(words).collect(),
            group: self.membership.as_ref().map(|own| group_status(own, &config)),
            process_id: std::process::id(),
            upgrade_failure: self.upgrade_failure.clone(),
        };
        self.workers.computing(move || add_counters(status, &places, &snapshot)).await
    }

    fn listener(&self, wanted: &config::Listener) -> Option<view::Listener> {
        let listener = self.listeners.get(wanted.key())?;
        let problem = self.listeners.why_waiting(listener.key);
        let state = match problem {
            Some(_) => "waiting",
            None if listener.drained => "drained",
            None => "listening",
        };
        Some(view::Listener {
            name: wanted.name.clone(),
            transport: config::transport_name(wanted.transport).into(),
            address: wanted.address.ip(),
            port: wanted.address.port(),
            state: state.into(),
            tls: match self.settings.tls().mode(listener.key) {
                None => "off",
                Some(TlsMode::Required) => "required",
                Some(_) => "optional",
            }
            .into(),
            device: self.listeners.rdma_device(listener.key),
            problem,
        })
    }

    async fn subsystem(
        &self,
        config: &Config,
        (position, subsystem): (usize, &config::Subsystem),
        connected: &[ControllerView],
        places: &mut Places,
    ) -> view::Subsystem {
        let (mut namespaces, mut controllers) = (Vec::new(), Vec::new());
        for namespace in &subsystem.namespaces {
            let (namespace, store) = self.namespace(subsystem, namespace);
            places.stores.extend(store.map(|store| (store, (position, namespaces.len()))));
            namespaces.push(namespace);
            consume_budget().await;
        }
        for controller in connected {
            places.controllers.insert(controller.id, (position, controllers.len()));
            controllers.push(self.controller(config, controller));
            consume_budget().await;
        }
        let keys = tls_keys(&self.settings.tls(), &self.volumes, &subsystem.nqn);
        view::Subsystem {
            nqn: subsystem.nqn.to_string(),
            serial: subsystem.serial.clone(),
            any_host: subsystem.hosts.is_none(),
            hosts: subsystem
                .hosts
                .iter()
                .flatten()
                .map(|own| host(own, keys.get(&own.rights.nqn)))
                .collect(),
            namespaces,
            controllers,
        }
    }

    /// With no counters yet, and the store whose they are.
    fn namespace(
        &self,
        subsystem: &config::Subsystem,
        namespace: &config::Namespace,
    ) -> (view::Namespace, Option<StoreId>) {
        let view = self.catalog.view(namespace.uuid);
        let open = view.open.as_ref();
        let store = open.map(|open| open.store.id);
        let stall = store.and_then(|store| self.reactors.stall(store));
        let stalled = view.stalled || stall.is_some();
        let (state, problem) = match view.problem {
            Some(problem) => ("failed", Some(format!("{}; {}", problem.cause, problem.cure))),
            None if open.is_some_and(|open| open.store.flush_failed()) => {
                let cure = catalog::flush_cure(&catalog::title(subsystem, namespace));
                ("flush_failed", Some(format!("a flush failed; {cure}")))
            }
            None if view.grouped && open.is_none() => ("standby", None),
            None if stalled => {
                ("ok", Some(stall_in_words(&catalog::title(subsystem, namespace), stall)))
            }
            None => ("ok", view.full.clone().map(words)),
        };
        let (backend, cache) = open.map(|open| open.store.mode()).unzip();
        let geometry =
            open.map(|open| open.geometry).or(view.last_geometry.filter(|_| view.grouped));
        let roster =
            self.membership.as_ref().filter(|_| view.grouped).map(|own| own.group.roster());
        let shown = view::Namespace {
            owner: roster.and_then(|own| Some(own.owner(namespace.uuid)?.name.clone())),
            id: namespace.id.get(),
            uuid: namespace.uuid.to_string(),
            nguid: (namespace.nguid != [0; 16])
                .then(|| format!("{:032x}", u128::from_be_bytes(namespace.nguid))),
            volume: self.volumes.name_of(namespace.uuid),
            path: match &namespace.store {
                Store::Path(spec) => Some(spec.path.display().to_string()),
                Store::Null { .. } => None,
            },
            state: state.into(),
            problem,
            backend: backend.map(String::from),
            cache: cache.flatten().map(String::from),
            size_bytes: geometry.map(|own| own.blocks << own.block_shift),
            block_size: geometry.map(|own| 1 << own.block_shift),
            write_cache: open.map(|open| open.geometry.write_cache),
            read_only: namespace.read_only,
            allocated_bytes: view.reading.room.map(|room| room.allocated_bytes),
            free_bytes: view.reading.room.map(|room| room.free_bytes),
            full: view.full.is_some(),
            stalled,
            warning: view.warning.map(words),
            limits: limits(namespace.rate),
            counters: view::Counters::default(),
        };
        (shown, store)
    }

    fn controller(&self, config: &Config, controller: &ControllerView) -> view::Controller {
        let key = self.listeners.by_port(controller.port).map(|listener| listener.key);
        let listener = config.listeners.iter().find(|wanted| Some(wanted.key()) == key);
        let used = self.reactors.keys_used(controller.id);
        view::Controller {
            cntlid: controller.cntlid.get(),
            host: controller.host.to_string(),
            host_id: Uuid::from_bytes(controller.host_id).to_string(),
            address: controller.peer,
            listener: listener.map(|wanted| wanted.name.clone()).unwrap_or_default(),
            io_queues: controller.io_queues,
            authenticated: controller.authenticated,
            encrypted: used.is_encrypted,
            dhchap_key: used.dhchap.map(|own| own.to_string()),
            tls_key: used.tls.map(|own| own.to_string()),
            connected_seconds: monotonic().saturating_sub(controller.connected_at).as_secs(),
            namespaces: Vec::new(),
        }
    }
}

fn stall_in_words(title: &str, stall: Option<Stall>) -> String {
    let effect = if stall == Some(Stall::Overdue) { ", and hosts get a path error" } else { "" };
    format!("the store of {title} has stalled{effect}; {}", stalls::CURE)
}

fn host(config::Host { rights, rate }: &config::Host, tls: Option<&TlsKey>) -> view::Host {
    let fingerprints = |all: Option<&[Secret]>| {
        all.into_iter().flatten().map(|own| own.fingerprint().to_string()).collect()
    };
    let numbers = |ids: &Vec<Nsid>| ids.iter().map(|id| id.get()).collect();
    view::Host {
        nqn: rights.nqn.to_string(),
        must_authenticate: rights.dhchap_key.is_some(),
        dhchap_keys: fingerprints(rights.dhchap_key.as_ref().map(|own| own.all())),
        tls_keys: fingerprints(tls.map(TlsKey::all)),
        namespaces: rights.namespaces.as_ref().map(numbers),
        read_only: numbers(&rights.read_only),
        limits: limits(*rate),
    }
}

fn limits(rate: Rate) -> view::Limits {
    view::Limits { iops: rate.iops, bytes_per_second: rate.bytes_per_second }
}

fn words(diagnostic: Diagnostic) -> String {
    view::Notice::from(diagnostic).to_string()
}
