//! What a TLS handshake proves, and the keys for it that authentications have made.

use std::collections::{BTreeMap, VecDeque};

use nvme::{Fingerprint, Nqn, Secret};

/// For each host in a subsystem. Each of its controllers makes one, at each reconnection.
const MOST_GENERATED: usize = 32;

pub struct Channel {
    pub subsystem: Nqn,
    pub host: Nqn,
    pub key: Fingerprint,
    /// Then `key` is a key of DH-HMAC-CHAP, which the host has so proved again.
    pub is_generated: bool,
}

/// By subsystem and host, the newest first.
#[derive(Default)]
pub struct GeneratedKeys(BTreeMap<Nqn, BTreeMap<Nqn, VecDeque<Secret>>>);

impl GeneratedKeys {
    pub fn add(&mut self, subsystem: Nqn, host: Nqn, secret: Secret) {
        let own = self.0.entry(subsystem).or_default().entry(host).or_default();
        own.push_front(secret);
        own.truncate(MOST_GENERATED);
    }

    pub fn of(&self, subsystem: &Nqn, host: &Nqn) -> Vec<&Secret> {
        self.0.get(subsystem).and_then(|own| own.get(host)).into_iter().flatten().collect()
    }

    pub fn subsystems(&self) -> Vec<Nqn> {
        self.0.keys().cloned().collect()
    }

    pub fn retain(&mut self, subsystem: &Nqn, keeps: impl Fn(&Nqn, Fingerprint) -> bool) {
        let Some(hosts) = self.0.get_mut(subsystem) else { return };
        hosts.retain(|host, secrets| {
            secrets.retain(|own| keeps(host, own.fingerprint()));
            !secrets.is_empty()
        });
        if hosts.is_empty() {
            self.0.remove(subsystem);
        }
    }
}
