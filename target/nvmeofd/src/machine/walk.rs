//! Follows a path as the kernel does, through its links.

use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// `visit` gets each folder and the name in it, before that is looked up. Returns where it ends.
pub fn walk<T>(
    path: &Path,
    mut visit: impl FnMut(&Path, &OsStr) -> ControlFlow<T>,
) -> ControlFlow<T, PathBuf> {
    let mut rest = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let (mut folder, mut links) = (PathBuf::new(), 0);
    while let Some(step) = rest.components().next() {
        let mut after: PathBuf = rest.components().skip(1).collect();
        match step {
            Component::Normal(name) => {
                visit(&folder, name)?;
                match folder.join(name).read_link() {
                    Ok(target) if links < MAX_LINKS => {
                        (after, links) = (target.join(after), links + 1)
                    }
                    _ => folder.push(name),
                }
            }
            Component::ParentDir => drop(folder.pop()),
            Component::CurDir => {}
            other => folder.push(other),
        }
        rest = after;
    }
    ControlFlow::Continue(folder)
}
