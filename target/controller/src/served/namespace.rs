//! A namespace that is being served.

use crate::geometry::Geometry;
use crate::limits::LOST_ANA_GROUP;
use crate::protection::Protection;
use crate::reservation::arbiter::Arbiter;
use crate::shape::Shape;
use crate::topology::{AnaState, Namespace, Port, StoreId};

pub struct ServedNamespace {
    pub facts: Facts,
    pub arbiter: Arbiter,
}

/// What holds of a namespace whichever host asks, but for its reservations.
#[derive(Clone, Copy, PartialEq)]
pub struct Facts {
    pub uuid: [u8; 16],
    /// `None` while the store is lost.
    pub store: Option<StoreId>,
    pub stalled: bool,
    pub shared: bool,
    /// `None` while the store is lost, if its geometry was never known.
    pub shape: Option<Shape>,
    own_ana_group: u32,
}

impl Facts {
    pub(super) fn new(
        settings: &Namespace,
        (geometry, protection): (Option<Geometry>, Option<Protection>),
        stalled: bool,
    ) -> Self {
        let Namespace { uuid, nguid, eui64, ana_group, shared, read_only, .. } = *settings;
        let shape =
            |geometry| Shape { geometry, protection, uuid, nguid, eui64, read_only, shared };
        let store = settings.volume.map(|store| store.id);
        Self { uuid, store, stalled, shared, shape: geometry.map(shape), own_ana_group: ana_group }
    }

    pub fn is_zoned(&self) -> bool {
        self.shape.is_some_and(|shape| shape.geometry.zoned.is_some())
    }

    pub fn ana_group(&self) -> u32 {
        if self.store.is_none() || self.stalled { LOST_ANA_GROUP } else { self.own_ana_group }
    }

    /// Its ANA group, and that group's state through `port`.
    pub fn route(&self, port: &Port) -> (u32, AnaState) {
        (self.ana_group(), group_state(port, self.ana_group()))
    }
}

pub fn group_state(port: &Port, group: u32) -> AnaState {
    match group {
        LOST_ANA_GROUP => AnaState::Inaccessible,
        _ => port.ana.get(&group).copied().unwrap_or_default(),
    }
}
