//! Gathers the status of the running target.

use config::Store;
use controller::ControllerView;
use engine::Rate;
use uuid::Uuid;

use super::listeners::Bound;
use super::*;
use crate::view::{self, Status};

pub async fn count(handle: &Handle) -> Snapshot {
    let (tell, told) = oneshot::channel();
    handle.with(|daemon| daemon.counts.insert(daemon.control.count(), tell));
    told.await.unwrap_or_default()
}

pub async fn gather(handle: &Handle) -> Status {
    let snapshot = count(handle).await;
    handle.read(|daemon| daemon.status(&snapshot))
}

fn words(diagnostic: Diagnostic) -> String {
    view::Notice::from(diagnostic).to_string()
}

fn limits(rate: Rate) -> view::Limits {
    view::Limits { iops: rate.iops, bytes_per_second: rate.bytes_per_second }
}

fn show_host(config::Host { rights, rate }: &config::Host) -> view::Host {
    let numbers = |ids: &Vec<nvme::Nsid>| ids.iter().map(|id| id.get()).collect();
    view::Host {
        nqn: rights.nqn.to_string(),
        must_authenticate: rights.dhchap_key.is_some(),
        namespaces: rights.namespaces.as_ref().map(numbers),
        read_only: numbers(&rights.read_only),
        limits: limits(*rate),
    }
}

impl Daemon {
    /// Why the target is not healthy: a line for each thing that it should serve and cannot.
    pub fn ailments(&self) -> Vec<String> {
        let listeners =
            self.config.listeners.iter().filter_map(|wanted| self.show_listener(wanted)?.problem);
        let namespaces = self.config.namespaces().filter_map(|(subsystem, namespace)| {
            self.show_namespace(subsystem, namespace, &Snapshot::default()).problem
        });
        let skipped = self.catalog.skipped().into_iter().map(|own| words(own.reason));
        let stopping = self.catalog.is_stopping().then(|| "the target is stopping".into());
        listeners.chain(namespaces).chain(skipped).chain(stopping).collect()
    }

    fn status(&self, snapshot: &Snapshot) -> Status {
        let mut controllers: HashMap<_, Vec<_>> = HashMap::new();
        self.control
            .target
            .controllers()
            .into_iter()
            .for_each(|c| controllers.entry(c.subsystem.clone()).or_default().push(c));
        let subsystems = self.config.subsystems.iter().map(|subsystem| view::Subsystem {
            nqn: subsystem.nqn.to_string(),
            serial: subsystem.serial.clone(),
            any_host: subsystem.hosts.is_none(),
            hosts: subsystem.hosts.iter().flatten().map(show_host).collect(),
            namespaces: subsystem
                .namespaces
                .iter()
                .map(|ns| self.show_namespace(subsystem, ns, snapshot))
                .collect(),
            controllers: controllers
                .remove(&subsystem.nqn)
                .iter()
                .flatten()
                .map(|c| self.show_controller(subsystem, c, snapshot))
                .collect(),
        });
        let reactors = snapshot.reactors.iter().map(|own| view::Reactor {
            pool_bytes: own.pool_bytes,
            buffers_in_use: own.buffers_in_use,
            receives_posted: own.receives_posted,
            queues: own.queues,
            commands: own.commands,
        });
        Status {
            version: 1,
            program_version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: (monotonic() - self.started).as_secs_f64(),
            listeners: self
                .config
                .listeners
                .iter()
                .filter_map(|wanted| self.show_listener(wanted))
                .collect(),
            subsystems: subsystems.collect(),
            discovery_controllers: controllers.values().map(|left| left.len() as u64).sum(),
            connections: self.journal.connections,
            reactors: reactors.collect(),
            skipped_files: (self.catalog.skipped().into_iter())
                .map(|own| view::SkippedFile {
                    path: own.file.display().to_string(),
                    problem: words(own.reason),
                })
                .collect(),
            warnings: self.catalog.warnings().into_iter().map(words).collect(),
        }
    }

    fn show_listener(&self, wanted: &config::Listener) -> Option<view::Listener> {
        let own = self.listeners.get(&wanted.key())?;
        let serving = if own.drained { "drained" } else { "listening" };
        let (state, device, problem) = match &own.bound {
            Bound::Rdma(id) => (serving, id.device_name(), None),
            Bound::Tcp(..) => (serving, None, None),
            Bound::Waiting(why) => ("waiting", None, Some(why.clone())),
        };
        let (name, transport) =
            (wanted.name.clone(), config::transport_name(wanted.transport).into());
        Some(view::Listener {
            name,
            transport,
            address: wanted.address.ip(),
            port: wanted.address.port(),
            state: state.into(),
            device,
            problem,
        })
    }

    fn show_namespace(
        &self,
        subsystem: &config::Subsystem,
        namespace: &config::Namespace,
        snapshot: &Snapshot,
    ) -> view::Namespace {
        let view = self.catalog.view(namespace.uuid);
        let open = view.open.as_ref();
        let (state, problem) = match view.problem {
            Some(problem) => ("failed", Some(format!("{}; {}", problem.cause, problem.cure))),
            None if open.is_some_and(|open| open.store.flush_failed()) => {
                let cure = catalog::flush_cure(&catalog::title(subsystem, namespace));
                ("flush_failed", Some(format!("a flush failed; {cure}")))
            }
            None => ("ok", view.full.clone().map(words)),
        };
        let (backend, cache) = open.map(|open| open.store.mode()).unzip();
        view::Namespace {
            id: namespace.id.get(),
            uuid: namespace.uuid.to_string(),
            path: match &namespace.store {
                Store::Path(spec) => Some(spec.path.display().to_string()),
                Store::Null { .. } => None,
            },
            state: state.into(),
            problem,
            backend: backend.map(String::from),
            cache: cache.flatten().map(String::from),
            size_bytes: open.map(|open| open.geometry.blocks << open.geometry.block_shift),
            block_size: open.map(|open| 1 << open.geometry.block_shift),
            write_cache: open.map(|open| open.geometry.write_cache),
            read_only: namespace.read_only,
            allocated_bytes: view.reading.room.map(|room| room.allocated_bytes),
            free_bytes: view.reading.room.map(|room| room.free_bytes),
            full: view.full.is_some(),
            warning: view.warning.map(words),
            limits: limits(namespace.rate),
            counters: open
                .and_then(|open| snapshot.volumes.get(&open.store.id))
                .map(Into::into)
                .unwrap_or_default(),
        }
    }

    fn show_controller(
        &self,
        subsystem: &config::Subsystem,
        c: &ControllerView,
        snapshot: &Snapshot,
    ) -> view::Controller {
        let on_port = |wanted: &&config::Listener| {
            self.listeners.get(&wanted.key()).is_some_and(|own| own.port == c.port)
        };
        let namespaces = subsystem.namespaces.iter().filter_map(|namespace| {
            let counters =
                snapshot.controllers.get(&(c.id, self.catalog.open(namespace.uuid)?.store.id))?;
            Some(view::Use { id: namespace.id.get(), counters: counters.into() })
        });
        view::Controller {
            cntlid: c.cntlid.get(),
            host: c.host.to_string(),
            host_id: Uuid::from_bytes(c.host_id).to_string(),
            address: c.peer,
            listener: self
                .config
                .listeners
                .iter()
                .find(on_port)
                .map(|wanted| wanted.name.clone())
                .unwrap_or_default(),
            io_queues: c.io_queues,
            authenticated: c.authenticated,
            connected_seconds: monotonic().saturating_sub(c.connected_at).as_secs(),
            namespaces: namespaces.collect(),
        }
    }
}
