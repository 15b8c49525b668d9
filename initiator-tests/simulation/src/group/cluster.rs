//! Ceph at its least helpful: an OSD learns of a fence only from a client that knows of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

pub const OSDS: usize = 4;
pub const BOARD_OSD: usize = 0;
pub const RECORDS_OSD: usize = 1;
/// Of each image.
pub const OBJECTS: usize = 2;

/// Tells one write from another, and orders them as they must land.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    /// The roster's generation when its store was opened.
    pub tenure: u64,
    pub serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Disk {
    /// What hosts take it for. It stays when a volume gets a new image.
    pub identity: u64,
    pub image: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Record {
    pub version: u64,
    pub volume: Option<(Uuid, Disk)>,
}

pub type Keys = Arc<BTreeMap<String, Vec<u8>>>;

#[derive(Default)]
pub struct Client {
    /// How many of the fences it knows of.
    pub epoch: usize,
    pub is_expelled: bool,
}

#[derive(Default)]
pub struct Cluster {
    pub keys: Keys,
    /// By the volume's name.
    pub records: BTreeMap<String, Record>,
    /// By image and position.
    pub objects: BTreeMap<(u64, usize), Stamp>,
    /// By address.
    pub clients: Vec<Client>,
    /// The clients that are fenced, in order.
    pub blocklist: Vec<usize>,
    osd_epochs: [usize; OSDS],
}

impl Disk {
    pub fn osd(self, object: usize) -> usize {
        (self.image as usize + object) % OSDS
    }
}

impl Cluster {
    pub fn connect(&mut self) -> usize {
        self.clients.push(Client { epoch: self.blocklist.len(), is_expelled: false });
        self.clients.len() - 1
    }

    pub fn is_fenced(&self, client: usize) -> bool {
        self.blocklist.contains(&client)
    }

    pub fn fence(&mut self, client: usize) {
        if !self.is_fenced(client) {
            self.blocklist.push(client);
        }
    }

    /// Whether the OSD takes an operation of this client.
    pub fn admits(&mut self, client: usize, osd: usize) -> bool {
        let (own, epoch) = (&mut self.clients[client], &mut self.osd_epochs[osd]);
        *epoch = own.epoch.max(*epoch);
        own.is_expelled |= self.blocklist[..*epoch].contains(&client);
        !self.blocklist[..*epoch].contains(&client)
    }
}
