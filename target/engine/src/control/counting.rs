//! Gathers the reactors' counters.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use backend::Store;
use controller::{Health, StoreId, Ticket, Time};

use super::output::{Output, Snapshot, Task};
use super::reactors::Reactors;
use super::stores::Stores;
use crate::message::{Count, Message};
use crate::platform::Platform;
use crate::stats::PoolUsage;

/// A reactor's time for each store of a SMART log is a small part of this pause after it.
const PAUSE_PER_STORE: Time = Time::from_micros(3);
/// Fewer stores need no pause.
const FEW_STORES: usize = 64;

/// A SMART log that waits, with the stores that it covers.
type Query = (Ticket, Vec<StoreId>);

#[derive(Default)]
pub struct Counting {
    under_way: BTreeMap<u64, Gathering>,
    last_number: u64,
    /// One gathering at a time is for SMART logs, and the next serves all who asked meanwhile.
    queries: Vec<Query>,
    queries_from: Time,
}

struct Gathering {
    snapshot: Snapshot,
    reactors: usize,
    queries: Vec<Query>,
}

impl Counting {
    /// For every flow, or for these stores.
    pub fn start<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        stores: Option<Arc<[StoreId]>>,
    ) -> u64 {
        self.last_number += 1;
        let (number, (snapshot, queries)) = (self.last_number, Default::default());
        self.under_way.insert(number, Gathering { snapshot, reactors: reactors.count(), queries });
        reactors.send_all(|| Message::Count(number, stores.clone()));
        number
    }

    pub fn query(&mut self, ticket: Ticket, stores: Vec<StoreId>) {
        self.queries.push((ticket, stores));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Some(self.queries_from).filter(|&from| !self.queries.is_empty() && from != Time::MAX)
    }

    pub fn start_queries<P: Platform>(&mut self, reactors: &mut Reactors<P>, now: Time) {
        if self.next_deadline().is_none_or(|from| from > now) {
            return;
        }
        let mut queries = std::mem::take(&mut self.queries);
        queries.sort_by(|(_, own), (_, other)| own.cmp(other));
        let alike = queries.chunk_by(|(_, own), (_, other)| own == other);
        let stores: BTreeSet<_> = alike.flat_map(|alike| &alike[0].1).copied().collect();
        let number = self.start(reactors, Some(stores.into_iter().collect()));
        self.under_way.entry(number).and_modify(|own| own.queries = queries);
        self.queries_from = Time::MAX;
    }

    /// Takes one reactor's answer. The last has outputs.
    pub fn add(
        &mut self,
        (number, counts, usage): (u64, Vec<Count>, PoolUsage),
        stores: &Stores,
        now: Time,
    ) -> Vec<Output> {
        let Entry::Occupied(mut entry) = self.under_way.entry(number) else { return Vec::new() };
        let Gathering { snapshot, reactors, .. } = entry.get_mut();
        for (controller, store, counters) in counts {
            snapshot.volumes.entry(store).or_default().add(&counters);
            if let Some(controller) = controller {
                snapshot.controllers.entry((controller, store)).or_default().add(&counters);
            }
        }
        snapshot.reactors.push(usage);
        if snapshot.reactors.len() < *reactors {
            return Vec::new();
        }
        let Gathering { snapshot, queries, .. } = entry.remove();
        if queries.is_empty() {
            return vec![Output::Counted(number, snapshot)];
        }
        let (mut outputs, mut covered) = (Vec::new(), 0);
        for alike in queries.chunk_by(|(_, own), (_, other)| own == other) {
            let (sum, devices) = health(stores.get(alike[0].1.iter().copied()), &snapshot);
            let task = |&(ticket, _): &Query| Task::Health(ticket, sum.clone(), devices.clone());
            outputs.extend(alike.iter().map(task).map(Output::Task));
            covered += alike[0].1.len();
        }
        self.queries_from = now + PAUSE_PER_STORE * covered.saturating_sub(FEW_STORES) as u32;
        outputs
    }
}

/// A device's own figures stand in for ours, so those are kept apart.
fn health(stores: Vec<Arc<Store>>, snapshot: &Snapshot) -> (Health, Vec<(Arc<Store>, Health)>) {
    let (mut sum, mut devices) = (Health::default(), Vec::new());
    for store in stores {
        let ours = snapshot.volumes.get(&store.id).map(|counters| Health {
            read_commands: counters.reads,
            write_commands: counters.writes,
            read_bytes: counters.read_bytes,
            written_bytes: counters.written_bytes,
            media_errors: counters.media_errors,
            device_logs: Vec::new(),
        });
        let ours = ours.unwrap_or_default();
        if store.has_smart_log() { devices.push((store, ours)) } else { sum.add(ours) }
    }
    (sum, devices)
}
