//! Tells the engine what follows from the configuration, the listeners and the catalog.

use std::collections::BTreeMap;
use std::rc::Rc;

use catalog::{Catalog, Opened, View, World};
use config::{Config, Namespace, Subsystem};
use controller::limits::MAX_ANA_GROUP;
use controller::{AnaState, Port, Store, Topology};
use engine::Rate;
use nvme::Nqn;

use super::listeners::{Bound, Listener, Listeners};
use super::reactors::Reactors;
use super::settings::Settings;

pub struct Publisher<W: World> {
    settings: Rc<Settings>,
    listeners: Rc<Listeners>,
    catalog: Rc<Catalog<W>>,
    reactors: Rc<Reactors>,
}

impl<W: World> Publisher<W> {
    pub fn new(
        settings: &Rc<Settings>,
        listeners: &Rc<Listeners>,
        catalog: &Rc<Catalog<W>>,
        reactors: &Rc<Reactors>,
    ) -> Self {
        Self {
            settings: settings.clone(),
            listeners: listeners.clone(),
            catalog: catalog.clone(),
            reactors: reactors.clone(),
        }
    }

    /// Serves a change from now on. All parts take it in one step, so no task sees them disagree.
    pub fn adopt(
        &self,
        opened: &mut Opened,
        listeners: Vec<(Listener, Bound)>,
    ) -> impl Future<Output = bool> + use<W> {
        self.catalog.adopt(opened);
        self.settings.replace(opened.loaded());
        self.reactors.ask(|control| control.set_stall_deadline(self.settings.stall_timeout()));
        self.listeners.adopt(opened.config(), listeners);
        self.publish()
    }

    /// The future is that of [`Reactors::apply`].
    pub fn publish(&self) -> impl Future<Output = bool> + use<W> {
        if self.catalog.is_stopping() {
            return self.reactors.apply(Topology::default(), BTreeMap::new());
        }
        let config = self.settings.config();
        self.reactors.apply(self.topology(&config), host_rates(&config))
    }

    fn publish_store(&self, namespace: &Namespace, view: &View) {
        self.reactors.ask(|control| {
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

    /// Also tells the engine of each store that it names.
    fn topology(&self, config: &Config) -> Topology {
        let listeners: Vec<_> = (config.listeners.iter())
            .filter_map(|wanted| Some((wanted, self.listeners.get(wanted.key())?)))
            .collect();
        let subsystems = config.subsystems.iter().map(|own| self.subsystem(own, &listeners));
        Topology {
            ports: listeners.iter().map(|(wanted, listener)| port(wanted, listener)).collect(),
            subsystems: subsystems.collect(),
            referrals: config.referrals.clone(),
            limits: config.engine.limits,
        }
    }

    fn subsystem(
        &self,
        subsystem: &Subsystem,
        listeners: &[(&config::Listener, Listener)],
    ) -> controller::Subsystem {
        let listeners = listeners.iter().filter(|(wanted, _)| subsystem.is_on(wanted));
        let hosts = subsystem.hosts.as_ref();
        controller::Subsystem {
            nqn: subsystem.nqn.clone(),
            serial: subsystem.serial.clone(),
            model: subsystem.model.clone(),
            ports: listeners.map(|(_, listener)| listener.port).collect(),
            hosts: hosts.map(|hosts| hosts.iter().map(|host| host.rights.clone()).collect()),
            cntlids: subsystem.cntlids.clone(),
            namespaces: subsystem.namespaces.iter().map(|own| self.namespace(own)).collect(),
        }
    }

    fn namespace(&self, namespace: &Namespace) -> controller::Namespace {
        let view = self.catalog.view(namespace.uuid);
        self.publish_store(namespace, &view);
        let open = view.open;
        controller::Namespace {
            id: namespace.id,
            uuid: namespace.uuid.into_bytes(),
            nguid: namespace.nguid,
            eui64: namespace.eui64,
            ana_group: namespace.ana_group,
            read_only: namespace.read_only,
            shared: namespace.shared,
            volume: open.as_ref().map(|open| Store { id: open.store.id, geometry: open.geometry }),
            stored_reservations: open.and_then(|open| open.reservations),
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
