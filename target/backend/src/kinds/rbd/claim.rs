//! Whether an image may be served, and the lock that keeps other writers from it.

use std::io;
use std::path::Path;

use ceph::{Image, Lock};

use super::name::image_in;
use super::session::Session;
use crate::problem::{Problem, ProblemKind};
use crate::spec::Spec;

/// Options that a pool or an image can override, the values that we need, and the harm of others.
const NEEDED: [(&str, &str, &str); 3] = [
    ("rbd_cache", "false", "has a cache"),
    ("rbd_persistent_cache_mode", "disabled", "has a cache"),
    ("rbd_disable_zero_copy_writes", "true", "may leave a write unanswered"),
];

pub fn check(session: &Session, image: &Image, spec: &Spec) -> Result<(), Problem> {
    let (path, (pool, name)) = (&spec.path, image_in(&spec.path).unwrap_or_default());
    let failed = |error| session.problem(format_args!("use {}", path.display()), &error);
    let options = image.options().map_err(failed)?;
    for (option, needed, harm) in NEEDED {
        if options.get(option).is_some_and(|own| own != needed) {
            let cause = format!("{harm}, since it or its pool overrides `{option}`");
            let cure = format!("run `rbd config image set {pool}/{name} {option} {needed}`");
            return Err(Problem::unfit(path, cause, cure));
        }
    }
    if !spec.read_only && !image.is_lockable().map_err(failed)? {
        let cure = format!("run `rbd feature enable {pool}/{name} exclusive-lock`");
        return Err(Problem::unfit(path, "has no lock to keep other writers out", cure));
    }
    Ok(())
}

/// Takes the lock, also from an owner that is dead or fenced.
pub fn claim(session: &Session, image: &Image, path: &Path) -> Result<(), Problem> {
    let failed = |error| session.problem(format_args!("lock {}", path.display()), &error);
    let lock = Lock::of(image);
    if let Some(owner) = lock.owner().map_err(failed)? {
        let is_own = owner == session.address();
        // This opening is itself one of our watchers.
        let watches = || lock.watchers().map(|all| all.iter().filter(|one| **one == owner).count());
        if !session.has_fenced(&owner) && watches().map_err(failed)? > usize::from(is_own) {
            return Err(busy(path, if is_own { "this target" } else { &owner }));
        }
        if !is_own {
            session.fence(&owner).map_err(failed)?;
        }
        match lock.take_from(&owner) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) if is_contested(&error) => return Err(busy(path, "another client")),
            other => other.map_err(failed)?,
        }
    }
    lock.acquire().map_err(|error| match is_contested(&error) {
        true => busy(path, &lock.owner().ok().flatten().unwrap_or("another client".into())),
        false => failed(error),
    })
}

fn is_contested(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EROFS | libc::EBUSY | libc::EAGAIN))
}

fn busy(path: &Path, owner: &str) -> Problem {
    let cure = "stop that client first; one that has died loses the lock after 30 seconds";
    Problem::new(ProblemKind::Busy, format!("{} is locked by {owner}", path.display()), cure)
}
