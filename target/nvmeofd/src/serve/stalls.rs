//! Logs each store that stalls, once, and its recovery.

use std::collections::BTreeSet;
use std::rc::Rc;

use config::printable;
use controller::StoreId;
use slog::{Logger, error, info};

use super::reactors::Reactors;
use super::world::Catalog;

pub const CURE: &str = "check its disk, its file server or its cluster";

pub struct StallLog {
    catalog: Rc<Catalog>,
    reactors: Rc<Reactors>,
    log: Logger,
    /// Those whose commands do not end. The catalog knows of those that do not answer it.
    in_engine: BTreeSet<StoreId>,
    logged: BTreeSet<StoreId>,
}

impl StallLog {
    pub fn new(catalog: &Rc<Catalog>, reactors: &Rc<Reactors>, log: &Logger) -> Self {
        let (catalog, reactors, log) = (catalog.clone(), reactors.clone(), log.clone());
        Self { catalog, reactors, log, in_engine: BTreeSet::new(), logged: BTreeSet::new() }
    }

    pub fn each_second(&mut self) {
        // The engine then forgets its stores, which is no recovery.
        if self.catalog.is_stopping() {
            return;
        }
        self.in_engine.extend(std::iter::from_fn(|| self.reactors.next_stall()));
        self.in_engine.retain(|&id| self.reactors.stall(id).is_some());
        let stalled: BTreeSet<_> = self.catalog.stalled().into_iter().collect();
        let stalled = &stalled | &self.in_engine;
        let title =
            |&id| Some(printable(&self.catalog.title(id).filter(|_| self.catalog.serves(id))?));
        for title in stalled.difference(&self.logged).filter_map(title) {
            error!(self.log, "a store has stalled"; "namespace" => title, "cure" => CURE);
        }
        for title in self.logged.difference(&stalled).filter_map(title) {
            info!(self.log, "a store that had stalled answers again"; "namespace" => title);
        }
        self.logged = stalled;
    }
}
