//! Reads nvmet's live tree into the form that nvmetcli saves, with every attribute that it has.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::Diagnostic;

/// nvmetcli saves `addr_traddr` as `traddr` within `addr`.
const GROUPS: &[&str] = &["addr", "ana", "attr", "device", "dhchap", "discovery", "param", "resv"];
/// Folders that it saves as lists, and the key that takes the name of each member.
const LISTS: &[(&str, &str)] = &[
    ("ana_groups", "grpid"),
    ("hosts", "nqn"),
    ("namespaces", "nsid"),
    ("ports", "portid"),
    ("referrals", "name"),
    ("subsystems", "nqn"),
];

/// `usage` is the cure if this is some other folder.
pub fn read(root: &Path, usage: &str) -> Result<Value, Diagnostic> {
    if let Err(error) = std::fs::read_dir(root.join("subsystems")) {
        let cause = format!("{} is not nvmet's tree: {error}", root.display());
        return Err(Diagnostic::new(cause, usage));
    }
    object(root, true)
}

fn object(folder: &Path, is_root: bool) -> Result<Value, Diagnostic> {
    let mut object = json!({});
    for (name, metadata) in entries(folder)? {
        let path = folder.join(&name);
        let group = name.split_once('_').filter(|(group, _)| GROUPS.contains(group));
        let list = LISTS.iter().find(|(list, _)| *list == name);
        if !metadata.is_file() {
            object[&name] = match (name.as_str(), list) {
                _ if !metadata.is_dir() => true.into(),
                ("allowed_hosts" | "subsystems", _) if !is_root => links(&path)?,
                (_, Some((_, key))) => members(&path, key)?,
                ("passthru", _) => self::object(&path, false)?,
                // Its name is enough to have it listed.
                _ => true.into(),
            };
        } else if metadata.mode() & 0o444 == 0 {
            // What can only be written is a command, such as `revalidate_size`.
        } else if let Some((group, key)) =
            group.filter(|(group, _)| object[group].is_null() || object[group].is_object())
        {
            object[group][key] = attribute(&path)?;
        } else {
            object[&name] = attribute(&path)?;
        }
    }
    Ok(object)
}

fn links(folder: &Path) -> Result<Value, Diagnostic> {
    Ok(entries(folder)?.into_iter().map(|(name, _)| name).collect())
}

fn members(folder: &Path, key: &str) -> Result<Value, Diagnostic> {
    let member = |(name, metadata): (String, Metadata)| {
        let mut member =
            if metadata.is_dir() { object(&folder.join(&name), false)? } else { json!({}) };
        member[key] = name.into();
        Ok(member)
    };
    entries(folder)?.into_iter().map(member).collect()
}

fn attribute(file: &Path) -> Result<Value, Diagnostic> {
    let bytes = std::fs::read(file).map_err(|error| unreadable(file, error))?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches(['\n', '\0']).into())
}

/// Links are not followed.
fn entries(folder: &Path) -> Result<Vec<(String, Metadata)>, Diagnostic> {
    let entry = |entry: std::io::Result<std::fs::DirEntry>| {
        let entry = entry?;
        Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?))
    };
    let all = std::fs::read_dir(folder).and_then(|entries| entries.map(entry).collect());
    let mut all: Vec<_> = all.map_err(|error| unreadable(folder, error))?;
    all.sort_by_cached_key(|(name, _)| (name.parse::<u64>().ok(), name.clone()));
    Ok(all)
}

/// To go on would lose it, and it could be a host's key.
fn unreadable(path: &Path, error: std::io::Error) -> Diagnostic {
    Diagnostic::new(
        format!("cannot read {}: {error}", path.display()),
        "run this as root, while nothing changes nvmet's configuration",
    )
}
