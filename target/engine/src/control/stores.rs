//! The stores that the reactors have been told of.

use std::collections::BTreeMap;
use std::sync::Arc;

use backend::Store;
use controller::{Geometry, StoreId};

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

    /// Returns those that were writable until now.
    pub fn set_writable(&mut self, is_writable: impl Fn(StoreId) -> bool) -> Vec<StoreId> {
        let closed = self.0.iter_mut().filter_map(|(&id, told)| {
            let before = std::mem::replace(&mut told.writable, is_writable(id));
            (before && !told.writable).then_some(id)
        });
        closed.collect()
    }

    /// Returns the others.
    pub fn keep(&mut self, stays: impl Fn(StoreId) -> bool) -> Vec<Arc<Store>> {
        let gone = self.get(self.0.keys().copied().filter(|&id| !stays(id)));
        self.0.retain(|&id, _| stays(id));
        gone
    }
}
