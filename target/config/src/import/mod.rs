//! Turns another target's configuration into ours.
//!
//! A reader for each target fills a `Draft` with what the source says. `fit` makes the draft one
//! that we can serve, and `write` prints it. Each step notes what it loses, and whatever no reader
//! looked at is listed at the end, so a key that is new to us cannot go missing.

mod configfs;
mod draft;
mod fit;
mod notes;
mod nvmet;
mod source;
mod spdk;
mod text;
mod write;

use std::path::Path;

use serde_json::Value;

use crate::Diagnostic;
use crate::text_file::read_text;
use draft::Draft;
use source::Ledger;

const USAGE: &str =
    "give the output of `nvmetcli save` or of SPDK's `save_config`, or /sys/kernel/config/nvmet";
/// The most that is read back as one file.
const MAX_YAML_BYTES: usize = 8 << 20;

/// A configuration, and what could not be carried into it.
pub struct Imported {
    pub yaml: String,
    pub left_out: Vec<String>,
}

/// Takes nvmetcli's JSON, SPDK's JSON, or the folder of nvmet's configfs tree.
pub fn import(source: &Path) -> Result<Imported, Diagnostic> {
    if source.is_dir() {
        return import_json(&configfs::read(source, USAGE)?);
    }
    let json = serde_json::from_str(&read_text(source)?).map_err(|error| {
        Diagnostic::new(format!("{} is not JSON: {error}", source.display()), USAGE)
    })?;
    import_json(&json)
}

pub fn import_json(json: &Value) -> Result<Imported, Diagnostic> {
    let (ledger, mut draft) = (Ledger::default(), Draft::default());
    let root = ledger.open(json);
    if root.get("subsystems").items().any(|part| part.get("subsystem").exists()) {
        spdk::convert(root, &mut draft);
    } else if json["subsystems"].is_array() || json["ports"].is_array() {
        nvmet::convert(root, &mut draft);
    } else {
        return Err(Diagnostic::new("this is neither nvmet's nor SPDK's configuration", USAGE));
    }
    let listeners = fit::fit(&mut draft);
    ledger.list_the_rest(json, &mut draft.notes);
    // Missing disks come first: they are what must be seen to before the old target stops.
    let left_out = [write::missing_namespaces(&draft).lines(), draft.notes.lines()].concat();
    let yaml = write::yaml(&draft, &listeners, &left_out);
    check(&yaml)?;
    Ok(Imported { yaml, left_out })
}

/// Nothing is printed that would not be read back.
fn check(yaml: &str) -> Result<(), Diagnostic> {
    let refuse = |cause: String| {
        let cause = format!("the source cannot be written as one valid file: {cause}");
        Diagnostic::new(cause, "import its subsystems in parts, and join them with `include`")
    };
    if yaml.len() > MAX_YAML_BYTES {
        return Err(refuse("it would be larger than 8 MiB".into()));
    }
    let read = crate::Reader::new().offline().parse(yaml, Path::new("/imported.yaml"));
    read.map(drop).map_err(|error| refuse(error.cause))
}
