//! Reads nvmet's live tree into the form that nvmetcli saves.

use std::path::PathBuf;

use super::*;

pub fn read(root: &Path) -> Result<Value, Diagnostic> {
    if let Err(error) = std::fs::read_dir(root.join("subsystems")) {
        return Err(Diagnostic::new(
            format!("{} is not nvmet's tree: {error}", root.display()),
            USAGE,
        ));
    }
    let names =
        |folder: &Path, name| children(folder, name).map(|(name, _)| name).collect::<Vec<_>>();
    let hosts = children(root, "hosts")
        .map(|(nqn, host)| json!({"nqn": nqn, "dhchap": group(&host, "dhchap_")}));
    let ports = children(root, "ports").map(|(_, port)| {
        let groups = children(&port, "ana_groups")
            .map(|(id, own)| json!({"grpid": id, "ana": group(&own, "ana_")}));
        let referrals = children(&port, "referrals").map(
            |(_, own)| json!({"addr": group(&own, "addr_"), "enable": group(&own, "")["enable"]}),
        );
        json!({
            "addr": group(&port, "addr_"),
            "ana_groups": groups.collect::<Value>(),
            "referrals": referrals.collect::<Value>(),
            "subsystems": names(&port, "subsystems"),
        })
    });
    let subsystems = children(root, "subsystems").map(|(nqn, subsystem)| {
        let namespaces = children(&subsystem, "namespaces").map(|(nsid, own)| {
            let mut namespace = group(&own, "");
            (namespace["nsid"], namespace["device"]) = (nsid.into(), group(&own, "device_"));
            namespace
        });
        json!({
            "nqn": nqn,
            "attr": group(&subsystem, "attr_"),
            "allowed_hosts": names(&subsystem, "allowed_hosts"),
            "passthru": group(&subsystem.join("passthru"), ""),
            "namespaces": namespaces.collect::<Value>(),
        })
    });
    Ok(
        json!({"hosts": hosts.collect::<Value>(), "ports": ports.collect::<Value>(), "subsystems": subsystems.collect::<Value>()}),
    )
}

fn children(folder: &Path, name: &str) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = std::fs::read_dir(folder.join(name)).into_iter().flatten().flatten();
    let mut all: Vec<_> = entries
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
        .collect();
    all.sort_by_key(|(name, _)| (name.parse::<u64>().ok(), name.clone()));
    all.into_iter()
}

/// The attributes of a folder whose names start with `prefix`.
fn group(folder: &Path, prefix: &str) -> Value {
    let read = |(name, path): (String, PathBuf)| {
        Some((
            name.strip_prefix(prefix)?.to_owned(),
            std::fs::read_to_string(path).ok()?.trim().into(),
        ))
    };
    Value::Object(children(folder, "").filter_map(read).collect())
}
