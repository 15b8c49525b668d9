//! The files of the `include` folder.

use std::path::{Path, PathBuf};

use super::field::{Field, Result, Section};
use super::notes::Notes;
use super::subsystem;
use crate::diagnostic::Diagnostic;
use crate::model::{Listener, Subsystem};
use crate::text_file::read_text;
use crate::{keys, yaml};

pub fn list(field: Field) -> Result<Vec<PathBuf>> {
    let folder = field.path()?;
    let entries = std::fs::read_dir(&folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error| {
        field.error(format!("cannot list {}: {error}", folder.display()), "create the folder")
    })?;
    // Editors leave hidden files and backups beside the real ones.
    let hidden = |file: &Path| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    files.retain(|file| {
        !hidden(file) && file.extension().is_some_and(|end| end == "yaml" || end == "yml")
    });
    files.sort();
    Ok(files)
}

pub fn read(file: &Path, listeners: &[Listener], notes: &mut Notes) -> Result<Vec<Subsystem>> {
    // A pipe would block a reload for ever.
    if file.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Diagnostic::new(format!("{} is not a file", file.display()), "remove it"));
    }
    let text = match read_text(file) {
        // Scripts remove their files while others reload.
        Err(_) if file.try_exists().is_ok_and(|exists| !exists) => {
            let cause = format!("{} has vanished, or is a link to nothing", file.display());
            notes.warnings.push(Diagnostic::new(cause, "restore it, or remove the link"));
            return Ok(Vec::new());
        }
        // It may have been removed and written again.
        Err(_) => read_text(file)?,
        Ok(text) => text,
    };
    let root = yaml::parse(&text, file)?;
    Section::new(&root, keys::DROP_IN)?
        .each("subsystems", keys::SUBSYSTEM, |section| subsystem::read(&section, listeners, notes))
}
