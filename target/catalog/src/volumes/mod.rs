//! Volumes and snapshots in pools. [`Volumes`] decides, and acts through a [`Front`] and [`Images`]
//! beside the catalog's own world and machine.
//!
//! A call that succeeds is durable, and one that fails has changed nothing. Its future must be
//! driven to its end, which a stalled pool can put off for ever.

mod changing;
mod checks;
mod cloning;
mod copies;
mod creating;
mod declaring;
mod desk;
mod filling;
mod folder;
mod following;
mod joining;
mod keeper;
mod loading;
mod merge;
mod model;
mod moving;
mod pace;
mod pool;
mod refusal;
mod register;
mod scope;
mod service;
mod serving;
mod settling;
mod snapshots;
mod tidying;
mod transfer;
mod turns;
mod views;
mod world;

pub use checks::nqn as check_nqn;
pub use declaring::Intent;
pub use model::{Grant, Key, Labels, Limits, Member, NewVolume, Snapshot, Volume};
pub use refusal::{Code, Refusal};
pub use service::Volumes;
pub use views::{PoolView, Selection, SnapshotView, VolumeView};
pub use world::{Cloner, FolderLock, Front, Images, Settled};
