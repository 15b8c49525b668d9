//! What the reading of subsystems needs to know, and what it finds beside them.

use nvme::{Nqn, Nsid, TlsKey};

use crate::diagnostic::{Diagnostic, Location};
use crate::model::Options;

#[derive(Default)]
pub struct Notes {
    pub offline: bool,
    pub warnings: Vec<Diagnostic>,
    pub options: Vec<(Location, (Nqn, Nsid), Options)>,
    /// With their subsystems and hosts.
    pub tls_keys: Vec<(Location, (Nqn, Nqn, TlsKey))>,
}
