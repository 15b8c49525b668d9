//! Gathers the reactors' counters.

use std::collections::BTreeMap;
use std::sync::Arc;

use backend::Store;
use controller::{Health, StoreId, Ticket};

use super::output::{Output, Snapshot, Task};
use super::reactors::Reactors;
use super::stores::Stores;
use crate::message::{Count, Message};
use crate::platform::Platform;
use crate::stats::PoolUsage;

#[derive(Default)]
pub struct Counting {
    under_way: BTreeMap<u64, Gathering>,
    last_number: u64,
}

struct Gathering {
    snapshot: Snapshot,
    reactors: usize,
    /// If it is for a SMART log.
    health: Option<(Ticket, Vec<StoreId>)>,
}

impl Counting {
    pub fn start<P: Platform>(
        &mut self,
        reactors: &mut Reactors<P>,
        health: Option<(Ticket, Vec<StoreId>)>,
    ) -> u64 {
        self.last_number += 1;
        let (number, snapshot) = (self.last_number, Snapshot::default());
        self.under_way.insert(number, Gathering { snapshot, reactors: reactors.count(), health });
        reactors.send_all(|| Message::Count(number));
        number
    }

    /// Takes one reactor's answer. The last has an output.
    pub fn add(
        &mut self,
        number: u64,
        counts: Vec<Count>,
        usage: PoolUsage,
        stores: &Stores,
    ) -> Option<Output> {
        let Gathering { snapshot, reactors, .. } = self.under_way.get_mut(&number)?;
        for (controller, store, counters) in counts {
            snapshot.volumes.entry(store).or_default().add(&counters);
            if let Some(controller) = controller {
                snapshot.controllers.entry((controller, store)).or_default().add(&counters);
            }
        }
        snapshot.reactors.push(usage);
        if snapshot.reactors.len() < *reactors {
            return None;
        }
        let whole = self.under_way.remove(&number)?;
        Some(match whole.health {
            Some((ticket, ids)) => Output::Task(health(ticket, stores.get(ids), &whole.snapshot)),
            None => Output::Counted(number, whole.snapshot),
        })
    }
}

/// A device's own figures stand in for ours, so those are kept apart.
fn health(ticket: Ticket, stores: Vec<Arc<Store>>, snapshot: &Snapshot) -> Task {
    let (mut sum, mut devices) = (Health::default(), Vec::new());
    for store in stores {
        let counters = snapshot.volumes.get(&store.id).cloned().unwrap_or_default();
        let ours = Health {
            read_commands: counters.reads,
            write_commands: counters.writes,
            read_bytes: counters.read_bytes,
            written_bytes: counters.written_bytes,
            media_errors: counters.media_errors,
            device_logs: Vec::new(),
        };
        if store.has_smart_log() { devices.push((store, ours)) } else { sum.add(ours) }
    }
    Task::Health(ticket, sum, devices)
}
