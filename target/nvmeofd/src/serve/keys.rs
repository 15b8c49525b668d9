//! The keys that a configuration and its volumes give hosts, beside those that hosts have used.

use std::collections::{BTreeMap, HashMap};

use catalog::volumes::{Front, Volumes};
use config::{Config, Diagnostic, Tls};
use controller::{ControllerView, KeysUsed, TlsMode};
use nvme::{Nqn, TlsKey};

use super::listeners::Listeners;
use super::reactors::Reactors;

/// By host. The configuration's come before a grant's.
pub fn tls_keys<W: Front>(
    tls: &Tls,
    volumes: &Volumes<W>,
    subsystem: &Nqn,
) -> BTreeMap<Nqn, TlsKey> {
    let mut keys = volumes.tls_keys(subsystem);
    keys.extend(tls.keys(subsystem).map(|(host, key)| (host.clone(), key.clone())));
    keys
}

/// What a configuration means for the keys of the hosts that are connected.
#[derive(Default)]
pub struct Review {
    /// As those of [`losses`](super::losses::losses).
    pub losses: Vec<String>,
    pub warnings: Vec<Diagnostic>,
}

impl Review {
    /// `config` has the volumes.
    pub fn new<W: Front>(
        (config, tls, volumes): (&Config, &Tls, &Volumes<W>),
        listeners: &Listeners,
        reactors: &Reactors,
    ) -> Self {
        let mut connected: HashMap<Nqn, Vec<ControllerView>> = HashMap::new();
        for controller in reactors.controllers() {
            connected.entry(controller.subsystem.clone()).or_default().push(controller);
        }
        let mut review = Self::default();
        for subsystem in &config.subsystems {
            let Some(controllers) = connected.get(&subsystem.nqn) else { continue };
            let hosts = subsystem.hosts.iter().flatten();
            let dhchap: HashMap<_, _> = hosts
                .filter_map(|own| Some((&own.rights.nqn, own.rights.dhchap_key.as_ref()?)))
                .collect();
            let tls_keys = tls_keys(tls, volumes, &subsystem.nqn);
            for controller in controllers {
                let (host, used) = (&controller.host, reactors.keys_used(controller.id));
                let mode = listeners.by_port(controller.port).and_then(|own| tls.mode(own.key));
                let dropped =
                    used.dhchap.filter(|&own| dhchap.get(host).is_some_and(|keys| !keys.has(own)));
                review
                    .warnings
                    .extend(dropped.map(|key| warning(controller, format!("the key {key}"))));
                review.note_tls(controller, used, mode, tls_keys.get(host));
            }
        }
        review.warnings.dedup();
        review
    }

    fn note_tls(
        &mut self,
        controller: &ControllerView,
        used: KeysUsed,
        mode: Option<TlsMode>,
        keys: Option<&TlsKey>,
    ) {
        let ControllerView { host, peer, subsystem, .. } = controller;
        match used.tls.filter(|&own| keys.is_none_or(|keys| !keys.has(own))) {
            Some(key) => self.warnings.push(warning(controller, format!("the TLS key {key}"))),
            None if used.is_encrypted && mode.is_none() => {
                self.losses.push(format!(
                    "{host} at {} would lose TLS, and so its next connection to {subsystem}",
                    peer.ip()
                ));
            }
            None if !used.is_encrypted && (keys.is_some() || mode == Some(TlsMode::Required)) => {
                self.losses.push(format!(
                    "{host} at {} would lose its connection to {subsystem}, which has no TLS",
                    peer.ip()
                ));
            }
            None => {}
        }
    }
}

fn warning(
    ControllerView { host, peer, subsystem, .. }: &ControllerView,
    what: String,
) -> Diagnostic {
    let cause = format!(
        "{host} at {} has connected to {subsystem} with {what}, which will not admit it again",
        peer.ip()
    );
    Diagnostic::new(cause, "keep the old setting until that host has reconnected with the new one")
}
