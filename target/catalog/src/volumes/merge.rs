//! Volumes as parts of subsystems, beside what the configuration declares.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use backend::{Cache, Spec};
use config::{Config, Host, Namespace, Options, Store, Subsystem};
use nvme::{DhchapKey, Nqn};
use uuid::Uuid;

use super::model::{Grant, Volume};
use super::pool::Pool;
use super::register::Kept;
use crate::wanted::Wanted;

/// A configuration, made quick to ask.
pub struct Declared {
    pub config: Rc<Config>,
    positions: BTreeMap<Nqn, usize>,
    uuids: BTreeSet<Uuid>,
}

impl Declared {
    pub fn new(config: Rc<Config>) -> Self {
        let positions = config.subsystems.iter().map(|own| own.nqn.clone()).zip(0..).collect();
        Self { positions, uuids: config.namespaces().map(|(_, own)| own.uuid).collect(), config }
    }

    pub fn subsystem(&self, nqn: &Nqn) -> Option<&Subsystem> {
        Some(&self.config.subsystems[*self.positions.get(nqn)?])
    }

    /// What keeps a volume from its place.
    pub fn clash(&self, volume: &Volume) -> Option<String> {
        if self.uuids.contains(&volume.uuid) {
            return Some("the configuration gives its UUID to a namespace".into());
        }
        let (subsystem, nqn) = (self.subsystem(&volume.nqn)?, &volume.nqn);
        if subsystem.hosts.is_none() {
            return Some(format!("{nqn} has `hosts: any`, and a volume admits only those granted"));
        }
        let is_taken = subsystem.namespaces.iter().any(|own| own.id == volume.id());
        is_taken.then(|| format!("the configuration has a namespace {} in {nqn}", volume.nsid))
    }
}

pub fn namespace(volume: &Volume, pool: &Pool) -> Namespace {
    let spec = Spec {
        path: pool.folder.image(volume.image),
        size: None,
        block_size: Some(volume.block_size),
        cache: Cache::Auto,
        read_only: volume.read_only,
        shared: false,
    };
    Namespace {
        id: volume.id(),
        store: Store::Path(spec),
        read_only: volume.read_only,
        shared: false,
        uuid: volume.uuid,
        nguid: volume.uuid.into_bytes(),
        eui64: [0; 8],
        ana_group: 1,
        rate: volume.limits.rate(),
        location: None,
    }
}

pub fn wanted(volume: &Volume, pool: &Pool) -> Wanted {
    let (mut options, namespace) = (Options::default(), namespace(volume, pool));
    (options.raw, options.grouped) = (true, pool.is_grouped());
    Wanted {
        title: volume.title(),
        namespace,
        configured: volume.uuid,
        options,
        included: false,
        pooled: true,
    }
}

/// Each host sees what the configuration shows it, and the volumes that it was granted.
pub fn subsystem<'a>(
    nqn: &Nqn,
    declared: Option<&Subsystem>,
    members: impl Iterator<Item = &'a Kept>,
) -> Option<Subsystem> {
    let mut members = members.peekable();
    if members.peek().is_none() {
        return declared.cloned();
    }
    let mut whole = declared.cloned().unwrap_or_else(|| Subsystem::new(nqn.clone(), None));
    let mut hosts = whole.hosts.take().unwrap_or_default();
    for Host { rights, .. } in &mut hosts {
        rights
            .namespaces
            .get_or_insert_with(|| whole.namespaces.iter().map(|own| own.id).collect());
    }
    let mut positions: BTreeMap<_, _> =
        hosts.iter().map(|own| own.rights.nqn.clone()).zip(0..).collect();
    for kept @ Kept { volume, throttle, .. } in members {
        let namespace = namespace(volume, kept.pool());
        whole.namespaces.push(Namespace { rate: throttle.unwrap_or(namespace.rate), ..namespace });
        for grant in &volume.hosts {
            let position = *positions.entry(grant.nqn.clone()).or_insert_with(|| {
                hosts.push(host(grant));
                hosts.len() - 1
            });
            let rights = &mut hosts[position].rights;
            if suffices(keys(rights), grant) {
                rights.namespaces.get_or_insert_default().push(volume.id());
                rights.read_only.extend(grant.read_only.then_some(volume.id()));
            }
        }
    }
    Some(Subsystem { hosts: Some(hosts), ..whole })
}

pub fn keys(host: &controller::Host) -> [Option<&DhchapKey>; 2] {
    [host.dhchap_key.as_ref(), host.dhchap_ctrl_key.as_ref()]
}

/// A host has one pair of keys for a whole subsystem. A grant that asks for another gives nothing.
pub fn suffices(keys: [Option<&DhchapKey>; 2], grant: &Grant) -> bool {
    grant.dhchap_key.is_none() || grant.keys() == keys
}

fn host(grant: &Grant) -> Host {
    let [dhchap_key, dhchap_ctrl_key] = grant.keys().map(|key| key.cloned());
    let rights = controller::Host {
        dhchap_key,
        dhchap_ctrl_key,
        ..controller::Host::new(grant.nqn.clone())
    };
    Host { rights, rate: <_>::default() }
}
