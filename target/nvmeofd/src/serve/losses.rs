//! What connected hosts would lose by a reload. Each loss needs `--force`.

use std::collections::HashMap;

use catalog::Change;
use config::{Config, Namespace, Subsystem};
use controller::{ControllerView, Host};
use nvme::Nsid;

use super::listeners::Listeners;
use super::plan::same_identity;
use super::world::Catalog;

pub fn losses(
    old: &Config,
    change: &Change,
    catalog: &Catalog,
    listeners: &Listeners,
    controllers: &[ControllerView],
) -> Vec<String> {
    let [before, after] = [old, change.config()].map(|config| {
        config.subsystems.iter().map(|own| (&own.nqn, own)).collect::<HashMap<_, _>>()
    });
    let loss = |controller: &ControllerView| {
        let nqn = &controller.subsystem;
        let Some(new) = after.get(nqn) else { return Some(format!("subsystem {nqn}")) };
        let key = listeners.by_port(controller.port)?.key;
        if !change.config().listeners.iter().any(|own| own.key() == key && new.is_on(own)) {
            return Some(format!("its path to {nqn} through {}", key.1));
        }
        if !admits(new, controller) {
            return Some(format!("its connection to {nqn}"));
        }
        let nsid = lost_namespace(controller, before.get(nqn)?, new, change, catalog)?;
        Some(format!("namespace {nsid} of {nqn}"))
    };
    let words = |controller: &ControllerView| {
        let what = loss(controller)?;
        Some(format!("{} at {} would lose {what}", controller.host, controller.peer.ip()))
    };
    controllers.iter().filter(|own| !own.subsystem.is_discovery()).filter_map(words).collect()
}

fn rights<'a>(subsystem: &'a Subsystem, controller: &ControllerView) -> Option<&'a Host> {
    let mut hosts = subsystem.hosts.iter().flatten().map(|host| &host.rights);
    hosts.find(|host| host.nqn == controller.host)
}

fn admits(subsystem: &Subsystem, controller: &ControllerView) -> bool {
    let satisfied = |host: &Host| host.dhchap_key.is_none() || controller.authenticated;
    subsystem.hosts.is_none() || rights(subsystem, controller).is_some_and(satisfied)
}

fn lost_namespace(
    controller: &ControllerView,
    before: &Subsystem,
    after: &Subsystem,
    change: &Change,
    catalog: &Catalog,
) -> Option<Nsid> {
    let shown = rights(after, controller).and_then(|host| host.namespaces.as_ref());
    let by_nsid: HashMap<_, _> = after.namespaces.iter().map(|own| (own.id, own)).collect();
    // One that is not being served has nothing to lose but its identity.
    let keeps_store = |uuid| change.kept(uuid).is_some() || catalog.open(uuid).is_none();
    let stays = |old: &Namespace| {
        by_nsid.get(&old.id).is_some_and(|new| same_identity(old, new) && keeps_store(new.uuid))
            && shown.is_none_or(|shown| shown.contains(&old.id))
    };
    let sees = |old: &Namespace| controller.namespaces.binary_search(&old.id).is_ok();
    before.namespaces.iter().find(|old| sees(old) && !stays(old)).map(|lost| lost.id)
}
