//! Opens a store, with or without the page cache.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;

use crate::problem::Problem;
use crate::spec::{Cache, Spec};

pub fn options(spec: &Spec, flags: i32) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(!spec.read_only).custom_flags(flags);
    options
}

/// Turns O_DIRECT on if it is wanted and `obstacle` is `None`. Returns whether it did, and why not.
pub fn choose_cache(
    spec: &Spec,
    file: &File,
    obstacle: Option<String>,
) -> Result<(bool, Option<String>), Problem> {
    let flags =
        rustix::fs::fcntl_getfl(file).map_err(|error| Problem::io(&spec.path, &error.into()))?;
    let refused = || rustix::fs::fcntl_setfl(file, flags | rustix::fs::OFlags::DIRECT).is_err();
    if spec.cache == Cache::Buffered {
        return Ok((false, None));
    }
    match obstacle.or_else(|| refused().then(|| "its file system has no O_DIRECT".into())) {
        None => Ok((true, None)),
        Some(why) if spec.cache == Cache::Direct || spec.shared => Err(no_direct(spec, &why)),
        why => Ok((false, why)),
    }
}

pub fn no_direct(spec: &Spec, why: &str) -> Problem {
    let cure = match spec.shared {
        true => "a shared namespace needs O_DIRECT: move it, or raise `block_size`",
        false => "set `cache: auto`, move it, or raise `block_size`",
    };
    Problem::unfit(&spec.path, format!("cannot be served direct: {why}"), cure)
}
