//! The board for one piece of blocking work, which takes effect at one instant.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use group::{Board, Change};

use super::cluster::{BOARD_OSD, Cluster, Keys};

/// What the work has asked for that takes effect later.
#[derive(Default)]
pub struct Sequel {
    pub lease: Option<Duration>,
    pub notifies: bool,
    pub needs_monitors: bool,
    pub fence: Option<usize>,
}

#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loses_request: bool,
    pub loses_answer: bool,
    pub refuses_changes: bool,
    pub lacks_monitors: bool,
}

pub struct Visit<'a> {
    client: usize,
    faults: Faults,
    state: Mutex<State<'a>>,
}

struct State<'a> {
    cluster: &'a mut Cluster,
    /// What the first read sees, so that anything can come between it and the second.
    earlier: Option<Keys>,
    sequel: Sequel,
}

impl<'a> Visit<'a> {
    pub fn new(cluster: &'a mut Cluster, client: usize, earlier: Keys, faults: Faults) -> Self {
        let state = State { cluster, earlier: Some(earlier), sequel: Sequel::default() };
        Self { client, faults, state: state.into() }
    }

    pub fn end(self) -> Sequel {
        self.state.into_inner().unwrap().sequel
    }

    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap()
    }

    fn reach_osd(&self) -> io::Result<()> {
        fail_if(self.faults.loses_request || !self.state().cluster.admits(self.client, BOARD_OSD))
    }

    fn reach_monitors(&self, fence: Option<usize>) -> io::Result<()> {
        let State { cluster, sequel, .. } = &mut *self.state();
        sequel.needs_monitors = true;
        fail_if(self.faults.loses_request || self.faults.lacks_monitors)?;
        cluster.clients[self.client].is_expelled |= cluster.is_fenced(self.client);
        fail_if(cluster.is_fenced(self.client))?;
        sequel.fence = fence;
        fail_if(self.faults.loses_answer)
    }
}

fn fail_if(fails: bool) -> io::Result<()> {
    if fails { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
}

impl Board for Visit<'_> {
    fn address(&self) -> String {
        self.client.to_string()
    }

    fn read(&self, prefix: &str) -> io::Result<BTreeMap<String, Vec<u8>>> {
        self.reach_osd()?;
        fail_if(self.faults.loses_answer)?;
        let mut state = self.state();
        let keys = state.earlier.take().unwrap_or_else(|| state.cluster.keys.clone());
        let found = keys.iter().filter(|(key, _)| key.starts_with(prefix));
        Ok(found.map(|(key, bytes)| (key.clone(), bytes.clone())).collect())
    }

    fn change(&self, change: &Change) -> io::Result<bool> {
        self.reach_osd()?;
        fail_if(self.faults.refuses_changes)?;
        let keys = &mut self.state().cluster.keys;
        let is_made = (change.expect.iter())
            .all(|(key, bytes)| keys.get(key).map_or(bytes.is_empty(), |own| own == bytes));
        if is_made {
            let keys = Arc::make_mut(keys);
            keys.extend(change.set.iter().cloned());
            keys.retain(|key, _| !change.remove.contains(key));
        }
        fail_if(self.faults.loses_answer).map(|()| is_made)
    }

    fn renew(&self, change: &Change, lease: Duration) -> io::Result<bool> {
        let is_made = self.change(change)?;
        self.state().sequel.lease = is_made.then_some(lease);
        Ok(is_made)
    }

    fn notify(&self) {
        self.state().sequel.notifies = true;
    }

    fn fence(&self, address: &str) -> io::Result<()> {
        self.reach_monitors(Some(address.parse().expect("an address is a number")))
    }

    fn learn_fences(&self) -> io::Result<()> {
        self.reach_monitors(None)
    }

    fn is_expelled(&self) -> bool {
        self.state().cluster.clients[self.client].is_expelled
    }
}
