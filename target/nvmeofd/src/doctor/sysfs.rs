//! Reads sysfs for advice, so what is missing is empty.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub(super) fn text(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().into()
}

pub(super) fn children(folder: PathBuf) -> Vec<(String, PathBuf)> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let all: BTreeMap<_, _> = entries
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
        .collect();
    all.into_iter().collect()
}
