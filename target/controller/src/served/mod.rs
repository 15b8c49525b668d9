//! The topology in force, with what outlives a change of it.

pub mod subsystem;

use std::collections::{BTreeMap, BTreeSet};

use nvme::{Cntlid, Nqn, Nsid};

use crate::geometry::Geometry;
use crate::reservation::arbiter::Arbiter;
use crate::topology::{Limits, Port, PortId, Referral, StoreId, Subsystem, Topology};
use subsystem::ServedSubsystem;

#[derive(Default)]
pub struct Served {
    ports: BTreeMap<PortId, Port>,
    /// The ports that do not listen yet.
    waiting_ports: BTreeSet<PortId>,
    subsystems: BTreeMap<Nqn, ServedSubsystem>,
    referrals: Vec<Referral>,
    limits: Limits,
    /// Counts the changes that the discovery log may show.
    generation: u64,
    /// By UUID, for namespaces that no topology has named since.
    last_geometries: BTreeMap<[u8; 16], Geometry>,
    allocated_bytes: BTreeMap<StoreId, u64>,
    stalled: BTreeSet<StoreId>,
    on_demand_above: Option<usize>,
}

impl Served {
    /// Returns the arbiters of the namespaces that are gone, whose commands need an answer.
    #[must_use]
    pub fn replace(&mut self, topology: Topology) -> Vec<Arbiter> {
        let discovery = discovery_subsystem(&topology.ports);
        self.ports = topology.ports.into_iter().map(|port| (port.id, port)).collect();
        self.referrals = topology.referrals;
        self.limits = topology.limits;
        self.generation += 1;
        let (mut old, mut orphans) = (std::mem::take(&mut self.subsystems), Vec::new());
        for subsystem in topology.subsystems.into_iter().chain([discovery]) {
            let (nqn, before) = (subsystem.nqn.clone(), old.remove(&subsystem.nqn));
            let served =
                ServedSubsystem::new(subsystem, before, &mut self.last_geometries, &mut orphans);
            self.subsystems.insert(nqn, served);
        }
        orphans.extend(old.into_values().flat_map(ServedSubsystem::into_arbiters));
        let namespaces = self.subsystems.values().flat_map(ServedSubsystem::namespaces);
        let stores: BTreeSet<_> = namespaces.filter_map(|namespace| namespace.store()).collect();
        self.allocated_bytes.retain(|store, _| stores.contains(store));
        self.stalled.retain(|store| stores.contains(store));
        orphans
    }

    pub fn set_waiting_ports(&mut self, ports: BTreeSet<PortId>) {
        self.waiting_ports = ports;
        self.generation += 1;
    }

    pub fn set_last_geometry(&mut self, uuid: [u8; 16], geometry: Geometry) {
        self.last_geometries.insert(uuid, geometry);
    }

    pub fn set_allocated(&mut self, store: StoreId, bytes: u64) {
        self.allocated_bytes.insert(store, bytes);
    }

    pub fn allocated_bytes(&self, store: StoreId) -> Option<u64> {
        self.allocated_bytes.get(&store).copied()
    }

    pub fn set_stalled(&mut self, store: StoreId, stalled: bool) {
        match stalled {
            true => self.stalled.insert(store),
            false => self.stalled.remove(&store),
        };
    }

    pub fn is_stalled(&self, store: StoreId) -> bool {
        self.stalled.contains(&store)
    }

    pub fn attach_on_demand(&mut self, above: usize) {
        self.on_demand_above = Some(above);
    }

    pub fn attaches_all(&self, subsystem: &ServedSubsystem) -> bool {
        self.on_demand_above.is_none_or(|above| subsystem.namespaces().len() <= above)
    }

    pub fn port(&self, id: PortId) -> Option<&Port> {
        self.ports.get(&id)
    }

    pub fn waiting_ports(&self) -> &BTreeSet<PortId> {
        &self.waiting_ports
    }

    pub fn referrals(&self) -> &[Referral] {
        &self.referrals
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn subsystems(&self) -> &BTreeMap<Nqn, ServedSubsystem> {
        &self.subsystems
    }

    /// The subsystem of a controller or of a reservation command.
    pub fn subsystem(&self, nqn: &Nqn) -> &ServedSubsystem {
        self.subsystems.get(nqn).expect("a subsystem that goes takes its controllers along")
    }

    pub fn arbiter_mut(&mut self, nqn: &Nqn, nsid: Nsid) -> &mut Arbiter {
        let arbiter = self.subsystems.get_mut(nqn).and_then(|own| own.arbiter_mut(nsid));
        arbiter.expect("a namespace that goes takes its tickets along")
    }
}

fn discovery_subsystem(ports: &[Port]) -> Subsystem {
    Subsystem {
        nqn: Nqn::DISCOVERY.parse().expect("the well-known NQN is valid"),
        serial: "DISCOVERY".into(),
        model: "nvmeofd".into(),
        ports: ports.iter().map(|port| port.id).collect(),
        hosts: None,
        cntlids: 1..=Cntlid::MAX,
        namespaces: Vec::new(),
    }
}
