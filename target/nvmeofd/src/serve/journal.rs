//! Logs what hosts do, at a rate that they cannot use to flood the log.

use std::net::SocketAddr;

use config::printable;
use controller::{Event, EventKind};
use slog::{Logger, debug, info, o, warn};

use crate::view::Connections;

/// Lines of one kind that may come at once, and that are added each second.
const BURST: u32 = 200;
const PER_SECOND: u32 = 20;
const KINDS: usize = 5;

pub struct Journal {
    log: Logger,
    allowed: [u32; KINDS],
    dropped: u64,
    pub connections: Connections,
}

impl Journal {
    pub fn new(log: Logger) -> Self {
        Self { log, allowed: [BURST; KINDS], dropped: 0, connections: Connections::default() }
    }

    /// A connection that never reached Connect.
    pub fn refused(&mut self, peer: SocketAddr, reason: impl Into<String>) {
        self.write(Event {
            kind: EventKind::Refused,
            peer,
            host: None,
            subsystem: None,
            cntlid: None,
            reason: reason.into(),
        });
    }

    pub fn write(&mut self, event: Event) {
        match event.kind {
            EventKind::Connected => self.connections.accepted += 1,
            EventKind::Disconnected => self.connections.lost += 1,
            EventKind::Refused => self.connections.refused += 1,
            EventKind::Left | EventKind::Reservation => {}
        }
        let allowed = &mut self.allowed[event.kind as usize];
        let Some(left) = allowed.checked_sub(1) else { return self.dropped += 1 };
        *allowed = left;
        let name = |nqn: &Option<nvme::Nqn>| {
            nqn.as_ref().map_or("unknown".into(), |nqn| printable(nqn.as_str()))
        };
        let log = self.log.new(o!(
            "cntlid" => event.cntlid.map(|cntlid| cntlid.get()),
            "subsystem" => name(&event.subsystem),
            "address" => event.peer.to_string(),
            "host" => name(&event.host),
        ));
        let (reason, discovery) =
            (event.reason, event.subsystem.is_some_and(|nqn| nqn.is_discovery()));
        match event.kind {
            EventKind::Connected if discovery => debug!(log, "host connected"),
            EventKind::Connected => info!(log, "host connected"),
            EventKind::Left => info!(log, "host disconnected"; "reason" => reason),
            EventKind::Disconnected => warn!(log, "host disconnected"; "reason" => reason),
            EventKind::Refused => warn!(log, "host refused"; "reason" => reason),
            EventKind::Reservation => info!(log, "reservation changed"; "reason" => reason),
        }
    }

    pub fn each_second(&mut self) {
        self.allowed.iter_mut().for_each(|allowed| *allowed = BURST.min(*allowed + PER_SECOND));
        if self.dropped > 0 {
            warn!(self.log, "too many connection events to log"; "left_out" => std::mem::take(&mut self.dropped));
        }
    }
}
