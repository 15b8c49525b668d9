//! The stores that the reactors have been told of.

use std::collections::BTreeMap;
use std::sync::Arc;

use backend::Store;
use controller::{Geometry, StoreId, Subsystem};

use crate::limiter::{Limiter, Rate};
use crate::message::Order;

#[derive(Default)]
pub struct Stores(BTreeMap<StoreId, Told>);

struct Told {
    store: Arc<Store>,
    geometry: Geometry,
    limiter: Option<Arc<Limiter>>,
    /// In the last topology.
    writable: bool,
}

impl Stores {
    /// Returns the order for the reactors, if that is news.
    pub(crate) fn set(
        &mut self,
        store: &Arc<Store>,
        geometry: Geometry,
        rate: Rate,
    ) -> Option<Order> {
        let old = self.0.get(&store.id);
        let old_limiter = old.and_then(|old| old.limiter.as_ref());
        if old.is_some_and(|old| (old.geometry, Limiter::rate_of(old_limiter)) == (geometry, rate))
        {
            return None;
        }
        let (limiter, writable) =
            (Limiter::after(old_limiter, rate), old.is_some_and(|old| old.writable));
        let order = Order::SetStore(store.clone(), geometry, limiter.clone());
        self.0.insert(store.id, Told { store: store.clone(), geometry, limiter, writable });
        Some(order)
    }

    pub fn get(&self, ids: impl IntoIterator<Item = StoreId>) -> Vec<Arc<Store>> {
        ids.into_iter().filter_map(|id| Some(self.0.get(&id)?.store.clone())).collect()
    }

    pub fn ids(&self) -> Vec<StoreId> {
        self.0.keys().copied().collect()
    }

    /// Returns whether it was writable until now, and is not.
    pub fn set_writable(&mut self, id: StoreId, writable: bool) -> bool {
        let before =
            self.0.get_mut(&id).map(|told| std::mem::replace(&mut told.writable, writable));
        before == Some(true) && !writable
    }

    pub fn remove(&mut self, id: StoreId) -> Option<Arc<Store>> {
        Some(self.0.remove(&id)?.store)
    }

    /// The new one has the old one's settings. Returns the old one.
    pub fn replace(&mut self, id: StoreId, store: &Arc<Store>) -> Option<Arc<Store>> {
        let old = self.0.remove(&id)?;
        self.0.insert(store.id, Told { store: store.clone(), ..old });
        Some(old.store)
    }
}

/// Each store that they name, and whether it may be written.
pub fn writable(subsystems: &[Subsystem]) -> BTreeMap<StoreId, bool> {
    let namespaces = subsystems.iter().flat_map(|subsystem| &subsystem.namespaces);
    namespaces.filter_map(|own| Some((own.volume?.id, !own.read_only))).collect()
}
