//! A pool, in the status and in the API.

use catalog::volumes::PoolView;
use config::format_size;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::report::Notice;
use super::table::table;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub name: String,
    pub path: String,
    /// The size of its file system.
    pub bytes: u64,
    pub free_bytes: u64,
    /// The sizes of its volumes, added up.
    pub promised_bytes: u64,
    /// The size of the largest volume that its overcommitment still allows.
    pub available_bytes: u64,
    pub volumes: u64,
    pub snapshots: u64,
    /// Whether it can hold snapshots and clones; null until that is known.
    pub reflinks: Option<bool>,
    pub problems: Vec<Notice>,
}

impl From<PoolView> for Pool {
    fn from(view: PoolView) -> Self {
        Self {
            name: view.name,
            path: view.path.display().to_string(),
            bytes: view.bytes,
            free_bytes: view.free_bytes,
            promised_bytes: view.promised_bytes,
            available_bytes: view.limit_bytes.saturating_sub(view.promised_bytes) / 4096 * 4096,
            volumes: view.volumes as u64,
            snapshots: view.snapshots as u64,
            reflinks: view.reflinks,
            problems: view.problems.into_iter().map(Notice::from).collect(),
        }
    }
}

pub fn pools(pools: &[Pool]) -> String {
    let header = [
        "POOL",
        "PATH",
        "SIZE",
        "FREE",
        "PROMISED",
        "AVAILABLE",
        "VOLUMES",
        "SNAPSHOTS",
        "REFLINKS",
    ];
    let row = |pool: &Pool| {
        // A cluster with no manager tells no size.
        let known = |bytes| if pool.bytes == 0 { "-".into() } else { format_size(bytes) };
        let promised = format_size(pool.promised_bytes);
        let sizes =
            [known(pool.bytes), known(pool.free_bytes), promised, known(pool.available_bytes)];
        let counts = [pool.volumes, pool.snapshots].map(|count| count.to_string());
        let reflinks = pool.reflinks.map_or("-", |has| if has { "yes" } else { "no" });
        [&[pool.name.clone(), pool.path.clone()][..], &sizes, &counts, &[reflinks.into()]].concat()
    };
    table(&header, pools.iter().map(row))
}
