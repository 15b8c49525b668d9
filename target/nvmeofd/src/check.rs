//! `check`: a configuration against its stores and its state folder, changing nothing.

use std::path::Path;
use std::sync::Arc;

use catalog::Examination;
use config::{Diagnostic, Loaded, Reader, printable};

use crate::failure::Result;
use crate::machine::Local;
use crate::sizing;

/// With `offline`, nothing of this machine counts.
pub fn command(file: &Path, offline: bool) -> Result<String> {
    let loaded = if offline { Reader::new().offline() } else { Reader::new() }.load(file)?;
    let config = &loaded.config;
    let summary = format!(
        "{} is valid. Listeners: {}, subsystems: {}, namespaces: {}.\n",
        printable(&file.display().to_string()),
        config.listeners.len(),
        config.subsystems.len(),
        config.namespaces().count()
    );
    let warnings = if offline { loaded.warnings } else { against_machine(loaded)? };
    for warning in warnings {
        eprintln!("warning: {}\n  help: {}", warning.summary(), printable(&warning.cure));
    }
    Ok(summary)
}

fn against_machine(loaded: Loaded) -> Result<Vec<Diagnostic>> {
    sizing::reactors(&loaded.config.engine)?;
    let examination = examine(loaded)?;
    let errors = examination.errors();
    if errors.is_empty() { Ok(examination.warnings()) } else { Err(errors.into()) }
}

pub fn examine(loaded: Loaded) -> std::result::Result<Examination, Diagnostic> {
    backend::rbd::configure(loaded.ceph.settings());
    catalog::examine(Arc::new(Local::default()), loaded)
}
