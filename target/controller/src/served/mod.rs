//! The topology in force, with what outlives a change of it.

pub mod directory;
pub mod encryption;
pub mod hosts;
pub mod namespace;
pub mod subsystem;

use std::collections::{BTreeMap, BTreeSet};

use nvme::{Cntlid, Nqn, Nsid};

use crate::geometry::Geometry;
use crate::protection::Protection;
use crate::reservation::arbiter::Arbiter;
use crate::topology::{Limits, Port, PortId, Referral, StoreId, Subsystem, Topology};
use directory::Directory;
use encryption::Encryption;
use subsystem::{Former, ServedSubsystem, Succession};

#[derive(Default)]
pub struct Served {
    ports: BTreeMap<PortId, Port>,
    /// The ports that do not listen yet.
    waiting_ports: BTreeSet<PortId>,
    subsystems: BTreeMap<Nqn, ServedSubsystem>,
    directory: Directory,
    limits: Limits,
    /// Counts the changes that the discovery log may show.
    generation: u64,
    /// By UUID, for namespaces that no topology has named since.
    last_geometries: BTreeMap<[u8; 16], Geometry>,
    /// The same, for those that targets of a group serve in turn.
    pub roaming: BTreeSet<[u8; 16]>,
    /// Those of other targets, which discovery lists for the subsystems that they share with this one.
    pub foreign_ports: BTreeSet<PortId>,
    /// The namespaces of each store.
    users: BTreeMap<StoreId, Vec<(Nqn, Nsid)>>,
    allocated_bytes: BTreeMap<StoreId, u64>,
    stalled: BTreeSet<StoreId>,
    protections: BTreeMap<StoreId, Protection>,
    on_demand_above: Option<usize>,
    /// By UUID, the namespaces that went while their reservations were being stored.
    stray_records: BTreeSet<[u8; 16]>,
    /// A host that is not listed may yet turn out to be.
    pub is_incomplete: bool,
    pub encryption: Encryption,
}

/// What a new topology took the place of.
pub struct Replaced {
    pub ports: BTreeMap<PortId, Port>,
    /// One for each subsystem of the new topology.
    pub subsystems: BTreeMap<Nqn, Former>,
    pub directory: Directory,
    /// The arbiters of the namespaces that are gone, whose commands need an answer.
    pub orphans: Vec<Arbiter>,
}

impl Served {
    #[must_use]
    pub fn replace(&mut self, topology: Topology) -> Replaced {
        let own = topology.ports.iter().map(|port| port.id);
        let discovery = discovery_subsystem(own.filter(|id| !self.foreign_ports.contains(id)));
        let ports = topology.ports.into_iter().map(|port| (port.id, port)).collect();
        let ports = std::mem::replace(&mut self.ports, ports);
        self.limits = topology.limits;
        let mut old = std::mem::take(&mut self.subsystems);
        let (mut subsystems, mut orphans) = (BTreeMap::new(), Vec::new());
        let mut succession = Succession {
            last_geometries: &mut self.last_geometries,
            roaming: &mut self.roaming,
            stalled: &self.stalled,
            protections: &self.protections,
            orphans: &mut orphans,
        };
        for subsystem in topology.subsystems.into_iter().chain([discovery]) {
            let (nqn, before) = (subsystem.nqn.clone(), old.remove(&subsystem.nqn));
            let (served, former) = ServedSubsystem::new(subsystem, before, &mut succession);
            self.subsystems.insert(nqn.clone(), served);
            subsystems.insert(nqn, former);
        }
        orphans.extend(old.into_values().flat_map(ServedSubsystem::into_arbiters));
        self.index_stores();
        Replaced { ports, subsystems, directory: self.list(topology.referrals), orphans }
    }

    /// Replaces, adds or removes one subsystem. Returns what it was, unless it is gone now, and the
    /// arbiters of the namespaces that went.
    #[must_use]
    pub fn amend(&mut self, nqn: &Nqn, new: Option<Subsystem>) -> (Option<Former>, Vec<Arbiter>) {
        let (old_stores, mut before) = (self.stores_of(nqn), self.subsystems.remove(nqn));
        before.iter().for_each(|own| self.directory.remove(nqn, own));
        for store in &old_stores {
            self.users.entry(*store).or_default().retain(|(own, _)| own != nqn);
        }
        let mut orphans = Vec::new();
        let former = new.map(|subsystem| {
            let mut succession = Succession {
                last_geometries: &mut self.last_geometries,
                roaming: &mut self.roaming,
                stalled: &self.stalled,
                protections: &self.protections,
                orphans: &mut orphans,
            };
            let (served, former) = ServedSubsystem::new(subsystem, before.take(), &mut succession);
            self.directory.add(nqn, &served, &self.ports, &self.waiting_ports);
            index(&mut self.users, nqn, &served);
            self.subsystems.insert(nqn.clone(), served);
            former
        });
        orphans.extend(before.into_iter().flat_map(ServedSubsystem::into_arbiters));
        for store in &old_stores {
            if self.users.get(store).is_some_and(Vec::is_empty) {
                self.users.remove(store);
                self.allocated_bytes.remove(store);
                self.protections.remove(store);
                self.stalled.remove(store);
            }
        }
        self.generation += 1;
        (former, orphans)
    }

    pub fn arbiters(&self) -> impl Iterator<Item = &Arbiter> {
        let all = self.subsystems.values();
        all.flat_map(|own| own.namespaces_after(None).map(|(nsid, _)| own.arbiter(nsid)))
    }

    pub fn stores_of(&self, nqn: &Nqn) -> Vec<StoreId> {
        let namespaces = self.subsystems.get(nqn).map(|own| own.namespaces_after(None));
        namespaces.into_iter().flatten().filter_map(|(_, facts)| facts.store).collect()
    }

    /// Returns the directory from before.
    pub fn set_waiting_ports(&mut self, ports: BTreeSet<PortId>) -> Directory {
        self.waiting_ports = ports;
        self.list(self.directory.referrals().into())
    }

    /// Returns what the subsystems that this changes were before.
    pub fn set_stalled(&mut self, stores: BTreeMap<StoreId, bool>) -> BTreeMap<Nqn, Former> {
        let mut formers = BTreeMap::new();
        for (store, stalled) in stores {
            let differs = match stalled {
                true => self.stalled.insert(store),
                false => self.stalled.remove(&store),
            };
            for (nqn, nsid) in self.users.get(&store).filter(|_| differs).into_iter().flatten() {
                let Some(subsystem) = self.subsystems.get_mut(nqn) else { continue };
                let former = formers.entry(nqn.clone()).or_insert_with(|| Former {
                    namespaces: BTreeMap::new(),
                    namespace_count: subsystem.namespace_count(),
                    hosts: None,
                });
                former.namespaces.insert(*nsid, subsystem.set_stalled(*nsid, stalled));
            }
        }
        formers
    }

    pub fn attach_on_demand(&mut self, above: usize) {
        self.on_demand_above = Some(above);
    }

    /// Whether a subsystem of this size has its namespaces attached unasked.
    pub fn attaches_all(&self, namespace_count: usize) -> bool {
        self.on_demand_above.is_none_or(|above| namespace_count <= above)
    }

    pub fn set_last_geometry(&mut self, uuid: [u8; 16], geometry: Geometry) {
        self.last_geometries.insert(uuid, geometry);
    }

    pub fn set_protection(&mut self, store: StoreId, protection: Protection) {
        self.protections.insert(store, protection);
    }

    pub fn set_allocated(&mut self, store: StoreId, bytes: u64) {
        self.allocated_bytes.insert(store, bytes);
    }

    pub fn allocated_bytes(&self, store: StoreId) -> Option<u64> {
        self.allocated_bytes.get(&store).copied()
    }

    pub fn add_stray_record(&mut self, uuid: [u8; 16]) {
        self.stray_records.insert(uuid);
    }

    pub fn has_stray_record(&self, uuid: &[u8; 16]) -> bool {
        self.stray_records.contains(uuid)
    }

    /// If the namespace is back, what is stored for it may now differ from what is in force.
    pub fn stray_record_ended(&mut self, uuid: [u8; 16]) {
        self.stray_records.remove(&uuid);
        self.subsystems.values_mut().for_each(|subsystem| subsystem.doubt_record(uuid));
    }

    pub fn port(&self, id: PortId) -> Option<&Port> {
        self.ports.get(&id)
    }

    pub fn waiting_ports(&self) -> &BTreeSet<PortId> {
        &self.waiting_ports
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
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

    /// Also forgets what was said of stores that are gone.
    fn index_stores(&mut self) {
        self.users.clear();
        self.subsystems.iter().for_each(|(nqn, own)| index(&mut self.users, nqn, own));
        self.allocated_bytes.retain(|store, _| self.users.contains_key(store));
        self.protections.retain(|store, _| self.users.contains_key(store));
        self.stalled.retain(|store| self.users.contains_key(store));
    }

    /// Makes the directory anew, and returns the old one.
    fn list(&mut self, referrals: Vec<Referral>) -> Directory {
        self.generation += 1;
        let new = Directory::new(&self.subsystems, &self.ports, &self.waiting_ports, referrals);
        std::mem::replace(&mut self.directory, new)
    }
}

fn index(users: &mut BTreeMap<StoreId, Vec<(Nqn, Nsid)>>, nqn: &Nqn, subsystem: &ServedSubsystem) {
    for (nsid, facts) in subsystem.namespaces_after(None) {
        let Some(store) = facts.store else { continue };
        users.entry(store).or_default().push((nqn.clone(), nsid));
    }
}

fn discovery_subsystem(ports: impl Iterator<Item = PortId>) -> Subsystem {
    Subsystem {
        nqn: Nqn::DISCOVERY.parse().expect("the well-known NQN is valid"),
        serial: "DISCOVERY".into(),
        model: "nvmeofd".into(),
        ports: ports.collect(),
        hosts: None,
        cntlids: 1..=Cntlid::MAX,
        namespaces: Vec::new(),
    }
}
