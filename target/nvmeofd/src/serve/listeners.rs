//! The listeners of the configuration in force. Discovery never names one that is waiting, since a
//! host would wait for it too.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;

use config::{Config, printable, transport_name};
use controller::{PortId, Transport};
use slog::{Logger, info, warn};
use verbs::{Id, IdKey};

use super::reactors::Reactors;
use super::tcp::Acceptor;

pub type Key = (Transport, SocketAddr);

pub enum Bound {
    Rdma(Id),
    Tcp(Acceptor),
    /// It cannot bind yet, for this reason.
    Waiting(String),
}

/// What a listener is, apart from its socket.
#[derive(Clone, Copy)]
pub struct Listener {
    pub key: Key,
    pub port: PortId,
    pub tos: Option<u8>,
    pub drained: bool,
}

pub struct Listeners {
    reactors: Rc<Reactors>,
    log: Logger,
    all: RefCell<BTreeMap<Key, (Listener, Bound)>>,
}

impl Listeners {
    pub fn new(reactors: &Rc<Reactors>, log: &Logger) -> Self {
        Self { reactors: reactors.clone(), log: log.clone(), all: RefCell::default() }
    }

    pub fn all(&self) -> Vec<Listener> {
        self.select(|_, _| true)
    }

    pub fn waiting(&self) -> Vec<Listener> {
        self.select(|_, bound| matches!(bound, Bound::Waiting(_)))
    }

    pub fn get(&self, key: Key) -> Option<Listener> {
        self.all.borrow().get(&key).map(|&(listener, _)| listener)
    }

    pub fn by_port(&self, port: PortId) -> Option<Listener> {
        self.select(|listener, _| listener.port == port).pop()
    }

    pub fn by_rdma_id(&self, key: IdKey) -> Option<Listener> {
        self.select(|_, bound| matches!(bound, Bound::Rdma(id) if id.key() == key)).pop()
    }

    pub fn why_waiting(&self, key: Key) -> Option<String> {
        match self.all.borrow().get(&key)? {
            (_, Bound::Waiting(why)) => Some(why.clone()),
            _ => None,
        }
    }

    pub fn rdma_device(&self, key: Key) -> Option<String> {
        match self.all.borrow().get(&key)? {
            (_, Bound::Rdma(id)) => id.device_name(),
            _ => None,
        }
    }

    /// Keeps the listeners of `config`, with the `new` ones, and closes the rest.
    pub fn adopt(&self, config: &Config, new: Vec<(Listener, Bound)>) {
        let new: BTreeMap<_, _> = new.into_iter().map(|entry| (entry.0.key, entry)).collect();
        new.iter().for_each(|(&key, (_, bound))| self.log(key, bound));
        let mut candidates = self.all.take();
        candidates.extend(new);
        for wanted in &config.listeners {
            let Some((listener, bound)) = candidates.remove(&wanted.key()) else { continue };
            if listener.tos != wanted.tos
                && let Bound::Tcp(acceptor) = &bound
            {
                let _ = acceptor.set_tos(wanted.address, wanted.tos);
            }
            let listener = Listener { tos: wanted.tos, ..listener };
            self.all.borrow_mut().insert(listener.key, (listener, bound));
        }
        self.hide_waiting();
    }

    /// A listener that goes on waiting is logged only the first time.
    pub fn set_bound(&self, key: Key, new: Bound) {
        if let Some((_, bound)) = self.all.borrow_mut().get_mut(&key) {
            if !matches!((&*bound, &new), (Bound::Waiting(_), Bound::Waiting(_))) {
                self.log(key, &new);
            }
            *bound = new;
        }
        self.hide_waiting();
    }

    pub fn set_drained(&self, key: Key, drained: bool) -> Option<PortId> {
        let mut all = self.all.borrow_mut();
        let (listener, _) = all.get_mut(&key)?;
        listener.drained = drained;
        Some(listener.port)
    }

    /// Discovery goes on naming them, since another process is about to listen there.
    pub fn unbind_all(&self, why: &str) {
        self.all
            .borrow_mut()
            .values_mut()
            .for_each(|(_, bound)| *bound = Bound::Waiting(why.into()));
    }

    pub fn close_all(&self) {
        self.all.take();
    }

    fn select(&self, wanted: impl Fn(&Listener, &Bound) -> bool) -> Vec<Listener> {
        let all = self.all.borrow();
        let selected = all.values().filter(|(listener, bound)| wanted(listener, bound));
        selected.map(|&(listener, _)| listener).collect()
    }

    fn hide_waiting(&self) {
        let ports = self.waiting().iter().map(|listener| listener.port).collect();
        self.reactors.ask(|control| control.target.set_waiting_ports(ports));
    }

    fn log(&self, (transport, address): Key, bound: &Bound) {
        let (transport, address) = (transport_name(transport), address.to_string());
        match bound {
            Bound::Waiting(why) => warn!(self.log, "listener is waiting";
                "transport" => transport, "address" => address, "reason" => printable(why)),
            _ => info!(self.log, "listening"; "transport" => transport, "address" => address),
        }
    }
}
