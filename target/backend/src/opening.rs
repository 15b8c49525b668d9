//! Looks at stores and opens them, each through its kind's driver. All of it may block.

use std::fs::Metadata;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use controller::StoreId;
use rustix::fs::Access;

use crate::description::{Abilities, Description, Details};
use crate::driver::Driver;
use crate::kinds::{DRIVERS, passthrough, rbd};
use crate::problem::{Problem, ProblemKind};
use crate::spec::Spec;
use crate::store::Opened;

const LOCK_POLL: Duration = Duration::from_millis(50);

fn drivers() -> impl Iterator<Item = &'static dyn Driver> {
    DRIVERS.iter().flatten().copied()
}

fn driver(description: &Description) -> &'static dyn Driver {
    drivers().find(|driver| driver.has_described(description)).expect("each kind has a driver")
}

/// What is at its path decides the kind.
pub fn describe(spec: &Spec) -> Result<Description, Problem> {
    let at = look_up(spec)?;
    drivers().find_map(|driver| driver.describe(spec, at.as_ref())).unwrap_or_else(|| {
        let cure = "name a file, a block device or /dev/ngXnY";
        Err(Problem::unfit(&spec.path, "is not a file or a disk", cure))
    })
}

/// For passthrough, whichever of an NVMe namespace's two devices its path names.
pub fn describe_passthrough(spec: &Spec) -> Result<Description, Problem> {
    look_up(spec)?;
    passthrough::describe(spec)
}

fn look_up(spec: &Spec) -> Result<Option<Metadata>, Problem> {
    let path = &spec.path;
    if remote_domain(path).is_some() {
        return Ok(None);
    }
    let at = match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        other => Some(other.map_err(|error| Problem::io(path, &error))?),
    };
    if at.is_some() {
        let access = if spec.read_only { Access::READ_OK } else { Access::WRITE_OK };
        rustix::fs::access(path, access).map_err(|error| Problem::io(path, &error.into()))?;
    }
    Ok(at)
}

/// The failure domain of a path that is in no file system. This does not block.
pub fn remote_domain(path: &Path) -> Option<u64> {
    rbd::name_in(path).map(|(pool, _)| rbd::failure_domain(pool))
}

/// Nor does this.
pub fn abilities(description: &Description) -> Abilities {
    driver(description).abilities()
}

pub fn details(spec: &Spec, description: &Description) -> Details {
    driver(description).details(spec, description).unwrap_or_default()
}

/// Why it would be served buffered, where the operator did not ask for that.
pub fn why_buffered(spec: &Spec, description: &Description) -> Option<String> {
    driver(description).why_buffered(spec, description)
}

/// Opens a store, and creates or grows it where it can. It waits for a lock until `patience`, since
/// a killed target's lock lasts until its last request ends.
pub fn open(
    spec: &Spec,
    description: &Description,
    id: StoreId,
    reactors: usize,
    patience: Instant,
) -> Result<Opened, Problem> {
    loop {
        match driver(description).open(spec, description, id, reactors) {
            Err(problem) if problem.kind == ProblemKind::Busy && Instant::now() < patience => {
                std::thread::sleep(LOCK_POLL);
            }
            other => return other,
        }
    }
}
