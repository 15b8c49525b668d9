//! Puts the reactors' counters into a status. That takes as long as there are flows.

use std::collections::HashMap;

use controller::{ControllerId, StoreId};
use engine::Snapshot;

use crate::view::{self, Status};

/// A subsystem's position in the status, and a position within it.
pub type Place = (usize, usize);

#[derive(Default)]
pub struct Places {
    pub stores: HashMap<StoreId, Place>,
    pub controllers: HashMap<ControllerId, Place>,
}

pub fn add_counters(mut status: Status, places: &Places, snapshot: &Snapshot) -> Status {
    for (store, counters) in &snapshot.volumes {
        if let Some(&(subsystem, position)) = places.stores.get(store) {
            status.subsystems[subsystem].namespaces[position].counters = counters.into();
        }
    }
    let flows = snapshot.controllers.iter().filter_map(|((controller, store), counters)| {
        Some((*places.stores.get(store)?, *places.controllers.get(controller)?, counters))
    });
    let mut flows: Vec<_> =
        flows.filter(|(store, controller, _)| store.0 == controller.0).collect();
    flows.sort_by_key(|&(store, ..)| store);
    for ((subsystem, namespace), (_, controller), counters) in flows {
        let subsystem = &mut status.subsystems[subsystem];
        let flow = view::Flow { id: subsystem.namespaces[namespace].id, counters: counters.into() };
        subsystem.controllers[controller].namespaces.push(flow);
    }
    status
}
