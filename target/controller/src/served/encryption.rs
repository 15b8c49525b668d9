//! Which listeners speak TLS, and which hosts have keys for it.

use std::collections::BTreeMap;

use nvme::{Nqn, Secret, TlsKey};

use crate::topology::PortId;

/// Of a listener that speaks TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsMode {
    Optional,
    Required,
}

#[derive(Default)]
pub struct Encryption {
    pub ports: BTreeMap<PortId, TlsMode>,
    /// By subsystem and host.
    pub keys: BTreeMap<Nqn, BTreeMap<Nqn, TlsKey>>,
}

impl Encryption {
    pub fn key(&self, subsystem: &Nqn, host: &Nqn) -> Option<&TlsKey> {
        self.keys.get(subsystem)?.get(host)
    }

    /// For discovery, a host may use its key of any subsystem.
    pub fn secrets(&self, subsystem: &Nqn, host: &Nqn) -> Vec<&Secret> {
        let keys: Vec<_> = match subsystem.is_discovery() {
            true => self.keys.values().filter_map(|own| own.get(host)).collect(),
            false => self.key(subsystem, host).into_iter().collect(),
        };
        keys.into_iter().flat_map(TlsKey::all).collect()
    }

    pub fn is_required(&self, port: PortId, subsystem: &Nqn, host: &Nqn) -> bool {
        self.ports.get(&port) == Some(&TlsMode::Required) || self.key(subsystem, host).is_some()
    }
}
