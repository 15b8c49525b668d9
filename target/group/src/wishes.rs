//! What a target tells its [`Member`](crate::Member).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use crate::papers::Papers;
use crate::roster::{Guests, Size};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Wishes {
    pub papers: Arc<Papers>,
    pub guests: Guests,
    /// Seconds since 1970, for the operator alone.
    pub date: u64,
    pub draining: bool,
    pub leaving: bool,
    /// The pools whose volumes are all in `wanted`.
    pub loaded_pools: BTreeSet<String>,
    pub wanted: BTreeMap<Uuid, Want>,
    /// Those of them that it must have, whatever its share.
    pub claims: BTreeSet<Uuid>,
    /// The namespaces of which anything is open or under way. Their seats are not passed on.
    pub busy: BTreeSet<Uuid>,
    /// By a number of its own, the names that each call needs.
    pub calls: BTreeMap<u64, BTreeSet<String>>,
    /// Counts the calls that have ended, and so may have changed a record.
    pub announcements: u64,
}

/// A namespace that the group is to serve.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Want {
    pub subsystem: String,
    /// For a volume.
    pub pool: Option<String>,
    /// If it is open here.
    pub size: Option<Size>,
}
