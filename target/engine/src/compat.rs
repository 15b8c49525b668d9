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
}

impl<P: Platform> Control<P> {
    /// Now [`set_store`](Self::set_store).
    pub fn set_volume(&mut self, store: &Arc<Backing>, geometry: Geometry, rate: Rate) {
        self.set_store(store, geometry, rate);
    }
}
