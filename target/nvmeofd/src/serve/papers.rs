//! A configuration, as the other targets of its group see it.

use config::{Loaded, Namespace, Store, Subsystem};
use controller::{TlsMode, Transport};
use group::Papers;
use uuid::Uuid;

pub fn papers(loaded @ Loaded { config, tls, pools, .. }: &Loaded) -> Papers {
    let mut papers = Papers::default();
    papers.listeners.extend(config.listeners.iter().map(|listener| {
        let mut own = group::Listener::new(listener.name.clone(), listener.address);
        own.is_tcp = listener.transport == Transport::Tcp;
        own.tls = tls.mode(listener.key()).map(|mode| mode == TlsMode::Required);
        own
    }));
    let pools = pools.iter().filter(|pool| pool.grouped);
    papers.pools.extend(pools.map(|pool| (pool.path.display().to_string(), pool.name.clone())));
    for subsystem in &config.subsystems {
        let (grouped, others): (Vec<_>, Vec<_>) =
            subsystem.namespaces.iter().partition(|own| loaded.is_grouped(subsystem, own));
        if others.iter().any(|own| !own.shared) {
            papers.local.insert(subsystem.nqn.to_string());
        } else if others.is_empty() || !grouped.is_empty() {
            papers
                .subsystems
                .insert(subsystem.nqn.to_string(), describe(loaded, subsystem, &grouped));
        }
    }
    papers
}

fn describe(loaded: &Loaded, subsystem: &Subsystem, namespaces: &[&Namespace]) -> group::Subsystem {
    let mut own = group::Subsystem::default();
    (own.serial, own.model) = (subsystem.serial.clone(), subsystem.model.clone());
    (own.hosts, own.listeners) = (digest(loaded, subsystem), subsystem.listeners.clone());
    for namespace in namespaces {
        let Store::Path(spec) = &namespace.store else { continue };
        let mut described = group::Namespace::default();
        (described.uuid, described.nguid) = (namespace.uuid, Uuid::from_bytes(namespace.nguid));
        (described.eui64, described.read_only) =
            (u64::from_be_bytes(namespace.eui64), namespace.read_only);
        (described.image, described.block_size) =
            (spec.path.display().to_string(), block_size(spec));
        own.namespaces.insert(namespace.id.get(), described);
    }
    own
}

fn block_size(spec: &backend::Spec) -> u32 {
    spec.block_size.unwrap_or(backend::rbd::DEFAULT_BLOCK_SIZE)
}

/// Of whether each host has keys, and not of the keys: they change one target at a time.
fn digest(loaded: &Loaded, subsystem: &Subsystem) -> Uuid {
    let Some(hosts) = &subsystem.hosts else { return Uuid::nil() };
    let sorted = |ids: &Vec<nvme::Nsid>| {
        std::collections::BTreeSet::from_iter(ids.iter().map(|id| id.get()))
    };
    let describe = |config::Host { rights, .. }: &config::Host| {
        let keys =
            (rights.dhchap_key.is_some(), loaded.tls.key(&subsystem.nqn, &rights.nqn).is_some());
        (
            rights.nqn.to_string(),
            keys,
            rights.namespaces.as_ref().map(sorted),
            sorted(&rights.read_only),
        )
    };
    let mut hosts: Vec<_> = hosts.iter().map(describe).collect();
    hosts.sort();
    Uuid::new_v5(&Uuid::nil(), &serde_json::to_vec(&hosts).expect("it has no maps"))
}
