//! The YAML file: [`load`] turns it into a [`Config`], or into a [`Diagnostic`] that says where it
//! is wrong, why, and what to do. Nothing here looks at a store.
#![forbid(unsafe_code)]

mod diagnostic;
mod identity;
pub mod import;
mod keys;
mod model;
mod name;
mod read;
mod text_file;
mod units;
mod yaml;

pub use diagnostic::{Diagnostic, Location, printable};
pub use identity::nqn_for_path;
pub use keys::schema;
pub use model::{
    Api, Ceph, Config, DEFAULT_PORT, DEFAULT_STATE_DIR, Engine, EngineOptions, Group, Host,
    Listener, Namespace, Options, Pool, RdmaOverrides, Store, Subsystem, Tls, transport_name,
};
pub use name::{MAX_NAME_BYTES, check_name};
pub use read::{Loaded, Reader, Skipped, load, parse};
pub use units::{format_size, parse_address, parse_byte_rate, parse_count, parse_cpus, parse_size};
