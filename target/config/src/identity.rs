//! Identities that are derived, so that they need no state. Changing these loses users' disks.

use std::path::Path;

use nvme::{Nqn, Nsid};
use uuid::{Uuid, uuid};

const ROOT: Uuid = uuid!("8f0c1d5e-6b1a-4c57-9a3e-2d7b64f0a9c1");

fn derive(what: &str, from: impl AsRef<[u8]>) -> Uuid {
    Uuid::new_v5(&Uuid::new_v5(&ROOT, what.as_bytes()), from.as_ref())
}

pub fn uuid(nqn: &Nqn, id: Nsid) -> Uuid {
    derive("uuid", format!("{id} {nqn}"))
}

pub fn nguid(nqn: &Nqn, id: Nsid) -> [u8; 16] {
    derive("nguid", format!("{id} {nqn}")).into_bytes()
}

/// The UUID and the NGUID of an RBD image, on which targets agree with no state in common. Another
/// image in the same place is another disk.
pub fn of_image(nqn: &Nqn, id: Nsid, pool: &str, image: &str) -> (Uuid, [u8; 16]) {
    let name = format!("{id} {nqn} {pool}/{image}");
    (derive("rbd uuid", &name), derive("rbd nguid", &name).into_bytes())
}

pub fn serial(nqn: &Nqn) -> String {
    derive("serial", nqn.as_str()).simple().to_string()[..20].to_uppercase()
}

/// The NQN under which one machine serves one path without a configuration.
pub fn nqn_for_path(machine: &str, path: &Path) -> Nqn {
    let id =
        derive("path", [machine.as_bytes(), &[0], path.as_os_str().as_encoded_bytes()].concat());
    format!("nqn.2014-08.org.nvmexpress:uuid:{id}").parse().expect("the form is fixed")
}
