//! The topology that follows from the configuration, the listeners and the catalog.

use std::collections::BTreeMap;

use config::Namespace;
use controller::limits::MAX_ANA_GROUP;
use controller::{AnaState, Port, Store, Topology};

use super::*;

impl Handle {
    /// Serves a change from now on. The receiver tells when that is in force.
    pub fn adopt(
        &self,
        opened: &mut catalog::Opened,
        listeners: listeners::Listeners,
    ) -> oneshot::Receiver<bool> {
        self.catalog().adopt(opened);
        self.with(|daemon| {
            daemon.config = Rc::new(opened.config().clone());
            daemon.adopt_listeners(listeners);
            daemon.publish()
        })
    }
}

impl Daemon {
    /// Tells the engine what there is now. The receiver tells when that is in force.
    pub fn publish(&mut self) -> oneshot::Receiver<bool> {
        let (mut rates, stopping) = (BTreeMap::new(), self.catalog.is_stopping());
        for subsystem in self.config.subsystems.iter().filter(|_| !stopping) {
            rates.extend(
                subsystem
                    .hosts
                    .iter()
                    .flatten()
                    .map(|host| ((subsystem.nqn.clone(), host.rights.nqn.clone()), host.rate)),
            );
            for namespace in &subsystem.namespaces {
                let (view, target) = (self.catalog.view(namespace.uuid), &mut self.control.target);
                view.last_geometry
                    .inspect(|&last| target.set_last_geometry(namespace.uuid.into_bytes(), last));
                if let Some(open) = view.open {
                    view.reading
                        .room
                        .inspect(|room| target.set_allocated(open.store.id, room.allocated_bytes));
                    self.control.set_store(&open.store, open.geometry, namespace.rate);
                }
            }
        }
        let topology = if stopping { Topology::default() } else { self.topology() };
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
        let open = self.catalog.open(namespace.uuid);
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
