//! Gathers the reactors' counters.

use super::*;
use crate::{Counters, Medium, PoolUsage};

/// What the reactors have counted.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Since each volume was opened, whoever used it.
    pub volumes: BTreeMap<VolumeId, Counters>,
    pub controllers: BTreeMap<(ControllerId, VolumeId), Counters>,
    pub reactors: Vec<PoolUsage>,
}

pub struct Count {
    snapshot: Snapshot,
    health: Option<(Ticket, Vec<VolumeId>)>,
}

impl<P: Platform> Control<P> {
    /// Returns the number that [`Output::Counted`] will have.
    pub fn count(&mut self) -> u64 {
        self.start_count(None)
    }

    pub(super) fn query_health(&mut self, ticket: Ticket, volumes: Vec<VolumeId>) {
        self.start_count(Some((ticket, volumes)));
    }

    fn start_count(&mut self, health: Option<(Ticket, Vec<VolumeId>)>) -> u64 {
        let number = self.number();
        self.counts.insert(number, Count { snapshot: Snapshot::default(), health });
        self.reactors.iter_mut().for_each(|lane| lane.send(Message::Order(Order::Count(number))));
        number
    }

    pub(super) fn counted(
        &mut self,
        number: u64,
        all: Vec<(Option<ControllerId>, VolumeId, Counters)>,
        usage: PoolUsage,
    ) {
        let Some(Count { snapshot, .. }) = self.counts.get_mut(&number) else { return };
        for (controller, volume, counters) in all {
            snapshot.volumes.entry(volume).or_default().add(&counters);
            if let Some(controller) = controller {
                snapshot.controllers.entry((controller, volume)).or_default().add(&counters);
            }
        }
        snapshot.reactors.push(usage);
        if snapshot.reactors.len() == self.reactors.len()
            && let Some(Count { snapshot, health }) = self.counts.remove(&number)
        {
            let output = match health {
                Some((ticket, volumes)) => Output::Task(self.health(ticket, volumes, &snapshot)),
                None => Output::Counted(number, snapshot),
            };
            self.outputs.push_back(output);
        }
    }

    /// A device's own figures stand in for ours, so those are kept apart.
    fn health(&self, ticket: Ticket, volumes: Vec<VolumeId>, snapshot: &Snapshot) -> Task {
        let (mut sum, mut devices) = (Health::default(), Vec::new());
        for backing in self.backings(volumes) {
            let counters = snapshot.volumes.get(&backing.id).cloned().unwrap_or_default();
            let ours = Health {
                read_commands: counters.reads,
                write_commands: counters.writes,
                read_bytes: counters.read_bytes,
                written_bytes: counters.written_bytes,
                media_errors: counters.media_errors,
                device_logs: Vec::new(),
            };
            match backing.medium {
                Medium::Nvme(_) => devices.push((backing, ours)),
                _ => sum.add(ours),
            }
        }
        Task::Health(ticket, sum, devices)
    }
}
