//! Turns another target's configuration into ours.

mod configfs;
mod nvmet;
mod spdk;

use std::fmt::Write;
use std::path::Path;

use serde_json::{Map, Value, json};

use crate::{Diagnostic, printable};

/// A configuration, and what could not be carried into it.
pub struct Imported {
    pub yaml: String,
    pub left_out: Vec<String>,
}

/// Takes nvmetcli's JSON, SPDK's JSON, or the folder of nvmet's configfs tree.
pub fn import(source: &Path) -> Result<Imported, Diagnostic> {
    if source.is_dir() {
        return import_json(&configfs::read(source)?);
    }
    let json = serde_json::from_str(&crate::read::read_text(source)?).map_err(|error| {
        Diagnostic::new(format!("{} is not JSON: {error}", source.display()), USAGE)
    })?;
    import_json(&json)
}

const USAGE: &str =
    "give the output of `nvmetcli save` or of SPDK's `save_config`, or /sys/kernel/config/nvmet";

pub fn import_json(json: &Value) -> Result<Imported, Diagnostic> {
    let mut draft = Draft::default();
    if items(&json["subsystems"]).any(|subsystem| subsystem.get("subsystem").is_some()) {
        spdk::convert(json, &mut draft);
    } else if json["subsystems"].is_array() || json["ports"].is_array() {
        nvmet::convert(json, &mut draft);
    } else {
        return Err(Diagnostic::new("this is neither nvmet's nor SPDK's configuration", USAGE));
    }
    Ok(draft.finish())
}

/// Our configuration, as JSON values until it is written.
#[derive(Default)]
struct Draft {
    listeners: Vec<Value>,
    subsystems: Vec<Value>,
    referrals: Vec<Value>,
    left_out: Vec<String>,
}

impl Draft {
    fn note(&mut self, text: String) {
        self.left_out.push(printable(&text));
    }

    /// `None`, with a note, for a transport or address that we do not have.
    fn endpoint(&mut self, address: &Value) -> Option<Value> {
        let (transport, ip) = (text(&address["trtype"]).to_lowercase(), text(&address["traddr"]));
        let ip = ip.trim_matches(['[', ']']);
        let port = text(&address["trsvcid"]).parse().unwrap_or(crate::DEFAULT_PORT);
        if !matches!(transport.as_str(), "rdma" | "tcp") || ip.parse::<std::net::IpAddr>().is_err()
        {
            self.note(format!(
                "the {transport} address `{ip}`: only RDMA and TCP on IP addresses are served"
            ));
            return None;
        }
        Some(json!({"address": ip, "transport": transport, "port": port}))
    }

    /// Returns its name. Sources name one listener many times.
    fn listener(&mut self, mut endpoint: Value) -> String {
        let name = format!(
            "{}-{}-{}",
            text(&endpoint["transport"]),
            text(&endpoint["address"]),
            endpoint["port"]
        );
        if !self.listeners.iter().any(|listener| listener["name"] == name) {
            endpoint["name"] = name.clone().into();
            self.listeners.push(endpoint);
        }
        name
    }

    /// A key never goes in the YAML, but the host must not be let in without one.
    fn key_file(&mut self, host: &mut Value, key: &str) {
        let safe = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
        let file = format!(
            "keys/{}.{}",
            text(&host["nqn"]).chars().map(safe).collect::<String>(),
            key.replace('_', "-")
        );
        self.note(format!(
            "the {key} of {}: write it to {file}, beside the YAML",
            text(&host["nqn"])
        ));
        host[format!("{key}_file")] = file.into();
    }

    fn finish(mut self) -> Imported {
        if self.listeners.is_empty() {
            self.note("no usable listener was found: add one under `listen`".into());
        }
        self.left_out.dedup();
        let mut yaml: String =
            self.left_out.iter().map(|note| format!("# Not carried over: {note}\n")).collect();
        let top = json!({"listen": self.listeners, "subsystems": self.subsystems, "referrals": self.referrals});
        let top = top
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, list)| *key != "referrals" || **list != json!([]));
        write_map(
            &mut yaml,
            &top.map(|(key, list)| (key.clone(), list.clone())).collect(),
            0,
            false,
        );
        Imported { yaml, left_out: self.left_out }
    }
}

/// What names a thing comes first, and its long lists last. JSON's scalars are valid YAML.
fn write_map(yaml: &mut String, map: &Map<String, Value>, indent: usize, mut in_list: bool) {
    let mut entries: Vec<_> = map.iter().filter(|(_, value)| !value.is_null()).collect();
    let nested =
        |value: &Value| value.as_array().is_some_and(|items| items.iter().any(Value::is_object));
    entries.sort_by_key(|(key, value)| {
        (!matches!(key.as_str(), "nqn" | "id" | "name" | "path"), nested(value))
    });
    for (key, value) in entries {
        let lead = if std::mem::take(&mut in_list) { "- " } else { "" };
        let _ = write!(yaml, "{lead:>indent$}{key}:");
        if nested(value) {
            yaml.push('\n');
            items(value)
                .filter_map(Value::as_object)
                .for_each(|item| write_map(yaml, item, indent + 4, true));
        } else {
            let _ = writeln!(yaml, " {}", value.to_string().replace(char::is_control, "?"));
        }
    }
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Both tools write numbers as strings in some versions and not in others.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn is_set(value: &Value) -> bool {
    matches!(text(value).as_str(), "1" | "true")
}

/// As it stands, or null if it is absent or empty.
fn given(value: &Value) -> Value {
    Some(text(value)).filter(|text| !text.is_empty()).into()
}

fn number(value: &Value) -> Option<u64> {
    text(value).parse().ok()
}

/// An identifier, or `None` if it is absent or all zeroes.
fn identifier(value: &Value) -> Option<String> {
    Some(text(value)).filter(|id| id.contains(|c| !matches!(c, '0' | '-')))
}
