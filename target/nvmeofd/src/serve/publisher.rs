//! Tells the engine what follows from the configuration, the listeners and the catalog.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use catalog::volumes::{Front, Volumes};
use catalog::{Catalog, Group, Opened, View};
use config::{Config, Namespace, Subsystem};
use controller::limits::MAX_ANA_GROUP;
use controller::{AnaState, Port, Store, Topology};
use engine::Rate;
use nvme::{Cntlid, Nqn};
use uuid::Uuid;

use super::keys::tls_keys;
use super::listeners::{Bound, Listener, Listeners};
use super::papers::papers;
use super::peers::Peers;
use super::reactors::Reactors;
use super::settings::Settings;

pub struct Publisher<W: Front> {
    settings: Rc<Settings>,
    listeners: Rc<Listeners>,
    catalog: Rc<Catalog<W>>,
    volumes: Rc<Volumes<W>>,
    reactors: Rc<Reactors>,
    group: Option<Rc<Group<W>>>,
    /// The last process's reservations, each until its namespace first appears.
    inherited: RefCell<BTreeMap<Uuid, String>>,
}

impl<W: Front> Publisher<W> {
    pub fn new(
        settings: &Rc<Settings>,
        listeners: &Rc<Listeners>,
        catalog: &Rc<Catalog<W>>,
        volumes: &Rc<Volumes<W>>,
        reactors: &Rc<Reactors>,
        group: Option<Rc<Group<W>>>,
    ) -> Self {
        Self {
            settings: settings.clone(),
            listeners: listeners.clone(),
            catalog: catalog.clone(),
            volumes: volumes.clone(),
            reactors: reactors.clone(),
            group,
            inherited: RefCell::default(),
        }
    }

    pub fn inherit(&self, reservations: BTreeMap<Uuid, String>) {
        self.inherited.replace(reservations);
    }

    /// Serves a change from now on. All parts take it in one step, so no task sees them disagree.
    pub fn adopt(
        &self,
        opened: &mut Opened,
        listeners: Vec<(Listener, Bound)>,
    ) -> impl Future<Output = bool> + use<W> {
        self.catalog.adopt(opened);
        self.settings.replace(opened.loaded());
        self.volumes.declare(self.settings.config(), &opened.loaded().pools);
        self.reactors.ask(|control| control.set_stall_deadline(self.settings.stall_timeout()));
        self.group.iter().for_each(|group| group.set_papers(papers(opened.loaded())));
        self.listeners.adopt(opened.config(), listeners);
        self.publish()
    }

    /// The future is that of [`Reactors::apply`].
    pub fn publish(&self) -> impl Future<Output = bool> + use<W> {
        if self.catalog.is_stopping() {
            return self.reactors.apply(Topology::default(), BTreeMap::new());
        }
        let config = self.volumes.served();
        self.publish_completeness();
        self.reactors.apply(self.topology(&config), host_rates(&config))
    }

    /// As [`publish`](Self::publish), for one subsystem.
    pub fn amend(
        &self,
        nqn: &Nqn,
        subsystem: Option<Subsystem>,
    ) -> impl Future<Output = bool> + use<W> {
        self.publish_completeness();
        let (config, subsystem) =
            (self.settings.config(), subsystem.filter(|_| !self.catalog.is_stopping()));
        self.reactors
            .amend(nqn, subsystem.and_then(|own| self.subsystem(&own, &self.listeners(&config))))
    }

    fn publish_completeness(&self) {
        self.reactors.ask(|control| control.target.set_incomplete(self.volumes.is_incomplete()));
    }

    fn listeners<'a>(&self, config: &'a Config) -> Vec<(&'a config::Listener, Listener)> {
        config
            .listeners
            .iter()
            .filter_map(|wanted| Some((wanted, self.listeners.get(wanted.key())?)))
            .collect()
    }

    fn publish_store(&self, namespace: &Namespace, view: &View) {
        self.reactors.ask(|control| {
            if view.grouped {
                control.target.set_roaming(namespace.uuid.into_bytes());
            }
            if let Some(geometry) = view.last_geometry {
                control.target.set_last_geometry(namespace.uuid.into_bytes(), geometry);
            }
            let Some(open) = &view.open else { return };
            if let Some(room) = view.reading.room {
                control.target.set_allocated(open.store.id, room.allocated_bytes);
            }
            control.set_store(&open.store, open.geometry, namespace.rate);
        });
    }

    /// Also tells the engine of each store that it names, and of TLS.
    fn topology(&self, config: &Config) -> Topology {
        let listeners = self.listeners(config);
        let tls = self.settings.tls();
        let modes = listeners.iter().filter_map(|(_, own)| Some((own.port, tls.mode(own.key)?)));
        let peers = self.group.as_deref().map(Peers::of);
        let foreign: Vec<_> = peers.iter().flat_map(Peers::ports).collect();
        let modes =
            modes.chain(foreign.iter().filter_map(|(port, mode)| Some((port.id, (*mode)?))));
        self.reactors.ask(|control| {
            control.target.set_tls_ports(modes.collect());
            control.target.set_foreign_ports(foreign.iter().map(|own| own.0.id).collect());
        });
        let subsystems = config.subsystems.iter().filter_map(|own| self.subsystem(own, &listeners));
        let ports = listeners.iter().map(|(wanted, listener)| port(wanted, listener));
        Topology {
            ports: ports.chain(foreign.into_iter().map(|own| own.0)).collect(),
            subsystems: subsystems.collect(),
            referrals: config.referrals.clone(),
            limits: config.engine.limits,
        }
    }

    /// `None` for one of the group's before this target has joined, and so has its controller IDs.
    fn subsystem(
        &self,
        subsystem: &Subsystem,
        listeners: &[(&config::Listener, Listener)],
    ) -> Option<controller::Subsystem> {
        let views: Vec<_> =
            subsystem.namespaces.iter().map(|own| (own, self.catalog.view(own.uuid))).collect();
        let peers = self.group.as_deref().map(Peers::of);
        let (share, is_grouped) =
            (peers.as_ref().and_then(Peers::cntlids), views.iter().any(|own| own.1.grouped));
        let peers = peers.filter(|_| is_grouped || views.is_empty());
        let cntlids = match peers {
            Some(_) => share?,
            // It may yet move into the group.
            None => share
                .filter(|_| subsystem.cntlids == (1..=Cntlid::MAX))
                .unwrap_or(subsystem.cntlids.clone()),
        };
        let has_volumes = subsystem.namespaces.iter().any(|own| own.location.is_none());
        let foreign = peers.iter().flat_map(|own| own.ports_of(&subsystem.nqn, has_volumes));
        let listeners = listeners.iter().filter(|(wanted, _)| subsystem.is_on(wanted));
        let (hosts, keys) = (
            subsystem.hosts.as_ref(),
            tls_keys(&self.settings.tls(), &self.volumes, &subsystem.nqn),
        );
        self.reactors.ask(|control| control.target.set_tls_keys(&subsystem.nqn, keys));
        Some(controller::Subsystem {
            nqn: subsystem.nqn.clone(),
            serial: subsystem.serial.clone(),
            model: subsystem.model.clone(),
            ports: listeners.map(|(_, listener)| listener.port).chain(foreign).collect(),
            hosts: hosts.map(|hosts| hosts.iter().map(|host| host.rights.clone()).collect()),
            cntlids,
            namespaces: views.into_iter().map(|(own, view)| self.namespace(own, view)).collect(),
        })
    }

    fn namespace(&self, namespace: &Namespace, view: View) -> controller::Namespace {
        self.publish_store(namespace, &view);
        let inherited = self.inherited.borrow_mut().remove(&namespace.uuid);
        let (open, inherited) = (view.open, inherited.filter(|_| !view.grouped));
        controller::Namespace {
            id: namespace.id,
            uuid: namespace.uuid.into_bytes(),
            nguid: namespace.nguid,
            eui64: namespace.eui64,
            ana_group: namespace.ana_group,
            read_only: namespace.read_only,
            shared: namespace.shared,
            volume: open.as_ref().map(|open| Store { id: open.store.id, geometry: open.geometry }),
            stored_reservations: inherited
                .map(Vec::from)
                .or(open.and_then(|open| open.reservations)),
        }
    }
}

fn port(wanted: &config::Listener, listener: &Listener) -> Port {
    let ana = match listener.drained {
        true => (1..=MAX_ANA_GROUP).map(|group| (group, AnaState::Inaccessible)).collect(),
        false => wanted.ana.clone(),
    };
    Port { id: listener.port, transport: wanted.transport, address: wanted.address, ana }
}

/// By subsystem and host.
fn host_rates(config: &Config) -> BTreeMap<(Nqn, Nqn), Rate> {
    let rates = config.subsystems.iter().flat_map(|subsystem| {
        let hosts = subsystem.hosts.iter().flatten();
        hosts.map(|host| ((subsystem.nqn.clone(), host.rights.nqn.clone()), host.rate))
    });
    rates.collect()
}
