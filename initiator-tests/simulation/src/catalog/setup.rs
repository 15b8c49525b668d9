//! The computer, the operator's configuration, and the oracles that watch over both.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backend::{Cache, Spec};
use config::{Config, Loaded, Namespace, Store, Subsystem};
use fastrand::Rng;
use nvme::Nsid;

use super::computer::SharedComputer;
use super::data_oracle::DataOracle;
use super::disks::LOCKED;
use super::folder::STATE;
use super::namespace_oracle::NamespaceOracle;
use crate::disk::BLOCK;

/// Each namespace's path and blocks, by its ID.
pub type Wishes = BTreeMap<u32, (PathBuf, usize)>;

pub struct Setup {
    pub computer: SharedComputer,
    /// What the next start would read.
    pub wishes: RefCell<Wishes>,
    pub data: RefCell<DataOracle>,
    pub namespaces: RefCell<NamespaceOracle>,
    /// What the operator has done to stores and their disks.
    pub accidents: Cell<u64>,
    /// Since when the running target has had a state folder that takes its list of faults.
    pub folder_sound_since: Cell<Duration>,
}

impl Setup {
    pub fn new(rng: Rng) -> Self {
        let (wishes, data, namespaces, accidents, folder_sound_since) = Default::default();
        let computer = SharedComputer::new(rng);
        Self { computer, wishes, data, namespaces, accidents, folder_sound_since }
    }

    pub fn count(&self, event: &'static str) {
        self.computer.get().count(event);
    }

    pub fn serving(&self, nsid: u32) -> Option<controller::StoreId> {
        self.namespaces.borrow_mut().get(nsid).serving
    }

    /// It is there only to make one reload fail, and would keep the target from starting.
    pub fn give_up_locked_file(&self) {
        self.wishes.borrow_mut().retain(|_, (path, _)| path != Path::new(LOCKED));
    }

    /// Lets go of what was promised of each store that `confirm` is at work on.
    pub fn heed_confirmations(&self) {
        let (computer, namespaces) = (self.computer.get(), self.namespaces.borrow());
        let confirming = namespaces.namespaces.values().filter(|expected| expected.confirming);
        for store in confirming.filter_map(|expected| expected.serving) {
            self.data.borrow_mut().confirmed(computer.disks.handles[&store].inode);
        }
    }
}

pub fn configuration(wishes: &Wishes) -> Loaded {
    let mut subsystem = Subsystem::new(wire::NQN.parse().unwrap(), None);
    for (&nsid, (path, blocks)) in wishes {
        let spec = Spec {
            path: path.clone(),
            size: Some((blocks * BLOCK) as u64),
            block_size: None,
            cache: Cache::Auto,
            read_only: false,
            shared: false,
        };
        let namespace = Namespace::new(&subsystem.nqn, Nsid::new(nsid).unwrap(), Store::Path(spec));
        subsystem.namespaces.push(namespace);
    }
    let (listeners, referrals, engine, metrics) = Default::default();
    let (subsystems, state_dir) = (vec![subsystem], STATE.into());
    Config { listeners, subsystems, referrals, state_dir, engine, metrics }.into()
}
