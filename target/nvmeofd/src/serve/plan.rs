//! What a reload would change, in words.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::Path;

use catalog::Change;
use config::{Config, Host, Listener, Namespace, Pool, Store, Subsystem, Tls, format_size};
use controller::StoreId;

use super::settings::Settings;
use super::world::Catalog;

#[derive(Default)]
pub struct Plan {
    pub changes: Vec<String>,
    /// As far as is known without asking the disks.
    pub growth: Vec<String>,
}

impl Plan {
    pub fn new(settings: &Settings, change: &Change, catalog: &Catalog) -> Self {
        let stall_timeout = change.examination().loaded.engine_options.stall_timeout;
        let (old, new, mut plan) = (settings.config(), change.config(), Self::default());
        let tls = [&*settings.tls(), &change.examination().loaded.tls].map(Tls::clone);
        plan.listeners(&old.listeners, &new.listeners, &tls);
        plan.pools(&settings.pools(), &change.examination().loaded.pools);
        let name = |subsystem: &Subsystem| format!("subsystem {}", subsystem.nqn);
        for (old, new) in plan.compare(&old.subsystems, &new.subsystems, |own| &own.nqn, name) {
            plan.subsystem(old, new);
            plan.hosts(old, new, &tls);
            plan.namespaces(old, new, change, catalog);
        }
        let aspects = [
            ("referrals", old.referrals != new.referrals),
            ("limits on hosts", old.engine.limits != new.engine.limits),
            ("stall timeout", settings.stall_timeout() != stall_timeout),
        ];
        plan.note("the target", &aspects);
        plan
    }

    fn listeners(&mut self, old: &[Listener], new: &[Listener], tls: &[Tls; 2]) {
        let name = |listener: &Listener| format!("listener {}", listener.name);
        for (old, new) in self.compare(old, new, Listener::key, name) {
            let aspects = [
                ("name", old.name != new.name),
                ("type of service", old.tos != new.tos),
                ("TLS", tls[0].mode(old.key()) != tls[1].mode(new.key())),
                ("ANA states", old.ana != new.ana),
            ];
            self.note(&name(new), &aspects);
        }
    }

    fn pools(&mut self, old: &[Pool], new: &[Pool]) {
        let name = |pool: &Pool| format!("pool {}", pool.name);
        for (old, new) in self.compare(old, new, |own| &own.path, name) {
            let aspects =
                [("name", old.name != new.name), ("overcommit", old.overcommit != new.overcommit)];
            self.note(&name(new), &aspects);
        }
    }

    fn subsystem(&mut self, old: &Subsystem, new: &Subsystem) {
        let admission = match new.hosts {
            None => "any host may connect",
            Some(_) => "only listed hosts may connect",
        };
        let aspects = [
            ("listeners", old.listeners != new.listeners),
            ("serial", old.serial != new.serial),
            ("model", old.model != new.model),
            ("controller IDs", old.cntlids != new.cntlids),
            (admission, old.hosts.is_none() != new.hosts.is_none()),
        ];
        self.note(&format!("subsystem {}", new.nqn), &aspects);
    }

    fn hosts(&mut self, before: &Subsystem, after: &Subsystem, tls: &[Tls; 2]) {
        let name = |host: &Host| format!("host {} of {}", host.rights.nqn, after.nqn);
        let keys = |Host { rights, .. }: &Host| {
            let keys = (rights.dhchap_key.clone(), rights.dhchap_ctrl_key.clone());
            (keys, rights.dhchap_hash, rights.dhchap_group)
        };
        let access = |host: &Host| (host.rights.namespaces.clone(), host.rights.read_only.clone());
        let [old, new] = [before, after].map(|own| own.hosts.as_deref().unwrap_or_default());
        for (old, new) in self.compare(old, new, |host| &host.rights.nqn, name) {
            let [old_tls, new_tls] = tls.each_ref().map(|own| own.key(&after.nqn, &new.rights.nqn));
            let aspects = [
                ("keys", keys(old) != keys(new)),
                ("TLS keys", old_tls != new_tls),
                ("access", access(old) != access(new)),
                ("limits", old.rate != new.rate),
            ];
            self.note(&name(new), &aspects);
        }
    }

    fn namespaces(
        &mut self,
        before: &Subsystem,
        after: &Subsystem,
        change: &Change,
        catalog: &Catalog,
    ) {
        let name = |namespace: &Namespace| format!("namespace {} of {}", namespace.id, after.nqn);
        for (old, new) in self.compare(&before.namespaces, &after.namespaces, |own| own.id, name) {
            let kept = change.kept(new.uuid);
            let aspects = [
                ("identity", !same_identity(old, new)),
                ("backing store", kept.is_none() && old.store != new.store),
                ("path", kept.is_some() && path(old) != path(new)),
                ("preallocation", change.changes_preallocation(new.uuid)),
                ("passthrough", change.changes_passthrough(new.uuid)),
                ("read-only", old.read_only != new.read_only),
                ("ANA group", old.ana_group != new.ana_group),
                ("limits", old.rate != new.rate),
            ];
            self.note(&name(new), &aspects);
            let wanted = match &new.store {
                Store::Path(spec) => spec.size.unwrap_or(0),
                Store::Null { bytes, .. } => *bytes,
            };
            let wanted = wanted.max(catalog.view(new.uuid).reading.bytes);
            if kept.is_some_and(|open| wanted >> open.geometry.block_shift > open.geometry.blocks) {
                self.growth.push(grow(after, new, wanted));
            }
        }
    }

    /// Notes what is in only one of two lists, and returns the pairs that are in both.
    fn compare<'a, T, K: Hash + Eq>(
        &mut self,
        old: &'a [T],
        new: &'a [T],
        key: impl Fn(&'a T) -> K,
        name: impl Fn(&T) -> String,
    ) -> Vec<(&'a T, &'a T)> {
        let index =
            |items: &'a [T]| items.iter().map(|item| (key(item), item)).collect::<HashMap<_, _>>();
        let (before, after) = (index(old), index(new));
        let removed = old.iter().filter(|item| !after.contains_key(&key(item)));
        self.changes.extend(removed.map(|item| format!("remove {}", name(item))));
        let added = new.iter().filter(|item| !before.contains_key(&key(item)));
        self.changes.extend(added.map(|item| format!("add {}", name(item))));
        new.iter().filter_map(|item| Some((*before.get(&key(item))?, item))).collect()
    }

    fn note(&mut self, subject: &str, aspects: &[(&str, bool)]) {
        let changed: Vec<_> =
            aspects.iter().filter(|(_, differs)| *differs).map(|(aspect, _)| *aspect).collect();
        if !changed.is_empty() {
            self.changes.push(format!("change {subject}: {}", changed.join(", ")));
        }
    }
}

/// The sizes of the stores that a change keeps, from before it.
pub struct Sizes(HashMap<StoreId, u64>);

impl Sizes {
    pub fn before(change: &Change) -> Self {
        let kept = change.config().namespaces().filter_map(|(_, own)| change.kept(own.uuid));
        Self(kept.map(|open| (open.store.id, open.bytes())).collect())
    }

    /// In words, once the change is adopted.
    pub fn growth(&self, config: &Config, catalog: &Catalog) -> Vec<String> {
        let grown = config.namespaces().filter_map(|(subsystem, namespace)| {
            let open = catalog.open(namespace.uuid)?;
            (open.bytes() > *self.0.get(&open.store.id)?)
                .then(|| grow(subsystem, namespace, open.bytes()))
        });
        grown.collect()
    }
}

pub fn same_identity(old: &Namespace, new: &Namespace) -> bool {
    (old.uuid, old.nguid, old.eui64) == (new.uuid, new.nguid, new.eui64)
}

fn grow(subsystem: &Subsystem, namespace: &Namespace, bytes: u64) -> String {
    format!("grow namespace {} of {} to {}", namespace.id, subsystem.nqn, format_size(bytes))
}

fn path(namespace: &Namespace) -> Option<&Path> {
    match &namespace.store {
        Store::Path(spec) => Some(&spec.path),
        Store::Null { .. } => None,
    }
}
