//! Images and pools as paths.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

const PREFIX: &str = "rbd:";

/// The path of an image, or with `None` of a pool.
pub fn path_of<'a>(pool: &str, image: impl Into<Option<&'a str>>) -> PathBuf {
    match image.into() {
        Some(image) => format!("{PREFIX}{pool}/{image}").into(),
        None => format!("{PREFIX}{pool}").into(),
    }
}

/// The pool and any image, if the path is of Ceph.
pub fn name_in(path: &Path) -> Option<(&str, Option<&str>)> {
    let name = path.to_str()?.strip_prefix(PREFIX)?;
    Some(name.split_once('/').map_or((name, None), |(pool, image)| (pool, Some(image))))
}

pub(super) fn image_in(path: &Path) -> Option<(&str, &str)> {
    name_in(path).and_then(|(pool, image)| Some((pool, image?)))
}

/// A pool's images stall together. The number is above that of any device.
pub fn failure_domain(pool: &str) -> u64 {
    number_for(pool) | 1 << 63
}

pub(super) fn number_for(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_relative_path_names_an_image() {
        assert_eq!(name_in(&path_of("a", "b")), Some(("a", Some("b"))));
        assert_eq!(name_in(&path_of("a", None)), Some(("a", None)));
        assert_eq!(name_in(&std::path::absolute("rbd:a/b").unwrap()), None);
    }
}
