//! What each namespace is served from, and the topology that follows from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use config::{Namespace, Store, printable};
use controller::limits::MAX_ANA_GROUP;
use controller::{AnaState, Port, Topology, Volume, VolumeId};
use engine::Backing;
use engine::storage::{Problem, ProblemKind, Spec};
use slog::{error, info, warn};
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::stores::{Open, Order, Outcome, Step};
use super::*;
use crate::check::{self, Surveys};

const BLOCKING_JOBS_PER_VOLUME: usize = 2;

pub struct Slot {
    pub store: Store,
    pub outcome: Outcome,
    /// The opening that a retry is making.
    pub retrying: Option<VolumeId>,
}

/// What must be known of an opening until its last command has ended.
pub struct Owner {
    pub uuid: Uuid,
    pub title: String,
    pub writable: bool,
    pub jobs: Arc<Semaphore>,
    pub smart_refused: bool,
    /// How many of its users have given it back.
    pub retired: usize,
}

#[derive(Default)]
pub struct Volumes {
    pub slots: HashMap<Uuid, Slot>,
    pub owners: HashMap<VolumeId, Owner>,
    last_id: u64,
}

impl Volumes {
    pub fn next_id(&mut self) -> VolumeId {
        self.last_id += 1;
        VolumeId(self.last_id)
    }

    pub fn open(&self, uuid: Uuid) -> Option<&Open> {
        self.slots.get(&uuid)?.outcome.as_ref().ok()
    }

    /// The opening that can go on serving this namespace.
    pub fn kept(&self, namespace: &Namespace) -> Option<&Open> {
        let open = self.open(namespace.uuid)?;
        let block_size = 1 << open.geometry.block_shift;
        let fits = match (&self.slots[&namespace.uuid].store, &namespace.store) {
            (Store::Path(old), Store::Path(new)) => {
                *new == Spec {
                    size: new.size,
                    block_size: new.block_size,
                    read_only: new.read_only,
                    ..old.clone()
                } && new.block_size.is_none_or(|size| size == block_size)
                    && (open.writable || new.read_only && new.size == old.size)
            }
            (Store::Null { .. }, Store::Null { block_size: new, .. }) => *new == block_size,
            _ => false,
        };
        fits.then_some(open)
    }

    pub fn orders(&mut self, config: &Config, mut surveys: Surveys) -> Vec<Order> {
        let kept: Vec<_> =
            config.namespaces().filter_map(|(_, ns)| Some(self.kept(ns)?.backing.id)).collect();
        let all = self.slots.values().filter_map(|slot| slot.outcome.as_ref().ok());
        let kept: std::collections::HashSet<_> = kept.into_iter().collect();
        let leaving: Vec<_> = all
            .filter(|open| !kept.contains(&open.backing.id))
            .filter_map(|open| open.survey.clone())
            .collect();
        let order = |(subsystem, namespace): (_, &Namespace)| {
            let step = match (self.kept(namespace), surveys.remove(&namespace.uuid).transpose()) {
                (Some(open), _) => Step::Keep(Box::new(open.clone())),
                (_, Err(problem)) => Step::Leave(problem),
                (_, Ok(Some(survey))) if leaving.iter().any(|old| check::overlap(old, &survey)) => {
                    Step::Leave(Problem::new(
                        ProblemKind::Busy,
                        "its store is still closing",
                        "wait for it",
                    ))
                }
                (_, Ok(survey)) => Step::Open(self.next_id(), survey),
            };
            Order { title: check::title(subsystem, namespace), namespace: namespace.clone(), step }
        };
        config.namespaces().map(order).collect()
    }

    pub fn writable(&self) -> Vec<Arc<Backing>> {
        let all = self.slots.values().filter_map(|slot| slot.outcome.as_ref().ok());
        all.filter(|open| open.writable).map(|open| open.backing.clone()).collect()
    }
}

impl Daemon {
    /// Serves `config` from now on. The receiver tells when that is in force.
    pub fn adopt(
        &mut self,
        config: Rc<Config>,
        listeners: listeners::Listeners,
        mut outcomes: HashMap<Uuid, Outcome>,
    ) -> oneshot::Receiver<bool> {
        self.config = config.clone();
        self.adopt_listeners(listeners);
        self.volumes.slots.retain(|uuid, _| outcomes.contains_key(uuid));
        for (subsystem, namespace) in config.namespaces() {
            if let Some(outcome) = outcomes.remove(&namespace.uuid) {
                self.set_outcome(&check::title(subsystem, namespace), namespace, outcome);
            }
        }
        self.publish()
    }

    /// Logs a change. It takes effect at the next `publish`.
    pub fn set_outcome(&mut self, title: &str, namespace: &Namespace, outcome: Outcome) {
        let before = self.volumes.slots.get(&namespace.uuid).map(|slot| &slot.outcome);
        let log = self.log.new(slog::o!("namespace" => printable(title)));
        match (&outcome, before) {
            (Ok(new), Some(Ok(old))) if new.backing.id == old.backing.id => {}
            (Err(new), Some(Err(old))) if new == old => {}
            (Err(problem), _) => {
                let reason = check::diagnostic(namespace, problem).summary();
                error!(log, "namespace has failed, and will be tried again"; "reason" => reason, "cure" => printable(&problem.cure));
            }
            (Ok(open), _) => {
                let (backend, cache) = status::describe(open.backing.medium);
                let bytes = open.geometry.blocks << open.geometry.block_shift;
                let block_size = 1u32 << open.geometry.block_shift;
                info!(log, "serving"; "backend" => backend, "cache" => cache, "bytes" => bytes, "block_size" => block_size);
                open.why_buffered
                    .iter()
                    .for_each(|why| warn!(log, "serving buffered"; "reason" => why));
                if open.backing.flush_failed() {
                    error!(log, "a flush failed earlier, so flushes keep failing"; "cure" => printable(&status::flush_cure(title)));
                }
                let jobs = Arc::new(Semaphore::new(BLOCKING_JOBS_PER_VOLUME));
                let owner = Owner {
                    uuid: namespace.uuid,
                    title: title.into(),
                    writable: open.writable,
                    jobs,
                    smart_refused: false,
                    retired: 0,
                };
                self.volumes.owners.entry(open.backing.id).or_insert(owner);
            }
        }
        self.volumes.slots.insert(
            namespace.uuid,
            Slot { store: namespace.store.clone(), outcome, retrying: None },
        );
    }

    /// Tells the engine what there is now. The receiver tells when that is in force.
    pub fn publish(&mut self) -> oneshot::Receiver<bool> {
        let mut rates = BTreeMap::new();
        for subsystem in self.config.subsystems.iter().filter(|_| !self.stopping) {
            rates.extend(
                subsystem
                    .hosts
                    .iter()
                    .flatten()
                    .map(|host| ((subsystem.nqn.clone(), host.rights.nqn.clone()), host.rate)),
            );
            for namespace in &subsystem.namespaces {
                if let Some(open) = self.volumes.open(namespace.uuid) {
                    self.control.set_volume(&open.backing, open.geometry, namespace.rate);
                }
            }
        }
        let topology = if self.stopping { Topology::default() } else { self.topology() };
        let (tell, told) = oneshot::channel();
        self.changes.insert(self.control.apply(topology, rates, monotonic()), tell);
        told
    }

    fn topology(&self) -> Topology {
        let listeners = || {
            self.config
                .listeners
                .iter()
                .filter_map(|wanted| Some((wanted, self.listeners.get(&wanted.key())?)))
        };
        let ports = listeners().map(|(wanted, own)| {
            let closed =
                || (1..=MAX_ANA_GROUP).map(|group| (group, AnaState::Inaccessible)).collect();
            let ana = if own.drained { closed() } else { wanted.ana.clone() };
            Port { id: own.port, transport: wanted.transport, address: wanted.address, ana }
        });
        let subsystems = self.config.subsystems.iter().map(|subsystem| controller::Subsystem {
            nqn: subsystem.nqn.clone(),
            serial: subsystem.serial.clone(),
            model: subsystem.model.clone(),
            ports: listeners()
                .filter(|(wanted, _)| subsystem.is_on(wanted))
                .map(|(_, own)| own.port)
                .collect(),
            hosts: subsystem
                .hosts
                .as_ref()
                .map(|hosts| hosts.iter().map(|host| host.rights.clone()).collect()),
            cntlids: subsystem.cntlids.clone(),
            namespaces: subsystem
                .namespaces
                .iter()
                .map(|namespace| self.namespace(namespace))
                .collect(),
        });
        let (referrals, limits) = (self.config.referrals.clone(), self.config.engine.limits);
        Topology { ports: ports.collect(), subsystems: subsystems.collect(), referrals, limits }
    }

    fn namespace(&self, namespace: &Namespace) -> controller::Namespace {
        let open = self.volumes.open(namespace.uuid);
        controller::Namespace {
            id: namespace.id,
            uuid: namespace.uuid.into_bytes(),
            nguid: namespace.nguid,
            eui64: namespace.eui64,
            ana_group: namespace.ana_group,
            read_only: namespace.read_only,
            shared: namespace.shared,
            volume: open.map(|open| Volume { id: open.backing.id, geometry: open.geometry }),
            stored_reservations: open.and_then(|open| open.reservations.clone()),
        }
    }
}
