//! The kernel target's configuration, as nvmetcli saves it.

use std::os::unix::fs::MetadataExt;

use controller::limits::{MAX_ANA_GROUP, MAX_NSID};

use super::*;

pub fn convert(json: &Value, draft: &mut Draft) {
    let ports: Vec<_> =
        items(&json["ports"]).filter_map(|port| Some((listener(port, draft)?, port))).collect();
    for source in items(&json["subsystems"]) {
        let (nqn, attr) = (text(&source["nqn"]), &source["attr"]);
        if is_set(&source["passthru"]["enable"])
            || items(&source["passthru"]).any(|p| is_set(&p["enable"]))
        {
            draft.note(format!(
                "{nqn}: a whole controller by passthrough; add each /dev/ngXnY as a namespace"
            ));
            continue;
        }
        if is_set(&attr["pi_enable"]) {
            draft.note(format!("{nqn}: protection information"));
        }
        let hosts = match is_set(&attr["allow_any_host"]) {
            true => "any".into(),
            false => items(&source["allowed_hosts"])
                .map(|name| host(json, name, draft))
                .collect::<Value>(),
        };
        let linked =
            ports.iter().filter(|(_, port)| items(&port["subsystems"]).any(|own| text(own) == nqn));
        let namespaces: Vec<_> =
            items(&source["namespaces"]).filter_map(|ns| namespace(&nqn, ns, draft)).collect();
        draft.subsystems.push(json!({
            "nqn": nqn,
            "hosts": hosts,
            "listeners": linked.map(|(name, _)| name).collect::<Vec<_>>(),
            "serial": given(&attr["serial"]),
            "model": given(&attr["model"]),
            "cntlid_min": number(&attr["cntlid_min"]).filter(|&id| id != 1),
            "cntlid_max": number(&attr["cntlid_max"]).filter(|&id| id != 0xffef),
            "namespaces": namespaces,
        }));
    }
}

fn listener(port: &Value, draft: &mut Draft) -> Option<String> {
    let mut endpoint = draft.endpoint(&port["addr"])?;
    if text(&port["addr"]["tsas"]).starts_with("tls") {
        draft.note(format!(
            "the listener on {}: it requires TLS, which is not served",
            text(&endpoint["address"])
        ));
        return None;
    }
    for group in items(&port["ana_groups"]) {
        let state = match text(&group["ana"]["state"]).as_str() {
            "optimized" => continue,
            "non-optimized" => "non_optimized",
            _ => "inaccessible",
        };
        endpoint["ana"][text(&group["grpid"])] = state.into();
    }
    for referral in items(&port["referrals"]).filter(|referral| is_set(&referral["enable"])) {
        let new = draft.endpoint(&referral["addr"]).filter(|new| !draft.referrals.contains(new));
        draft.referrals.extend(new);
    }
    Some(draft.listener(endpoint))
}

fn host(json: &Value, name: &Value, draft: &mut Draft) -> Value {
    let mut host = json!({"nqn": text(name)});
    let Some(source) = items(&json["hosts"]).find(|host| text(&host["nqn"]) == text(name)) else {
        return host;
    };
    let dhchap =
        |key: &str| text(source["dhchap"].get(key).unwrap_or(&source[format!("dhchap_{key}")]));
    for key in ["key", "ctrl_key"].into_iter().filter(|key| !dhchap(key).is_empty()) {
        draft.key_file(&mut host, &format!("dhchap_{key}"));
    }
    if !dhchap("key").is_empty() && dhchap("dhgroup").starts_with("ffdhe") {
        host["dhchap_group"] = dhchap("dhgroup").into();
    }
    host
}

fn namespace(nqn: &str, source: &Value, draft: &mut Draft) -> Option<Value> {
    let (id, device) = (number(&source["nsid"]).unwrap_or(0), &source["device"]);
    let (path, group) =
        (text(&device["path"]), number(&source["ana"]["grpid"]).or(number(&source["ana_grpid"])));
    if !is_set(&source["enable"]) {
        draft.note(format!("{nqn} namespace {id}: it is not enabled"));
        return None;
    }
    if !(1..=MAX_NSID.into()).contains(&id)
        || group.is_some_and(|group| group > MAX_ANA_GROUP.into())
    {
        draft.note(format!(
            "{nqn} namespace {id}: IDs go up to {MAX_NSID}, and ANA groups to {MAX_ANA_GROUP}"
        ));
        return None;
    }
    if identifier(&device["uuid"]).is_none() {
        draft
            .note(format!("{nqn} namespace {id}: no UUID was saved, so hosts will see a new disk"));
    }
    // nvmet gives a file the block size of its file system, up to 4096.
    let metadata = std::fs::metadata(&path).ok();
    let is_file =
        metadata.as_ref().map_or(!path.starts_with("/dev/"), |metadata| metadata.is_file());
    let block_size =
        is_file.then(|| metadata.map_or(4096, |metadata| metadata.blksize().min(4096)));
    Some(json!({
        "id": id,
        "path": path,
        "block_size": block_size,
        "cache": is_set(&source["buffered_io"]).then_some("buffered"),
        "uuid": identifier(&device["uuid"]),
        "nguid": identifier(&device["nguid"]).unwrap_or("none".into()),
        "ana_group": group.filter(|&group| group > 1),
    }))
}
