//! The hosts that were last turned away, for `status` and the metrics.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use controller::Event;
use nvme::Nqn;

use crate::view::RefusedHost;

/// Hosts choose their names, so beyond this the one that was refused longest ago is forgotten.
const MOST_HOSTS: usize = 128;

/// An address, a host and a subsystem.
type Who = (IpAddr, Option<Nqn>, Option<Nqn>);

struct Refusal {
    count: u64,
    last: Duration,
    reason: String,
}

#[derive(Default)]
pub struct Refusals(BTreeMap<Who, Refusal>);

fn who(event: &Event) -> Who {
    (event.peer.ip(), event.host.clone(), event.subsystem.clone())
}

impl Refusals {
    pub fn refused(&mut self, event: &Event, now: Duration) {
        let count = 1 + self.0.get(&who(event)).map_or(0, |own| own.count);
        self.0.insert(who(event), Refusal { count, last: now, reason: event.reason.clone() });
        if self.0.len() > MOST_HOSTS {
            let oldest = self.0.iter().min_by_key(|(_, own)| own.last).map(|(who, _)| who.clone());
            self.0.remove(&oldest.expect("it is not empty"));
        }
    }

    pub fn connected(&mut self, event: &Event) {
        self.0.remove(&who(event));
        self.0.remove(&(event.peer.ip(), None, None));
    }

    pub fn view(&self, now: Duration) -> Vec<RefusedHost> {
        let view = |((address, host, subsystem), own): (&Who, &Refusal)| RefusedHost {
            address: *address,
            host: host.as_ref().map(Nqn::to_string),
            subsystem: subsystem.as_ref().map(Nqn::to_string),
            count: own.count,
            seconds_ago: now.saturating_sub(own.last).as_secs(),
            reason: own.reason.clone(),
        };
        self.0.iter().map(view).collect()
    }
}
