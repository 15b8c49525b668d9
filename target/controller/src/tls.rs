//! What TLS means for who may connect.

use nvme::tls::PskIdentity;
use nvme::{Fingerprint, Nqn, Qid, Secret};

use crate::action::{ControllerId, QueueId};
use crate::auth::transaction::Concatenation;
use crate::connections::Connections;
use crate::controller::Controller;
use crate::served::Served;

/// Each may cost a handshake's first step, so this bounds what a hello costs.
const MOST_SECRETS: usize = 32;

/// The keys that an identity may stand for, the newest first.
pub fn secrets(served: &Served, connections: &Connections, identity: &PskIdentity) -> Vec<Secret> {
    let (subsystem, host, mut secrets) = (&identity.subsystem, &identity.host, Vec::new());
    let all = match identity.is_generated {
        true => connections.generated_keys.of(subsystem, host),
        false => served.encryption.secrets(subsystem, host),
    };
    for secret in all {
        if secrets.len() < MOST_SECRETS && !secrets.contains(secret) {
            secrets.push(secret.clone());
        }
    }
    secrets
}

/// Returns whether the queue may serve only to make a key. The error is for the operator.
pub fn check_connect(
    served: &Served,
    connections: &Connections,
    (queue, qid): (QueueId, Qid),
    (subsystem, host): (&Nqn, &Nqn),
) -> Result<bool, &'static str> {
    let (queue, encryption) = (connections.queue(queue), &served.encryption);
    let Some(channel) = queue.channel() else {
        return match encryption.is_required(queue.origin().port, subsystem, host) {
            false => Ok(false),
            true if qid == Qid::ADMIN && may_make_key(served, subsystem, host) => Ok(true),
            true if encryption.key(subsystem, host).is_some() => Err(
                "the host has a TLS key, and came in the clear; connect it over TCP with `--tls`",
            ),
            true => Err(
                "the listener requires TLS; give the host a `tls_key_file`, and connect it with `--tls`",
            ),
        };
    };
    if (&channel.subsystem, &channel.host) != (subsystem, host) {
        return Err("Connect names another host or subsystem than its TLS key does");
    }
    let is_current = match channel.is_generated {
        true => has_dhchap_key(served, subsystem, host, channel.key),
        false => {
            encryption.secrets(subsystem, host).iter().any(|own| own.fingerprint() == channel.key)
        }
    };
    is_current.then_some(false).ok_or("its TLS key has just been removed")
}

/// Whether an authentication on this queue may make a key, or must.
pub fn concatenation(served: &Served, connections: &Connections, queue: QueueId) -> Concatenation {
    let queue = connections.queue(queue);
    match queue.binding() {
        Some((id, Qid::ADMIN)) if served.encryption.ports.contains_key(&queue.origin().port) => {
            match lacks_tls(served, connections, connections.controller(id)) {
                true => Concatenation::Required,
                false => Concatenation::Allowed,
            }
        }
        _ => Concatenation::Refused,
    }
}

/// Whether a change has left a controller in the clear that may not be.
pub fn must_go(served: &Served, connections: &Connections, controller: &Controller) -> bool {
    let (id, exchange) = (controller.id(), connections.admin_queue(controller.id()).exchange());
    let is_making_key = may_make_key(served, controller.subsystem(), controller.host())
        && !connections.has_io_queues(id)
        && (exchange.key().is_none() || exchange.has_generated());
    lacks_tls(served, connections, controller) && !is_making_key
}

/// All of a controller's queues are encrypted, or none.
pub fn matches(connections: &Connections, controller: ControllerId, queue: QueueId) -> bool {
    connections.admin_queue(controller).channel().is_some()
        == connections.queue(queue).channel().is_some()
}

/// Drops what a change to this subsystem has left without a use.
pub fn forget_keys(served: &mut Served, connections: &mut Connections, subsystem: &Nqn) {
    connections
        .generated_keys
        .retain(subsystem, |host, key| has_dhchap_key(served, subsystem, host, key));
    if !served.subsystems().contains_key(subsystem) {
        served.encryption.keys.remove(subsystem);
    }
}

fn lacks_tls(served: &Served, connections: &Connections, controller: &Controller) -> bool {
    served.encryption.is_required(
        controller.origin().port,
        controller.subsystem(),
        controller.host(),
    ) && connections.admin_queue(controller.id()).channel().is_none()
}

fn may_make_key(served: &Served, subsystem: &Nqn, host: &Nqn) -> bool {
    served.subsystem(subsystem).hosts().needs_authentication(host)
        && served.encryption.key(subsystem, host).is_none()
}

fn has_dhchap_key(served: &Served, subsystem: &Nqn, host: &Nqn, key: Fingerprint) -> bool {
    let host = served.subsystems().get(subsystem).and_then(|own| own.hosts().get(host));
    host.and_then(|own| own.dhchap_key.as_ref()).is_some_and(|own| own.has(key))
}
