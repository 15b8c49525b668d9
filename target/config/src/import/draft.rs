//! What the source serves, in terms that are the same for every source.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use controller::{AnaState, Transport};

use super::notes::Notes;
use super::source::Node;
use crate::{DEFAULT_PORT, transport_name};

pub const NEEDS_TLS: &str = "it requires TLS; add it with `tls: required`, and its keys";
pub const RESERVATIONS: &str = "the reservations that hosts hold; they must register again";
pub const HASHES: &[&str] = &["sha256", "sha384", "sha512"];
pub const GROUPS: &[&str] = &["ffdhe2048", "ffdhe3072", "ffdhe4096", "ffdhe6144", "ffdhe8192"];

#[derive(Default)]
pub struct Draft {
    /// Where discovery answers, besides the routes to subsystems.
    pub discovery: Vec<Endpoint>,
    pub subsystems: Vec<Subsystem>,
    pub referrals: Vec<Endpoint>,
    pub notes: Notes,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub transport: Transport,
    pub address: SocketAddr,
}

/// The state of each ANA group on each listener.
pub type Listeners = BTreeMap<Endpoint, BTreeMap<u64, AnaState>>;

#[derive(Default)]
pub struct Subsystem {
    pub nqn: String,
    pub serial: Option<String>,
    pub model: Option<String>,
    pub cntlid_min: Option<u64>,
    pub cntlid_max: Option<u64>,
    pub any_host: bool,
    pub hosts: Vec<Host>,
    pub routes: BTreeMap<Endpoint, States>,
    pub namespaces: Vec<Namespace>,
}

/// The ANA states of one subsystem on one listener.
#[derive(Clone, Default, PartialEq)]
pub struct States {
    pub groups: BTreeMap<u64, AnaState>,
    pub others: AnaState,
}

#[derive(Default)]
pub struct Host {
    pub nqn: String,
    pub key: Option<Key>,
    pub ctrl_key: Option<Key>,
    pub hash: Option<String>,
    pub group: Option<String>,
    /// `None` is all of them.
    pub namespaces: Option<Vec<u64>>,
}

/// Where a key is kept. The key itself is never held.
pub struct Key {
    /// What the source calls it. It is not shown, as it could be the key itself.
    pub name: String,
    pub file: Option<String>,
}

#[derive(Default)]
pub struct Namespace {
    pub id: u64,
    pub disk: Disk,
    pub uuid: Option<u128>,
    pub nguid: Option<u128>,
    pub eui64: Option<u128>,
    pub ana_group: u64,
    /// The hosts that see it, if it is masked.
    pub only_for: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Disk {
    pub store: Store,
    pub block_size: BlockSize,
    pub read_only: bool,
    pub buffered: bool,
    pub iops: Option<u64>,
    pub mebibytes_per_second: Option<u64>,
    /// Why it is left out. It is served if there is no reason.
    pub obstacles: Vec<String>,
    /// No entry would serve it as it was, so none is offered.
    pub unservable: bool,
}

#[derive(Default)]
pub enum Store {
    Path(String),
    Null {
        bytes: u64,
    },
    /// The user has to supply a path.
    #[default]
    Missing,
}

/// As hosts see it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum BlockSize {
    Bytes(u64),
    OfTheDevice,
    #[default]
    Unknown,
}

impl Endpoint {
    /// Reads an address in the form that both targets use. `role` is what a note calls it.
    pub fn read(address: Node, role: &str, notes: &mut Notes) -> Option<Self> {
        let [transport, ip, port] =
            ["trtype", "traddr", "trsvcid"].map(|key| address.get(key).word());
        // The address shows its own family.
        address.get("adrfam").dismiss();
        let mut refuse = |reason| {
            let words = ["the", &transport, role, &ip, &port];
            let words = words.into_iter().filter(|word| !word.is_empty());
            notes.add(words.collect::<Vec<_>>().join(" "), reason);
            None
        };
        let transport = match transport.as_str() {
            "rdma" => Transport::Rdma,
            "tcp" => Transport::Tcp,
            _ => return refuse("only RDMA and TCP are served"),
        };
        let port = if port.is_empty() { Ok(DEFAULT_PORT) } else { port.parse() };
        match (ip.trim_matches(['[', ']']).parse::<IpAddr>(), port) {
            (Ok(ip), Ok(port @ 1..)) => Some(Self { transport, address: (ip, port).into() }),
            _ => refuse("this is not a plain IP address and a port; add it as one"),
        }
    }
}

/// What notes call it.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", transport_name(self.transport), self.address)
    }
}

impl States {
    pub fn of(&self, group: u64) -> AnaState {
        self.groups.get(&group).copied().unwrap_or(self.others)
    }
}

/// A state that we lack keeps hosts off the path, as it did.
pub fn ana_state(node: Node, subject: impl fmt::Display, notes: &mut Notes) -> AnaState {
    match node.word().replace('-', "_").as_str() {
        "optimized" => AnaState::Optimized,
        "non_optimized" => AnaState::NonOptimized,
        "inaccessible" => AnaState::Inaccessible,
        other => {
            notes.add(subject, format!("the ANA state `{other}`, which becomes `inaccessible`"));
            AnaState::Inaccessible
        }
    }
}

impl Namespace {
    pub fn is_served(&self) -> bool {
        self.disk.obstacles.is_empty()
    }
}

pub fn namespace_title(nqn: &str, id: u64) -> String {
    format!("{nqn} namespace {id}")
}

impl Disk {
    pub fn leave_out(&mut self, reason: impl Into<String>) {
        self.obstacles.push(reason.into());
    }

    pub fn rule_out(&mut self, reason: impl Into<String>) {
        self.leave_out(reason);
        self.unservable = true;
    }
}
