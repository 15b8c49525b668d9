//! Released names of what has moved, or has another name now.

use std::sync::Arc;

pub use backend::{Clear, Job, Medium, Op, Passthrough, Store as Backing};
use controller::Geometry;
pub use memory::{Memory, Pool, Span};

use crate::control::Control;
use crate::limiter::Rate;
use crate::platform::Platform;

/// Now the crate `backend`.
pub mod storage {
    pub use backend::{
        Cache, Description as Survey, Kind, Opened, Problem, ProblemKind, Site as Home, Spec,
        describe as survey, direct_obstacle, open,
    };

    pub fn measure(store: &backend::Store, at_least: Option<u64>) -> std::io::Result<Option<u64>> {
        store.measure(at_least)
    }

    // TEMPORARY
    pub use backend::{Details, Reading, Room, details};
    pub fn anchor(store: &backend::Store, spec: &Spec, bytes: u64) -> Result<(), Problem> {
        store.anchor(spec, bytes)
    }
    pub fn inspect(store: &backend::Store, errno: Option<i32>) -> Result<Reading, Problem> {
        store.inspect(errno)
    }
    pub fn preallocate(store: &backend::Store, path: &std::path::Path) -> Result<(), Problem> {
        store.preallocate(path)
    }
    pub fn link_to_file(store: &backend::Store) -> Option<std::path::PathBuf> {
        store.path_to_watch()
    }
}

impl<P: Platform> Control<P> {
    /// Now [`set_store`](Self::set_store).
    pub fn set_volume(&mut self, store: &Arc<Backing>, geometry: Geometry, rate: Rate) {
        self.set_store(store, geometry, rate);
    }
}
