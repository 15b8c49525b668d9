//! Names and identities that may stand only once.

use std::collections::HashMap;
use std::hash::Hash;

use super::field::Result;
use crate::{Config, Diagnostic, Location, Pool};

pub fn check(config: &Config) -> Result<()> {
    let listeners = || config.listeners.iter();
    once(listeners().map(|own| (own.key(), &own.location)), |(_, address)| {
        format!("the address {address}")
    })?;
    once(listeners().map(|own| (&own.name, &own.location)), |name| {
        format!("the listener name `{name}`")
    })?;
    for wildcard in listeners().filter(|listener| listener.address.ip().is_unspecified()) {
        let family = |listener: &crate::Listener| {
            (listener.transport, listener.address.port(), listener.address.is_ipv4())
        };
        if let Some(other) = listeners().find(|listener| {
            listener.address != wildcard.address && family(listener) == family(wildcard)
        }) {
            let cause = format!("{} is already covered by {}", other.address, wildcard.address);
            return Err(Diagnostic::new(cause, "keep one of them, or use another port")
                .at(other.location.clone()));
        }
    }
    once(config.subsystems.iter().map(|own| (&own.nqn, &own.location)), |nqn| {
        format!("the subsystem {nqn}")
    })?;
    for subsystem in &config.subsystems {
        once(subsystem.namespaces.iter().map(|own| (own.id, &own.location)), |id| {
            format!("namespace ID {id}")
        })?;
        let hosts =
            subsystem.hosts.iter().flatten().map(|host| (&host.rights.nqn, &subsystem.location));
        once(hosts, |nqn| format!("the host {nqn}"))?;
    }
    let all = || config.namespaces().map(|(_, namespace)| namespace);
    once(all().map(|own| (own.uuid, &own.location)), |uuid| format!("the UUID {uuid}"))?;
    let nguids = all().map(|own| (u128::from_be_bytes(own.nguid), &own.location));
    once(nguids.filter(|(id, _)| *id != 0), |id| format!("the NGUID {id:032x}"))?;
    let eui64s = all().map(|own| (u64::from_be_bytes(own.eui64), &own.location));
    once(eui64s.filter(|(id, _)| *id != 0), |id| format!("the EUI-64 {id:016x}"))
}

pub fn check_pools(pools: &[Pool]) -> Result<()> {
    once(pools.iter().map(|own| (&own.name, &own.location)), |name| format!("the pool `{name}`"))?;
    once(pools.iter().map(|own| (&own.path, &own.location)), |path| {
        match backend::rbd::name_in(path) {
            Some((pool, _)) => format!("the Ceph pool `{pool}`"),
            None => format!("the folder {}", path.display()),
        }
    })
}

fn once<'a, K: Hash + Eq + Copy>(
    items: impl Iterator<Item = (K, &'a Option<Location>)>,
    name: impl Fn(K) -> String,
) -> Result<()> {
    let mut seen = HashMap::new();
    for (key, location) in items {
        if let Some(first) = seen.insert(key, location) {
            let first =
                first.as_ref().filter(|_| first != location).map(|at| format!(", also at {at}"));
            let cause = format!("{} stands twice{}", name(key), first.unwrap_or_default());
            return Err(Diagnostic::new(cause, "change or remove one of them").at(location.clone()));
        }
    }
    Ok(())
}
