//! A valid configuration.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use backend::{Spec, rbd};
use controller::{AnaState, Limits, Referral, TlsMode, Transport};
use engine::Rate;
use nvme::{Cntlid, Nqn, Nsid, TlsKey};
use uuid::Uuid;

use crate::{Location, identity};

pub const DEFAULT_PORT: u16 = 4420;
pub const DEFAULT_STATE_DIR: &str = "/var/lib/nvmeofd";

#[derive(Clone, Debug)]
pub struct Config {
    pub listeners: Vec<Listener>,
    pub subsystems: Vec<Subsystem>,
    pub referrals: Vec<Referral>,
    pub state_dir: PathBuf,
    pub engine: Engine,
    pub metrics: Option<SocketAddr>,
}

#[derive(Clone, Debug, Default)]
pub struct Engine {
    pub cpus: Option<Vec<usize>>,
    pub memory: Option<u64>,
    /// Off only for a device whose shared receive queues misbehave.
    pub no_shared_receives: bool,
    pub limits: Limits,
    pub location: Option<Location>,
}

/// What the file says of the engine beyond its [`Engine`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EngineOptions {
    /// After this long, a stalled store's commands get a path error. `None` is never.
    pub stall_timeout: Option<Duration>,
    /// The file gives this limit, so it does not follow the machine.
    pub own_max_controllers: bool,
    pub own_max_pending_queues: bool,
}

impl Default for EngineOptions {
    fn default() -> Self {
        // Linux waits 30 seconds for a command, and then resets its controller.
        let stall_timeout = Some(Duration::from_secs(20));
        Self { stall_timeout, own_max_controllers: false, own_max_pending_queues: false }
    }
}

/// The cluster that holds the RBD images.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ceph {
    pub config: PathBuf,
    /// Without `client.`.
    pub user: String,
    pub group: Option<Group>,
    /// This target's name in its group.
    pub name: Option<String>,
}

impl Default for Ceph {
    fn default() -> Self {
        Self { config: "/etc/ceph/ceph.conf".into(), user: "admin".into(), group: None, name: None }
    }
}

impl Ceph {
    pub fn settings(&self) -> rbd::Settings {
        let mut settings = rbd::Settings::new(self.config.clone(), self.user.clone());
        settings.leased = self.group.is_some();
        settings.group = self.group.as_ref().map(|own| format!("{}/{}", own.pool, own.name));
        settings
    }
}

/// Targets that name the same one act as one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// The Ceph pool that holds what they share.
    pub pool: String,
    pub name: String,
}

/// A folder or a Ceph pool in which the API makes volumes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Pool {
    pub name: String,
    /// For a Ceph pool, what [`rbd::path_of`] gives.
    pub path: PathBuf,
    /// Its volumes may add up to this many times the size of its file system.
    pub overcommit: f64,
    /// The targets of a group share it.
    pub grouped: bool,
    pub location: Option<Location>,
}

impl Pool {
    pub fn new(name: String, path: PathBuf) -> Self {
        Self { name, path, overcommit: 20.0, grouped: false, location: None }
    }
}

/// What the file says of TLS beyond its [`Listener`]s and [`Host`]s.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tls {
    listeners: BTreeMap<SocketAddr, TlsMode>,
    /// By subsystem and host.
    keys: BTreeMap<Nqn, BTreeMap<Nqn, TlsKey>>,
}

impl Tls {
    pub(crate) fn new(
        listeners: BTreeMap<SocketAddr, TlsMode>,
        keys: impl Iterator<Item = (Nqn, Nqn, TlsKey)>,
    ) -> Self {
        let mut tls = Self { listeners, keys: BTreeMap::new() };
        for (subsystem, host, key) in keys {
            tls.keys.entry(subsystem).or_default().insert(host, key);
        }
        tls
    }

    pub fn is_on(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// `None` if it is off.
    pub fn mode(&self, (transport, address): (Transport, SocketAddr)) -> Option<TlsMode> {
        self.listeners.get(&address).copied().filter(|_| transport == Transport::Tcp)
    }

    /// By host.
    pub fn keys(&self, subsystem: &Nqn) -> impl Iterator<Item = (&Nqn, &TlsKey)> {
        self.keys.get(subsystem).into_iter().flatten()
    }

    pub fn key(&self, subsystem: &Nqn, host: &Nqn) -> Option<&TlsKey> {
        self.keys.get(subsystem)?.get(host)
    }
}

/// The API's listener on TCP.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Api {
    pub address: SocketAddr,
    pub certificate_file: PathBuf,
    pub key_file: PathBuf,
    pub client_ca_file: PathBuf,
}

/// What the file says of how RDMA devices are used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RdmaOverrides(pub(crate) BTreeMap<(Option<String>, &'static str), bool>);

impl RdmaOverrides {
    /// An entry that names the device comes before one for every device.
    pub fn get(&self, device: &str, key: &'static str) -> Option<bool> {
        [Some(device.into()), None].into_iter().find_map(|name| self.0.get(&(name, key)).copied())
    }

    /// Each device that is named, once for each of its keys.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|(name, _)| name.as_deref())
    }
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub name: String,
    pub transport: Transport,
    pub address: SocketAddr,
    pub tos: Option<u8>,
    pub ana: BTreeMap<u32, AnaState>,
    pub location: Option<Location>,
}

pub fn transport_name(transport: Transport) -> &'static str {
    match transport {
        Transport::Rdma => "rdma",
        Transport::Tcp => "tcp",
    }
}

impl Listener {
    pub fn new(transport: Transport, address: SocketAddr) -> Self {
        let name = format!("{}:{address}", transport_name(transport));
        Self { name, transport, address, tos: None, ana: BTreeMap::new(), location: None }
    }

    /// What makes it the same listener across a reload.
    pub fn key(&self) -> (Transport, SocketAddr) {
        (self.transport, self.address)
    }
}

#[derive(Clone, Debug)]
pub struct Subsystem {
    pub nqn: Nqn,
    pub serial: String,
    pub model: String,
    /// Listeners by name; `None` is all of them.
    pub listeners: Option<Vec<String>>,
    /// `None` lets any host in.
    pub hosts: Option<Vec<Host>>,
    pub cntlids: RangeInclusive<u16>,
    pub namespaces: Vec<Namespace>,
    pub location: Option<Location>,
}

impl Subsystem {
    pub fn new(nqn: Nqn, hosts: Option<Vec<Host>>) -> Self {
        Self {
            serial: identity::serial(&nqn),
            nqn,
            model: "nvmeofd".into(),
            listeners: None,
            hosts,
            cntlids: 1..=Cntlid::MAX,
            namespaces: Vec::new(),
            location: None,
        }
    }

    pub fn is_on(&self, listener: &Listener) -> bool {
        self.listeners.as_ref().is_none_or(|names| names.contains(&listener.name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub rights: controller::Host,
    pub rate: Rate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Store {
    Path(Spec),
    Null { bytes: u64, block_size: u32 },
}

#[derive(Clone, Debug)]
pub struct Namespace {
    pub id: Nsid,
    pub store: Store,
    pub read_only: bool,
    pub shared: bool,
    pub uuid: Uuid,
    pub nguid: [u8; 16],
    pub eui64: [u8; 8],
    pub ana_group: u32,
    pub rate: Rate,
    pub location: Option<Location>,
}

/// What the file says of a namespace beyond its [`Namespace`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// `format: raw`.
    pub raw: bool,
    pub preallocate: bool,
    /// `passthrough: true`. A `/dev/ngXnY` is passed through without it.
    pub passthrough: bool,
    /// The file decides the UUID, by giving it or by naming an RBD image, so it is never renewed.
    pub own_uuid: bool,
    pub own_nguid: bool,
    /// The targets of a group serve it in turn.
    pub grouped: bool,
}

impl Namespace {
    pub fn new(subsystem: &Nqn, id: Nsid, store: Store) -> Self {
        let (read_only, shared) = match &store {
            Store::Path(spec) => (spec.read_only, spec.shared),
            Store::Null { .. } => (false, false),
        };
        Self {
            id,
            store,
            read_only,
            shared,
            uuid: identity::uuid(subsystem, id),
            nguid: identity::nguid(subsystem, id),
            eui64: [0; 8],
            ana_group: 1,
            rate: Rate::default(),
            location: None,
        }
    }
}

impl Config {
    pub fn namespaces(&self) -> impl Iterator<Item = (&Subsystem, &Namespace)> {
        self.subsystems.iter().flat_map(|subsystem| {
            subsystem.namespaces.iter().map(move |namespace| (subsystem, namespace))
        })
    }
}
