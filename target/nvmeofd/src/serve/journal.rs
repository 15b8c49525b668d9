//! Logs what hosts do, at a rate that they cannot use to flood the log.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;

use config::printable;
use controller::{Event, EventKind};
use engine::monotonic;
use slog::{Logger, debug, info, o, warn};

use super::refusals::Refusals;
use crate::view::{Connections, RefusedHost};

/// Lines of one kind that may come at once, and that are added each second.
const BURST: u32 = 200;
const PER_SECOND: u32 = 20;
const KINDS: usize = 5;

pub struct Journal {
    log: Logger,
    allowed: [Cell<u32>; KINDS],
    dropped: Cell<u64>,
    connections: Cell<Connections>,
    refusals: RefCell<Refusals>,
}

impl Journal {
    pub fn new(log: Logger) -> Self {
        let allowed = [BURST; KINDS].map(Cell::new);
        Self {
            log,
            allowed,
            dropped: Cell::new(0),
            connections: Cell::default(),
            refusals: RefCell::default(),
        }
    }

    /// Counts every event, logged or not.
    pub fn connections(&self) -> Connections {
        self.connections.get()
    }

    pub fn refused_hosts(&self) -> Vec<RefusedHost> {
        self.refusals.borrow().view(monotonic())
    }

    /// A connection that never reached Connect.
    pub fn refused(&self, peer: SocketAddr, reason: impl Into<String>) {
        self.write(Event {
            kind: EventKind::Refused,
            peer,
            host: None,
            subsystem: None,
            cntlid: None,
            reason: reason.into(),
        });
    }

    pub fn write(&self, event: Event) {
        let mut connections = self.connections.get();
        match event.kind {
            EventKind::Connected => {
                connections.accepted += 1;
                self.refusals.borrow_mut().connected(&event);
            }
            EventKind::Disconnected => connections.lost += 1,
            EventKind::Refused => {
                connections.refused += 1;
                self.refusals.borrow_mut().refused(&event, monotonic());
            }
            EventKind::Left | EventKind::Reservation => {}
        }
        self.connections.set(connections);
        let allowed = &self.allowed[event.kind as usize];
        match allowed.get().checked_sub(1) {
            Some(left) => {
                allowed.set(left);
                self.log(event);
            }
            None => self.dropped.set(self.dropped.get() + 1),
        }
    }

    fn log(&self, event: Event) {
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

    pub fn each_second(&self) {
        self.allowed.iter().for_each(|allowed| allowed.set(BURST.min(allowed.get() + PER_SECOND)));
        if let dropped @ 1.. = self.dropped.take() {
            warn!(self.log, "too many connection events to log"; "left_out" => dropped);
        }
    }
}
