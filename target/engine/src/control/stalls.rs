//! The stores that reactors have found stalled.

use std::collections::BTreeMap;

use controller::StoreId;

use crate::message::Stall;

#[derive(Default)]
pub struct Stalls {
    /// By store and reactor.
    found: BTreeMap<(StoreId, usize), Stall>,
    news: BTreeMap<StoreId, Option<Stall>>,
    /// Those that have become overdue, or are so no longer.
    verdicts: BTreeMap<StoreId, bool>,
}

impl Stalls {
    /// The worst that any reactor has found.
    pub fn of(&self, store: StoreId) -> Option<Stall> {
        self.found.range((store, 0)..=(store, usize::MAX)).map(|(_, &stall)| stall).max()
    }

    pub fn set(&mut self, reactor: usize, store: StoreId, stall: Option<Stall>) {
        let before = self.of(store);
        match stall {
            Some(stall) => self.found.insert((store, reactor), stall),
            None => self.found.remove(&(store, reactor)),
        };
        let now = self.of(store);
        if now != before {
            self.news.insert(store, now);
        }
        let [was, is] = [before, now].map(|own| own == Some(Stall::Overdue));
        self.verdicts.extend((was != is).then_some((store, is)));
    }

    pub fn take_verdicts(&mut self) -> BTreeMap<StoreId, bool> {
        std::mem::take(&mut self.verdicts)
    }

    pub fn forget(&mut self, store: StoreId) {
        while let Some((&own, _)) = self.found.range((store, 0)..=(store, usize::MAX)).next() {
            self.found.remove(&own);
        }
        self.news.remove(&store);
    }

    pub fn next(&mut self) -> Option<(StoreId, Option<Stall>)> {
        self.news.pop_first()
    }
}
