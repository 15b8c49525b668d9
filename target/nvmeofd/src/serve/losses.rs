//! What connected hosts would lose by a reload. Each loss needs `--force`.

use std::collections::{BTreeMap, HashMap, HashSet};

use config::{Config, Namespace, Subsystem};
use controller::{ControllerView, Host};
use nvme::{Nqn, Nsid};
use uuid::Uuid;

use super::listeners::Listeners;
use super::plan::same_identity;
use super::world::Catalog;

/// Both configurations have the volumes. `keeps` tells whether a namespace keeps its store.
pub fn losses(
    (old, new): (&Config, &Config),
    keeps: &dyn Fn(Uuid) -> bool,
    catalog: &Catalog,
    listeners: &Listeners,
    controllers: &[ControllerView],
) -> Vec<String> {
    let before: HashMap<_, _> = old.subsystems.iter().map(|own| (&own.nqn, own)).collect();
    let differences = new.subsystems.iter().filter_map(|new| {
        Some((&new.nqn, Difference::new(before.get(&new.nqn)?, new, keeps, catalog)))
    });
    let differences: HashMap<_, _> = differences.collect();
    let loss = |controller: &ControllerView| {
        let nqn = &controller.subsystem;
        let Some(difference) = differences.get(nqn) else {
            return Some(format!("subsystem {nqn}"));
        };
        let (key, after) = (listeners.by_port(controller.port)?.key, difference.subsystem);
        if !new.listeners.iter().any(|own| own.key() == key && after.is_on(own)) {
            return Some(format!("its path to {nqn} through {}", key.1));
        }
        if !difference.hosts_after.admit(controller) {
            return Some(format!("its connection to {nqn}"));
        }
        Some(format!("namespace {} of {nqn}", difference.lost_namespace(controller)?))
    };
    let words = |controller: &ControllerView| {
        let what = loss(controller)?;
        Some(format!("{} at {} would lose {what}", controller.host, controller.peer.ip()))
    };
    controllers.iter().filter(|own| !own.subsystem.is_discovery()).filter_map(words).collect()
}

/// `None` lets any host in.
struct Hosts<'a>(Option<HashMap<&'a Nqn, &'a Host>>);

impl<'a> Hosts<'a> {
    fn of(subsystem: &'a Subsystem) -> Self {
        let by_nqn = |host: &'a config::Host| (&host.rights.nqn, &host.rights);
        Self(subsystem.hosts.as_ref().map(|hosts| hosts.iter().map(by_nqn).collect()))
    }

    fn admit(&self, controller: &ControllerView) -> bool {
        let satisfied = |host: &&Host| host.dhchap_key.is_none() || controller.authenticated;
        self.0.as_ref().is_none_or(|hosts| hosts.get(&controller.host).is_some_and(satisfied))
    }

    /// `None` for all.
    fn shown(&self, controller: &ControllerView) -> Option<&'a [Nsid]> {
        self.0.as_ref()?.get(&controller.host)?.namespaces.as_deref()
    }
}

/// Of one subsystem. It is worked out once, so that no host costs more than its own lists.
struct Difference<'a> {
    subsystem: &'a Subsystem,
    hosts_before: Hosts<'a>,
    hosts_after: Hosts<'a>,
    /// The namespaces that hosts can see now, and whether each stays.
    present: BTreeMap<Nsid, bool>,
    first_to_go: Option<Nsid>,
}

impl<'a> Difference<'a> {
    fn new(
        before: &'a Subsystem,
        after: &'a Subsystem,
        keeps: &dyn Fn(Uuid) -> bool,
        catalog: &Catalog,
    ) -> Self {
        let by_nsid: HashMap<_, _> = after.namespaces.iter().map(|own| (own.id, own)).collect();
        let fate = |old: &Namespace| {
            let view = catalog.view(old.uuid);
            // One that is not being served has nothing to lose but its identity.
            let keeps_store = keeps(old.uuid) || view.open.is_none();
            let stays =
                keeps_store && by_nsid.get(&old.id).is_some_and(|new| same_identity(old, new));
            (view.open.is_some() || view.last_geometry.is_some()).then_some((old.id, stays))
        };
        let present: BTreeMap<_, _> = before.namespaces.iter().filter_map(fate).collect();
        let first_to_go = present.iter().find(|(_, stays)| !**stays).map(|(&nsid, _)| nsid);
        let (hosts_before, hosts_after) = (Hosts::of(before), Hosts::of(after));
        Self { subsystem: after, hosts_before, hosts_after, present, first_to_go }
    }

    fn lost_namespace(&self, controller: &ControllerView) -> Option<Nsid> {
        if !self.hosts_before.admit(controller) {
            return None;
        }
        let after = self.hosts_after.shown(controller).map(HashSet::<_>::from_iter);
        let is_lost = |nsid: &&Nsid| {
            let is_hidden = after.as_ref().is_some_and(|shown| !shown.contains(nsid));
            self.present.get(nsid).is_some_and(|stays| !stays || is_hidden)
        };
        match self.hosts_before.shown(controller) {
            Some(shown) => shown.iter().find(is_lost).copied(),
            None if after.is_none() => self.first_to_go,
            None => self.present.keys().find(is_lost).copied(),
        }
    }
}
