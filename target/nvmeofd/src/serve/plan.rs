//! What a reload would change, in words, and which of it a connected host would lose.

use std::collections::HashMap;

use catalog::Change;
use config::{Listener, Namespace, Store, Subsystem, format_size};
use controller::{ControllerView, StoreId};

use super::Daemon;

#[derive(Default)]
pub struct Plan {
    pub changes: Vec<String>,
    /// As far as is known without asking the disks.
    pub growth: Vec<String>,
    /// Each needs `--force`.
    pub losses: Vec<String>,
}

impl Plan {
    /// Notes what is in only one of two lists, and returns the pairs that are in both.
    fn compare<'a, T, K: std::hash::Hash + Eq>(
        &mut self,
        (old, new): (&'a [T], &'a [T]),
        key: impl Fn(&'a T) -> K,
        name: impl Fn(&T) -> String,
    ) -> Vec<(&'a T, &'a T)> {
        let index =
            |items: &'a [T]| items.iter().map(|item| (key(item), item)).collect::<HashMap<_, _>>();
        let (before, after) = (index(old), index(new));
        self.changes.extend(
            old.iter()
                .filter(|item| !after.contains_key(&key(item)))
                .map(|item| format!("remove {}", name(item))),
        );
        self.changes.extend(
            new.iter()
                .filter(|item| !before.contains_key(&key(item)))
                .map(|item| format!("add {}", name(item))),
        );
        new.iter().filter_map(|item| Some((*before.get(&key(item))?, item))).collect()
    }

    fn note(&mut self, subject: &str, aspects: &[(&str, bool)]) {
        let changed: Vec<_> =
            aspects.iter().filter(|(_, differs)| *differs).map(|(aspect, _)| *aspect).collect();
        self.changes.extend(
            (!changed.is_empty()).then(|| format!("change {subject}: {}", changed.join(", "))),
        );
    }
}

impl Daemon {
    /// In words, once a change is adopted.
    pub fn growth_since(&self, sizes: &HashMap<StoreId, u64>) -> Vec<String> {
        let grown = self.config.namespaces().filter_map(|(subsystem, namespace)| {
            let open = self.catalog.open(namespace.uuid)?;
            (open.bytes() > *sizes.get(&open.store.id)?)
                .then(|| grow(subsystem, namespace, open.bytes()))
        });
        grown.collect()
    }

    pub fn plan(&self, change: &Change) -> Plan {
        let (old, new, mut plan) = (&*self.config, change.config(), Plan::default());
        let name = |listener: &Listener| format!("listener {}", listener.name);
        for (a, b) in plan.compare((&old.listeners, &new.listeners), Listener::key, name) {
            plan.note(
                &name(b),
                &[
                    ("name", a.name != b.name),
                    ("type of service", a.tos != b.tos),
                    ("ANA states", a.ana != b.ana),
                ],
            );
        }
        let name = |subsystem: &Subsystem| format!("subsystem {}", subsystem.nqn);
        for (a, b) in
            plan.compare((&old.subsystems, &new.subsystems), |subsystem| &subsystem.nqn, name)
        {
            self.plan_subsystem(&mut plan, change, a, b);
        }
        let limits = old.engine.limits != new.engine.limits;
        plan.note(
            "the target",
            &[("referrals", old.referrals != new.referrals), ("limits on hosts", limits)],
        );
        let subsystems: HashMap<_, _> =
            new.subsystems.iter().map(|subsystem| (&subsystem.nqn, subsystem)).collect();
        for controller in
            self.control.target.controllers().iter().filter(|c| !c.subsystem.is_discovery())
        {
            let loss =
                self.loss(controller, change, subsystems.get(&controller.subsystem).copied());
            plan.losses.extend(loss.map(|what| {
                format!("{} at {} would lose {what}", controller.host, controller.peer.ip())
            }));
        }
        plan
    }

    fn plan_subsystem(&self, plan: &mut Plan, change: &Change, old: &Subsystem, new: &Subsystem) {
        let aspects = [
            ("listeners", old.listeners != new.listeners),
            ("serial", old.serial != new.serial),
            ("model", old.model != new.model),
            ("controller IDs", old.cntlids != new.cntlids),
            (
                if new.hosts.is_none() {
                    "any host may connect"
                } else {
                    "only listed hosts may connect"
                },
                old.hosts.is_none() != new.hosts.is_none(),
            ),
        ];
        plan.note(&format!("subsystem {}", new.nqn), &aspects);
        let name = |host: &config::Host| format!("host {} of {}", host.rights.nqn, new.nqn);
        let hosts =
            (old.hosts.as_deref().unwrap_or_default(), new.hosts.as_deref().unwrap_or_default());
        for (a, b) in plan.compare(hosts, |host| &host.rights.nqn, name) {
            let keys = |h: &controller::Host| {
                (h.dhchap_key.clone(), h.dhchap_ctrl_key.clone(), h.dhchap_hash, h.dhchap_group)
            };
            let rights = (&a.rights.namespaces, &a.rights.read_only)
                != (&b.rights.namespaces, &b.rights.read_only);
            plan.note(
                &name(b),
                &[
                    ("keys", keys(&a.rights) != keys(&b.rights)),
                    ("access", rights),
                    ("limits", a.rate != b.rate),
                ],
            );
        }
        let name = |namespace: &Namespace| format!("namespace {} of {}", namespace.id, new.nqn);
        for (a, b) in
            plan.compare((&old.namespaces, &new.namespaces), |namespace| namespace.id, name)
        {
            let kept = change.kept(b.uuid);
            let aspects = [
                ("identity", !same_identity(a, b)),
                ("backing store", kept.is_none() && a.store != b.store),
                ("path", kept.is_some() && path(a) != path(b)),
                ("preallocation", change.changes_preallocation(b.uuid)),
                ("read-only", a.read_only != b.read_only),
                ("ANA group", a.ana_group != b.ana_group),
                ("limits", a.rate != b.rate),
            ];
            plan.note(&name(b), &aspects);
            let wanted = match &b.store {
                Store::Path(spec) => spec.size.unwrap_or(0),
                Store::Null { bytes, .. } => *bytes,
            };
            let wanted = wanted.max(self.catalog.view(b.uuid).reading.bytes);
            if kept.is_some_and(|open| wanted >> open.geometry.block_shift > open.geometry.blocks) {
                plan.growth.push(grow(new, b, wanted));
            }
        }
    }

    fn loss(
        &self,
        controller: &ControllerView,
        change: &Change,
        new: Option<&Subsystem>,
    ) -> Option<String> {
        let (nqn, config) = (&controller.subsystem, change.config());
        let Some(new) = new else { return Some(format!("subsystem {nqn}")) };
        let (key, _) =
            self.listeners.iter().find(|(_, listener)| listener.port == controller.port)?;
        if !config.listeners.iter().any(|listener| listener.key() == *key && new.is_on(listener)) {
            return Some(format!("its path to {nqn} through {}", key.1));
        }
        let host = new.hosts.as_ref().map(|hosts| {
            hosts.iter().map(|host| &host.rights).find(|host| host.nqn == controller.host)
        });
        if host.is_some_and(|host| {
            host.is_none_or(|host| host.dhchap_key.is_some() && !controller.authenticated)
        }) {
            return Some(format!("its connection to {nqn}"));
        }
        let old = self.config.subsystems.iter().find(|subsystem| subsystem.nqn == *nqn)?;
        let shown = host.flatten().and_then(|host| host.namespaces.as_ref());
        let after: HashMap<_, _> =
            new.namespaces.iter().map(|namespace| (namespace.id, namespace)).collect();
        let stays = |a: &Namespace| {
            // One that is not being served has nothing to lose but its identity.
            let served = |b: &Namespace| {
                change.kept(b.uuid).is_some() || self.catalog.open(b.uuid).is_none()
            };
            after.get(&a.id).is_some_and(|b| same_identity(a, b) && served(b))
                && shown.is_none_or(|ids| ids.contains(&a.id))
        };
        let lost = old
            .namespaces
            .iter()
            .find(|a| controller.namespaces.binary_search(&a.id).is_ok() && !stays(a))?;
        Some(format!("namespace {} of {nqn}", lost.id))
    }
}

/// Of the openings that a change keeps.
pub fn sizes(change: &Change) -> HashMap<StoreId, u64> {
    let kept = change.config().namespaces().filter_map(|(_, ns)| change.kept(ns.uuid));
    kept.map(|open| (open.store.id, open.bytes())).collect()
}

fn grow(subsystem: &Subsystem, namespace: &Namespace, bytes: u64) -> String {
    format!("grow namespace {} of {} to {}", namespace.id, subsystem.nqn, format_size(bytes))
}

fn path(namespace: &Namespace) -> Option<&std::path::Path> {
    match &namespace.store {
        Store::Path(spec) => Some(&spec.path),
        Store::Null { .. } => None,
    }
}

fn same_identity(a: &Namespace, b: &Namespace) -> bool {
    (a.uuid, a.nguid, a.eui64) == (b.uuid, b.nguid, b.eui64)
}
