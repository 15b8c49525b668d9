//! What outlasts the process. Everything that takes a [`Folder`] may block.

mod faults;
mod folder;
mod identities;
mod record;

pub use faults::{Faults, StoreKey};
pub use folder::Folder;
pub use identities::{Identities, Removed};
pub use record::Record;
