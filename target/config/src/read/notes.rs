//! What the reading of subsystems needs to know, and what it finds beside them.

use nvme::{Nqn, Nsid};

use crate::diagnostic::{Diagnostic, Location};
use crate::model::Options;

pub struct Notes {
    pub offline: bool,
    pub warnings: Vec<Diagnostic>,
    pub options: Vec<(Location, (Nqn, Nsid), Options)>,
}
