//! The stores that reactors have found stalled.

use std::collections::{BTreeMap, VecDeque};

use controller::StoreId;

use crate::message::Stall;

#[derive(Default)]
pub struct Stalls {
    /// By store and reactor.
    found: BTreeMap<(StoreId, usize), Stall>,
    news: VecDeque<(StoreId, Option<Stall>)>,
}

impl Stalls {
    /// The worst that any reactor has found.
    pub fn of(&self, store: StoreId) -> Option<Stall> {
        self.found.range((store, 0)..=(store, usize::MAX)).map(|(_, &stall)| stall).max()
    }

    /// Returns whether the store is overdue now, if that is news.
    pub fn set(&mut self, reactor: usize, store: StoreId, stall: Option<Stall>) -> Option<bool> {
        let before = self.of(store);
        match stall {
            Some(stall) => self.found.insert((store, reactor), stall),
            None => self.found.remove(&(store, reactor)),
        };
        let now = self.of(store);
        if now != before {
            // One entry for each store bounds them, if nobody asks.
            self.news.retain(|&(other, _)| other != store);
            self.news.push_back((store, now));
        }
        let [was, is] = [before, now].map(|own| own == Some(Stall::Overdue));
        (was != is).then_some(is)
    }

    pub fn forget(&mut self, store: StoreId) {
        if self.of(store).is_some() {
            self.found.retain(|&(other, _), _| other != store);
            self.news.retain(|&(other, _)| other != store);
        }
    }

    pub fn next(&mut self) -> Option<(StoreId, Option<Stall>)> {
        self.news.pop_front()
    }
}
