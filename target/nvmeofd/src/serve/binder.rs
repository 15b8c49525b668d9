//! Binds listeners of both transports. One that cannot bind yet waits, and is tried again.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use config::{Config, Diagnostic};
use controller::{PortId, Transport};

use super::handshakes::Handshakes;
use super::journal::Journal;
use super::listeners::{Bound, Key, Listener, Listeners};
use super::rdma::Rdma;
use super::reactors::Reactors;
use super::tcp::{self, Acceptor};
use crate::doctor::Machine;
use crate::failure::{Failure, Refused};
use crate::shortage::Shortages;
use crate::workers::Workers;

/// The kernel cuts it down to net.core.somaxconn.
const BACKLOG: i32 = 1 << 20;

pub struct Binder {
    listeners: Rc<Listeners>,
    rdma: Rc<Rdma>,
    reactors: Rc<Reactors>,
    journal: Rc<Journal>,
    shortages: Rc<Shortages>,
    handshakes: Rc<Handshakes>,
    /// The addresses are a successor's to take.
    has_let_go: Cell<bool>,
}

impl Binder {
    pub fn new(
        listeners: &Rc<Listeners>,
        rdma: &Rc<Rdma>,
        reactors: &Rc<Reactors>,
        journal: &Rc<Journal>,
        workers: &Workers,
    ) -> Self {
        Self {
            listeners: listeners.clone(),
            rdma: rdma.clone(),
            reactors: reactors.clone(),
            journal: journal.clone(),
            shortages: workers.shortages().clone(),
            handshakes: Handshakes::new(reactors, journal, workers).into(),
            has_let_go: false.into(),
        }
    }

    /// Binds the listeners of `config` that are not here yet. With `strict`, none may wait.
    pub fn bind_new(
        &self,
        config: &Config,
        strict: bool,
    ) -> Result<Vec<(Listener, Bound)>, Refused> {
        let (old, mut new) = (self.listeners.all(), Vec::new());
        let taken = |id: &u16| old.iter().any(|listener| listener.port.0 == *id);
        let mut free_ports = (1..).filter(|id| !taken(id)).map(PortId);
        for wanted in &config.listeners {
            let key = wanted.key();
            if self.listeners.get(key).is_some() {
                continue;
            }
            let port = free_ports.next().expect("there are fewer listeners than IDs");
            let listener = Listener { key, port, tos: wanted.tos, drained: false };
            let bound = self.bind(listener).or_else(|error| {
                let diagnostic = explain(key, &error).at(wanted.location.clone());
                if !strict && may_wait(key, error.kind(), &old) {
                    return Ok(waiting(&diagnostic));
                }
                let failure = Failure::from(diagnostic).at_run_time();
                Err(Refused { failure, in_use: error.kind() == ErrorKind::AddrInUse })
            })?;
            new.push((listener, bound));
        }
        Ok(new)
    }

    /// Closes every listener. Their connections stay.
    pub fn let_go(&self) {
        self.has_let_go.set(true);
        self.listeners.unbind_all("it is being handed to the new program");
    }

    pub fn take_back(&self) {
        self.has_let_go.set(false);
        self.retry_waiting();
    }

    pub fn retry_waiting(&self) {
        if self.has_let_go.get() {
            return;
        }
        for listener @ Listener { key, .. } in self.listeners.waiting() {
            let bound = self.bind(listener).unwrap_or_else(|error| waiting(&explain(key, &error)));
            self.listeners.set_bound(key, bound);
        }
    }

    fn bind(&self, listener: Listener) -> io::Result<Bound> {
        let Listener { key: (transport, address), port, tos, .. } = listener;
        if transport == Transport::Rdma {
            return self.rdma.listen(address).map(Bound::Rdma);
        }
        let socket = tcp::listen(address, tos, BACKLOG)?;
        let (reactors, journal) = (self.reactors.clone(), self.journal.clone());
        Ok(Bound::Tcp(Acceptor::new(
            socket,
            port,
            reactors,
            journal,
            self.shortages.clone(),
            self.handshakes.clone(),
        )))
    }
}

fn may_wait((transport, address): Key, error: ErrorKind, old: &[Listener]) -> bool {
    let ip = address.ip();
    let absent = !ip.is_unspecified()
        && !ip.is_loopback()
        && Machine::this().interfaces.iter().all(|(_, own)| *own != ip);
    // The port may be held by a listener that this same change removes.
    let ours = old.iter().any(|own| (own.key.0, own.key.1.port()) == (transport, address.port()));
    absent || error == ErrorKind::AddrNotAvailable || ours && error == ErrorKind::AddrInUse
}

fn waiting(diagnostic: &Diagnostic) -> Bound {
    Bound::Waiting(format!("{}; {}", diagnostic.cause, diagnostic.cure))
}

fn explain((transport, address): Key, error: &io::Error) -> Diagnostic {
    let finding = || Machine::this().address(transport, address.ip()).into_error();
    let cure = match error.raw_os_error().unwrap_or(0) {
        libc::EADDRNOTAVAIL | libc::ENODEV => match finding() {
            Some(diagnostic) => return diagnostic,
            None => {
                "load the connection manager with `modprobe rdma_ucm`, and check that the interface is up"
            }
        },
        libc::EADDRINUSE => {
            "stop the target that has it (nvmet, SPDK or another nvmeofd), or choose another port"
        }
        libc::EACCES | libc::EPERM => {
            "use a port above 1023, and give this user access to /dev/infiniband"
        }
        libc::ENOMEM => {
            "raise the locked-memory limit (`ulimit -l`, LimitMEMLOCK=infinity), or lower engine.memory"
        }
        _ => "`nvmeofd doctor` may find the cause",
    };
    Diagnostic::new(format!("cannot listen on {address}: {error}"), cure)
}
